"""The size and cost of a solve, as far as shapes can tell."""

import dataclasses
import math
from typing import Any

from jax.extend import core

from lpjax.solvers._microbatches import batch_size
from lpjax.solvers._state import Leaves, precision
from lpjax.solvers._step import CHEAP_PRIMITIVES, Step, equations

_SMOOTH_PRIMITIVES = frozenset({"tanh", "exp", "logistic", "sqrt", "rsqrt"})
_SIMPLE_PRIMITIVES = CHEAP_PRIMITIVES | {
    *_SMOOTH_PRIMITIVES,
    *("dot_general", "conv_general_dilated", "reduce_sum", "reduce_max"),
    *(
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    ),
    *("jit", "custom_jvp_call", "custom_vjp_call", "cond", "platform_index"),
}
_LONGEST_SIMPLE_STEP = 16  # operations that are not cheap


@dataclasses.dataclass(frozen=True)
class Workload:
    """Sizes are for one layer."""

    depth: int
    platform: str
    devices: int
    state_bytes: int
    weight_bytes: int
    flops: int  # of matrix products and convolutions
    is_simple: bool  # a short program of operations whose cost the sizes here describe
    is_smooth: bool  # so that its tape holds floats, and not only masks
    eps: float  # of the most precise leaf of the state
    examples: int = 1  # that can go through the layers apart from each other

    @staticmethod
    def of(step: Step, layers: Leaves, state: Leaves, devices: int) -> "Workload":
        depth = len(layers[0])
        names = [equation.primitive.name for equation in equations(step.jaxpr)]
        costly = sum(name not in CHEAP_PRIMITIVES for name in names)
        return Workload(
            depth=depth,
            platform=step.platform,
            devices=devices,
            state_bytes=sum(map(_bytes, state)),
            weight_bytes=sum(map(_bytes, layers)) // depth,
            flops=sum(map(_flops, step.jaxpr.eqns)),
            is_simple=costly <= _LONGEST_SIMPLE_STEP and set(names) <= _SIMPLE_PRIMITIVES,
            is_smooth=not _SMOOTH_PRIMITIVES.isdisjoint(names),
            eps=precision(state) or 1.0,
            examples=batch_size(state),
        )


def _bytes(x: Any) -> int:
    return math.prod(x.shape) * x.dtype.itemsize


def _flops(equation: core.JaxprEqn) -> int:
    def shape(variable: Any) -> tuple[int, ...]:
        return variable.aval.shape

    if equation.primitive.name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        terms = math.prod(shape(equation.invars[0])[axis] for axis in contracted)
    elif equation.primitive.name == "conv_general_dilated":
        _, *inputs = equation.params["dimension_numbers"].rhs_spec
        terms = math.prod(shape(equation.invars[1])[axis] for axis in inputs)
    else:
        # Of several branches only one runs; a scan runs its body many times.
        bodies = (sum(map(_flops, inner.eqns)) for inner in core.jaxprs_in_params(equation.params))
        return max(bodies, default=0) * equation.params.get("length", 1)
    return 2 * terms * math.prod(shape(equation.outvars[0]))
