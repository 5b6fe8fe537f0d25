"""Rewrites of a body that is about to run in many lanes. They were found by timing on a CPU."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body, Results, flat
from lpjax.solvers._programs.jaxprs import among
from lpjax.solvers._trees import Leaves, cut


def tuned_for_lanes(body: Body) -> Body:
    """Shared matrices go on the right of their products, and sums are sliced before they are added.

    The library would otherwise transpose a matrix in every step, and a slice of a step's input
    would keep the step from being vectorised.
    """
    body = body.written_out
    jaxpr, (_, state, xs) = body.jaxpr, body.inputs
    changing = jaxprs.dependents(jaxpr, [*state, *xs])
    sums = {
        e.outvars[0]: e.invars
        for e in jaxpr.eqns
        if e.primitive is lax.add_p and len({_shape(x) for x in e.invars}) == 1
    }

    def rewritten(*operands: Leaves) -> Results:
        values = dict(zip(jaxpr.invars, flat(operands), strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        def sliced(equation: core.JaxprEqn, atom: Any) -> Leaves:
            if not among(atom, sums):
                return jaxprs.apply(equation, read(atom))
            return list(map(lax.add, *(sliced(equation, x) for x in sums[atom])))

        for equation in jaxpr.eqns:
            is_shared = [not among(x, changing) for x in equation.invars]
            if equation.primitive.name in ("slice", "split"):
                results = sliced(equation, equation.invars[0])
            elif _is_product_with_matrix(equation, is_shared):
                results = [_matrix_last(equation, is_shared[0], *map(read, equation.invars))]
            else:
                results = jaxprs.apply(equation, *map(read, equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return Results(*cut(list(map(read, jaxpr.outvars)), *body.counts[1:]))

    tuned, closure = Body.trace(rewritten, body.input_types)
    return body if closure else tuned


def _shape(atom: Any) -> tuple[int, ...]:
    return atom.aval.shape


def _is_product_with_matrix(equation: core.JaxprEqn, is_shared: list[bool]) -> bool:
    if equation.primitive is not lax.dot_general_p or sum(is_shared) != 1:
        return False
    (contracted, _), (batch, _) = equation.params["dimension_numbers"]
    matrix = equation.invars[is_shared.index(True)]
    is_plain = not batch and equation.params["out_sharding"] is None
    return is_plain and len(contracted) == 1 and len(_shape(matrix)) == 2


def _matrix_last(equation: core.JaxprEqn, is_first: bool, *factors: Array) -> Array:
    order = slice(None, None, -1 if is_first else 1)
    (x, matrix), (own, (axis,)) = factors[order], equation.params["dimension_numbers"][0][order]
    precision = equation.params["precision"]
    options = {
        "dimension_numbers": ((own, (0,)), ((), ())),
        "precision": precision[order] if type(precision) is tuple else precision,
    }
    product = lax.dot_general_p.bind(x, matrix.T if axis else matrix, **equation.params | options)
    return jnp.moveaxis(product, -1, 0) if is_first else product
