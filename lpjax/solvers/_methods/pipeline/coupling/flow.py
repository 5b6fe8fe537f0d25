"""Whether the examples stay apart in a step and its VJP.

They may meet in one way only: the gradient of a value without a batch axis is a sum over them. It
must be linear in the cotangent, or each micro-batch and each copy that pads one would add a term.
"""

import dataclasses
import enum
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from lpjax.solvers._methods.pipeline.coupling.batch_axis import BatchAxis
from lpjax.solvers._methods.pipeline.coupling.interpret import interpret
from lpjax.solvers._programs.jaxprs import equations, names, opened

_NOT_LINEAR = "a backward rule in the step may not be linear in its cotangent"

_SUMS = names("conv_general_dilated dot_general reduce_sum scatter-add")
# These are linear in any one of the operands at the given positions,
_LINEAR_IN_ONE = {
    **dict.fromkeys(names("conv_general_dilated dot_general mul"), (0, 1)),
    **dict.fromkeys(names("div select_and_gather_add select_and_scatter_add"), (0,)),
    **dict.fromkeys(names("custom_linear_solve triangular_solve"), (-1,)),
}
# and these in all their floating-point operands together.
_LINEAR = names(
    """add add_any all_gather all_to_all broadcast_in_dim complex concatenate conj
    convert_element_type copy cumsum device_put dynamic_slice dynamic_update_slice fft gather imag
    name neg optimization_barrier pad ppermute psum psum_invariant pvary real
    reduce_scatter reduce_sum reduce_window_sum reshape reshard rev scatter scatter-add scatter-sub
    select_n sharding_constraint slice split squeeze stack stop_gradient sub tile transpose
    unstack"""
)


class Kind(enum.Enum):
    ZERO = enum.auto()
    PRIMAL = enum.auto()  # does not depend on the cotangent
    LINEAR = enum.auto()  # in the cotangent


Value = Kind | str  # A string says what is wrong with a value, and passes to all that use it.


def fault(program: core.ClosedJaxpr, axis: BatchAxis, leaves: int) -> str | None:
    """What mixes the examples, if anything. The first `leaves` inputs and results are states."""
    inputs = [Kind.PRIMAL] * leaves + [Kind.LINEAR] * (len(program.in_avals) - leaves)
    results = interpret(program, inputs, _Flow(axis))
    faults = [x for x in results if isinstance(x, str)]
    return faults[0] if faults else _NOT_LINEAR if Kind.PRIMAL in results[leaves:] else None


@dataclasses.dataclass(frozen=True)
class _Flow:
    axis: BatchAxis

    def constant(self, value: Any) -> Value:
        is_on_host = not isinstance(value, jax.Array)
        return Kind.ZERO if is_on_host and not np.any(np.asarray(value)) else Kind.PRIMAL

    def apply(self, equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name == "scan" and self.axis.is_left_alone(equation):
            return self._scan(equation, inputs)
        if name == "cond" and not isinstance(inputs[0], str):
            branches = [interpret(branch, inputs[1:], self) for branch in params["branches"]]
            return [_sum(results) for results in zip(*branches, strict=True)]
        if name == "shard_map":
            return interpret(params["jaxpr"], inputs, self)
        if name.endswith("_ref"):
            return ["a jax.Ref in the step may mix the examples"] * len(equation.outvars)
        faults = [x for x in inputs if isinstance(x, str)]
        result = faults[0] if faults else self._mixing(equation, inputs) or _kind(equation, inputs)
        return [result] * len(equation.outvars)

    def _scan(self, equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
        body = equation.params["jaxpr"]
        # The constants and the carry come first, and only they have no axis of iterations.
        end = _same_rank(equation.invars, opened(body).invars)
        start = end - _same_rank(equation.outvars, opened(body).outvars)
        while True:
            results = interpret(body, inputs, self)
            carry = [_sum(pair) for pair in zip(inputs[start:end], results, strict=False)]
            if carry == inputs[start:end]:
                return [*carry, *results[len(carry) :]]
            inputs = [*inputs[:start], *carry, *inputs[end:]]

    def _mixing(self, equation: core.JaxprEqn, inputs: list[Value]) -> str | None:
        linear = [x for x, kind in zip(equation.invars, inputs, strict=True) if kind is Kind.LINEAR]
        is_per_example = self.axis.is_in_any(equation.outvars)
        if linear and equation.primitive.name in _SUMS and not is_per_example:
            return None
        nested = [e for inner in core.jaxprs_in_params(equation.params) for e in equations(inner)]
        mixers = [e for e in (equation, *nested) if not self.axis.is_left_alone(e)]
        if mixers:
            name = mixers[0].primitive.name
            return f"the step or its VJP may mix the examples, in {name!r}, as batch norm does"
        if is_per_example and not all(self.axis.is_in_any([x]) for x in linear):
            return "a backward rule in the step may mix the examples, through a sum over them"
        return None


def _kind(equation: core.JaxprEqn, inputs: list[Value]) -> Value:
    name = equation.primitive.name
    if Kind.LINEAR in inputs and any(map(_is_a_byte, equation.outvars)):
        return _NOT_LINEAR  # In 8 bits, the rounded parts of a gradient are far from adding up.
    if factors := [inputs[i] for i in _LINEAR_IN_ONE.get(name, ())]:
        if Kind.ZERO in factors:
            return Kind.ZERO
        if Kind.LINEAR in factors and inputs.count(Kind.LINEAR) == 1:
            return Kind.LINEAR
    if name in _LINEAR and all(map(_is_float, equation.outvars)):
        pairs = zip(equation.invars, inputs, strict=True)
        # Integers say where the floats go, or else are what is converted.
        return _sum([kind for x, kind in pairs if _is_float(x)] or inputs)
    if Kind.LINEAR in inputs:
        return _NOT_LINEAR
    return Kind.ZERO if name.startswith("empty") else Kind.PRIMAL  # A branch's unused residual.


def _sum(terms: Sequence[Value]) -> Value:
    """The kind of a sum of these terms, or of a choice among them."""

    def add(a: Value, b: Value) -> Value:
        if isinstance(a, str) or b is Kind.ZERO or a is b:
            return a
        return b if isinstance(b, str) or a is Kind.ZERO else _NOT_LINEAR

    return functools.reduce(add, terms)


def _same_rank(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outer, inner, strict=True))


def _is_float(variable: Any) -> bool:
    return jnp.issubdtype(variable.aval.dtype, jnp.inexact)


def _is_a_byte(variable: Any) -> bool:
    return variable.aval.dtype.itemsize == 1
