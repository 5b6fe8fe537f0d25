"""The size and cost of a solve, as far as shapes can tell."""

import dataclasses
import math
from typing import Any

from jax.extend import core

from lpjax.solvers._state import Leaves
from lpjax.solvers._step import Step, equations


@dataclasses.dataclass(frozen=True)
class Workload:
    """Sizes are for one layer."""

    depth: int
    platform: str
    devices: int
    state_bytes: int
    weight_bytes: int
    flops: int  # of matrix products and convolutions
    has_convolution: bool

    @staticmethod
    def of(step: Step, layers: Leaves, state: Leaves, devices: int) -> "Workload":
        depth = len(layers[0])
        return Workload(
            depth=depth,
            platform=step.platform,
            devices=devices,
            state_bytes=sum(map(_bytes, state)),
            weight_bytes=sum(map(_bytes, layers)) // depth,
            flops=sum(map(_flops, equations(step.jaxpr))),
            has_convolution=step.has_convolution,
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
        return 0
    return 2 * terms * math.prod(shape(equation.outvars[0]))
