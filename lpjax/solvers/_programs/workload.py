"""The size and cost of a solve, as far as shapes can tell."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

from jax.extend import core

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body
from lpjax.solvers._programs.jaxprs import CHEAP, names
from lpjax.solvers._trees import precision

_SMOOTH = names("exp logistic rsqrt sqrt tanh")
_SIMPLE = names(
    """cond conv_general_dilated custom_jvp_call custom_vjp_call dot_general eq ge gt jit le lt ne
    platform_index reduce_max reduce_sum"""
).union(CHEAP, _SMOOTH)
_LONGEST_SIMPLE_STEP = 16  # operations that are not cheap
_SYMBOLIC_SIZE = 32  # stands in for a dimension that `jax.export` leaves open


@dataclasses.dataclass(frozen=True)
class Workload:
    """Sizes are for one step."""

    depth: int
    platform: str
    devices: int
    state_bytes: int
    weight_bytes: int
    flops: int  # of matrix products and convolutions
    is_simple: bool  # a short program of operations whose cost the sizes here describe
    is_smooth: bool  # so that its tape holds floats, and not only masks
    eps: float  # of the most precise leaf of the state
    examples: int = 1  # that can go through the steps apart from each other

    @staticmethod
    def of(body: Body, depth: int, platform: str, devices: int) -> "Workload":
        _, state, xs = body.input_types
        used = [equation.primitive.name for equation in jaxprs.equations(body.jaxpr)]
        costly = sum(name not in CHEAP for name in used)
        return Workload(
            depth=depth,
            platform=platform,
            devices=devices,
            state_bytes=size_in_bytes(state),
            weight_bytes=size_in_bytes(xs),
            flops=sum(map(_flops, body.jaxpr.eqns)),
            is_simple=costly <= _LONGEST_SIMPLE_STEP and set(used) <= _SIMPLE,
            is_smooth=not _SMOOTH.isdisjoint(used),
            eps=precision(state) or 1.0,
            examples=batch_size(state),
        )


def element_count(shape: Iterable[Any]) -> int:
    return math.prod(n if isinstance(n, int) else _SYMBOLIC_SIZE for n in shape)


def size_in_bytes(arrays: Iterable[Any]) -> int:
    return sum(element_count(x.shape) * x.dtype.itemsize for x in arrays)


def batch_size(state: Sequence[Any]) -> int:
    """The number of examples, which is taken to be the length of the largest leaf."""
    shape = max((x.shape for x in state), key=element_count, default=())
    return shape[0] if shape and isinstance(shape[0], int) and element_count(shape) else 1


def _flops(equation: core.JaxprEqn) -> int:
    shapes = [getattr(x.aval, "shape", ()) for x in (*equation.invars, *equation.outvars)]
    if equation.primitive.name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        terms = [shapes[0][axis] for axis in contracted]
    elif equation.primitive.name == "conv_general_dilated":
        _, *inputs = equation.params["dimension_numbers"].rhs_spec
        terms = [shapes[1][axis] for axis in inputs]
    else:
        # Of several branches only one runs; a scan runs its body many times.
        bodies = (sum(map(_flops, inner.eqns)) for inner in core.jaxprs_in_params(equation.params))
        return max(bodies, default=0) * element_count([equation.params.get("length", 1)])
    return 2 * element_count([*terms, *shapes[2]])
