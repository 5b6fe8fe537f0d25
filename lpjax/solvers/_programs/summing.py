"""`vmap` followed by a sum over the mapped axis, without the array in between.

The gradient of a shared matrix is an outer product in each step. Over many steps their sum is one
matrix product, which is many times faster than forming each and adding them up.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend import core

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.jaxprs import among, names
from lpjax.solvers._trees import Leaves, PyTree, cut, row, row_types, select_rows, zeros_like

# A sum passes through these, which are linear in all their operands together,
_LINEAR = names("add add_any concatenate neg reshape rev slice squeeze sub transpose")
# and ends in these, which are linear in each of two.
_PRODUCTS = names("conv_general_dilated dot_general")


def vmap_and_sum(
    function: Callable[..., tuple[Leaves, Leaves]], counted: Array | bool, *stacks: PyTree
) -> tuple[Leaves, Leaves]:
    """Map `function(*rows) -> (outputs, terms)`, and add up the terms of the `counted` rows."""
    jaxpr, closure, (outputs, _) = jaxprs.trace(function, *row_types(stacks))
    jaxpr = jaxprs.inlined(jaxpr)
    outputs, terms = cut(jaxpr.outvars, len(outputs))
    mapped = jaxprs.dependents(jaxpr, jaxpr.invars[len(closure) :])
    makers = {
        e.outvars[0]: e
        for e in jaxpr.eqns
        if e.primitive.name in _LINEAR | _PRODUCTS and all(among(x, mapped) for x in e.invars)
    }

    def factors_of(atom: Any) -> list[Any]:
        if not among(atom, makers):
            return [atom]
        operands = makers[atom].invars
        is_product = makers[atom].primitive.name in _PRODUCTS
        return operands if is_product else [x for a in operands for x in factors_of(a)]

    factors = [x for term in terms for x in factors_of(term)]
    program = jaxprs.section(jaxpr, jaxpr.invars, [*outputs, *factors])
    results = jax.vmap(lambda *xs: jaxprs.evaluate(program, *closure, *xs))(
        *jax.tree.leaves(stacks)
    )
    outputs, values = cut(results, len(outputs))
    values = select_rows(counted, values, zeros_like(row(values, 0)))
    known = dict(zip(map(id, factors), values, strict=True))

    def total(atom: Any) -> Array:
        if not among(atom, makers):
            return known[id(atom)].sum(0, atom.aval.dtype)
        if makers[atom].primitive.name in _PRODUCTS:
            return _sum_of_products(makers[atom], *(known[id(x)] for x in makers[atom].invars))
        return jaxprs.apply(makers[atom], *map(total, makers[atom].invars))[0]

    return outputs, [total(term) for term in terms]


def _sum_of_products(product: core.JaxprEqn, lefts: Array, rights: Array) -> Array:
    """A sum is the transpose of a broadcast, and JAX transposes that into one larger product."""

    def transposed(left: Array, result: Array) -> Array:
        times_left = jax.linear_transpose(lambda x: jaxprs.apply(product, left, x)[0], rights[0])
        return times_left(result)[0]

    example = jaxprs.apply(product, lefts[0], rights[0])[0]
    each = jax.vmap(transposed, (0, None))
    return jax.linear_transpose(lambda result: each(lefts, result), example)(rights)[0]
