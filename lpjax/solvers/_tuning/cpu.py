"""Rewrites a program's products and convolutions into the forms that a CPU runs fast in a loop.

Inside a loop, XLA runs a convolution that is not channels-last with a naive kernel, ten or more
times slower, and the gradients of every convolution come in such layouts. For a tiny matrix product
it calls a library, which costs more than the arithmetic and keeps the step from being one kernel.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from lpjax.solvers._programs.workload import element_count
from lpjax.solvers._tuning import small
from lpjax.solvers._tuning.rewrite import Kernel, is_plain, rewritten

# From this many multiplications on, XLA hands a sum to the library as well.
SMALLEST_LIBRARY_PRODUCT = 4096
# The library takes several times longer than plain code over many short reductions.
_SHORT_AXIS = 4
_REDUCTIONS = {"reduce_max": lax.max, "reduce_sum": lax.add}


def with_cpu_kernels(function: Callable[..., list[Array]], *arguments: Array) -> list[Array]:
    """`function(*arguments)`, rewritten. No `vmap` may follow, since sizes decide the forms."""
    return rewritten(_faster_kernel, function, *arguments)


def _faster_kernel(equation: core.JaxprEqn) -> Kernel | None:
    if 0 < math.prod(small.product_size(equation)) < SMALLEST_LIBRARY_PRODUCT:
        return small.multiply_and_add
    if equation.primitive.name in _REDUCTIONS and _is_short_reduction(equation):
        return functools.partial(_term_by_term, _REDUCTIONS[equation.primitive.name])
    if equation.primitive is lax.conv_general_dilated_p:
        groups = equation.params["feature_group_count"] * equation.params["batch_group_count"]
        return _channels_last if groups == 1 else None
    return small.system_kernel(equation)


def _is_short_reduction(equation: core.JaxprEqn) -> bool:
    aval: Any = equation.invars[0].aval
    sizes = [aval.shape[axis] for axis in equation.params["axes"]]
    is_short = len(sizes) == 1 and sizes[0] in range(2, _SHORT_AXIS + 1)
    return is_short and element_count(aval.shape) >= SMALLEST_LIBRARY_PRODUCT and is_plain(equation)


def _term_by_term(combine: Callable[..., Array], params: dict[str, Any], x: Array) -> Array:
    return functools.reduce(combine, jnp.unstack(x, axis=params["axes"][0]))


def _channels_last(params: dict[str, Any], images: Array, kernel: Array) -> Array:
    (batch, channel, *space), (outputs, inputs, *window), result = params["dimension_numbers"]
    last = images.ndim - 1
    spatial = range(1, last)
    layout = lax.ConvDimensionNumbers(
        (0, last, *spatial), (last, last - 1, *range(last - 1)), (0, last, *spatial)
    )
    convolved = lax.conv_general_dilated_p.bind(
        images.transpose(batch, *space, channel),
        kernel.transpose(*window, inputs, outputs),
        **params | {"dimension_numbers": layout, "out_sharding": None},
    )
    return convolved.transpose(np.argsort([result[0], *result[2:], result[1]]))
