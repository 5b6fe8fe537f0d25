"""`vmap` followed by a sum over the mapped axis, without the array in between.

The gradient of a shared matrix is an outer product in each step. Over many steps their sum is one
matrix product, which is many times faster than forming each and adding them up.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend import core

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body
from lpjax.solvers._programs.jaxprs import among, names
from lpjax.solvers._trees import Leaves, cut, row, select_rows, zeros_like

# A sum passes through these, which are linear in all their operands together,
_LINEAR = names(
    """add add_any broadcast_in_dim concatenate neg pad reduce_sum reshape rev slice squeeze sub
    transpose"""
)
# and through these if only one factor is mapped. It ends in them if both are,
_PRODUCTS = names("conv_general_dilated dot_general")
# and in these, which put the operand at this position into an array of zeros.
_PLACEMENTS = {"dynamic_update_slice": 1, "scatter-add": 2}


class Summation:
    """A body applied to many rows of states and inputs at once, with its sums added up.

    Attributes:
        each: the part that is computed for every row.
    """

    def __init__(self, body: Body) -> None:
        self._body = body = body.written_out
        jaxpr, (_, state, xs) = body.jaxpr, body.inputs
        self._mapped = jaxprs.dependents(jaxpr, [*state, *xs])
        self._makers = {x: e for e in jaxpr.eqns for x in e.outvars}
        needed, wanted = set(jaxprs.variables(body.outputs.sums)), []
        for equation in reversed(jaxpr.eqns):
            if equation.outvars and equation.outvars[0] in needed:
                if self._passes(equation):
                    needed.update(jaxprs.variables(equation.invars))
                elif self._linear_operand(equation) is not None:
                    wanted += equation.invars
                else:
                    continue
                needed.remove(equation.outvars[0])
        wanted += [x for x in (*jaxpr.invars, *self._makers) if x in needed]
        self._rows = [x for x in jaxprs.variables(wanted) if x in self._mapped]
        self._fixed = [x for x in jaxprs.variables(wanted) if x not in self._mapped]
        self.each = jaxprs.section(jaxpr, jaxpr.invars, [*body.outputs.ys, *self._rows])

    def __call__(
        self, shared: Leaves, stacks: Leaves, counted: Array | bool, count: int
    ) -> tuple[Leaves, Leaves]:
        """The `ys` of `count` rows, and the sums of the `counted` ones."""
        (own, state, xs), outputs = self._body.inputs, self._body.outputs
        shared, stacks = shared[: len(own)], stacks[: len(state) + len(xs)]
        each = functools.partial(jaxprs.evaluate, self.each, *shared)
        ys, rows = cut(jax.vmap(lambda xs: each(*xs), axis_size=count)(stacks), len(outputs.ys))
        rows = select_rows(counted, rows, zeros_like(row(rows, 0))) if rows else []
        fixed = jaxprs.evaluate(jaxprs.section(self._body.jaxpr, own, self._fixed), *shared)
        known = dict(zip([*self._rows, *self._fixed], [*rows, *fixed], strict=True))

        def value(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else known[atom]

        @functools.cache
        def total(variable: Any) -> Array:
            equation = self._makers.get(variable)
            if equation and self._passes(equation):
                operands: list[Any] = equation.invars
                terms = [total(x) if self._is_mapped(x) else value(x) for x in operands]
                return jaxprs.apply(equation, *terms)[0]
            if equation and (position := self._linear_operand(equation)) is not None:
                axes = [0 if self._is_mapped(x) else None for x in equation.invars]
                return _sum_over_rows(equation, list(map(value, equation.invars)), axes, position)
            return known[variable].sum(0, variable.aval.dtype)

        times = count if counted is True else counted.sum()  # type: ignore[union-attr]
        return ys, [
            total(x) if self._is_mapped(x) else value(x) * np.ones((), x.aval.dtype) * times
            for x in outputs.sums
        ]

    def _is_mapped(self, atom: Any) -> bool:
        return among(atom, self._mapped)

    def _is_zero(self, atom: Any) -> bool:
        if isinstance(atom, core.Literal):
            return not np.any(atom.val)
        maker = self._makers.get(atom)
        is_copy = maker is not None and maker.primitive.name in ("broadcast_in_dim", "pvary")
        return is_copy and self._is_zero(self._makers[atom].invars[0])

    def _passes(self, equation: core.JaxprEqn) -> bool:
        name, mapped = equation.primitive.name, list(map(self._is_mapped, equation.invars))
        if name in _LINEAR:
            fixed = (x for x in equation.invars if not self._is_mapped(x))
            return any(mapped) and all(map(self._is_zero, fixed))
        if name == "div":
            return mapped == [True, False]
        return (name in _PRODUCTS or name == "mul") and sum(mapped) == 1

    def _linear_operand(self, equation: core.JaxprEqn) -> int | None:
        name, operands = equation.primitive.name, equation.invars
        if name in _PRODUCTS and all(map(self._is_mapped, operands)):
            return 1
        if name in _PLACEMENTS and self._is_zero(operands[0]):
            return _PLACEMENTS[name] if self._is_mapped(operands[_PLACEMENTS[name]]) else None
        return None


def _sum_over_rows(
    equation: core.JaxprEqn, operands: list[Any], axes: list[int | None], position: int
) -> Array:
    """A sum is the transpose of a broadcast, and JAX transposes that into one larger operation."""

    def transposed(operands: list[Any], result: Array) -> Array:
        def linear(x: Array) -> Array:
            return jaxprs.apply(equation, *operands[:position], x, *operands[position + 1 :])[0]

        return jax.linear_transpose(linear, operands[position])(result)[0]

    first = [x if axis is None else x[0] for x, axis in zip(operands, axes, strict=True)]
    each = functools.partial(jax.vmap(transposed, (axes, None)), operands)
    return jax.linear_transpose(each, jaxprs.apply(equation, *first)[0])(operands[position])[0]
