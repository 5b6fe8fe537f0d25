"""Rewrites a program's products and convolutions into the forms that a CPU runs fast in a loop.

Inside a loop, XLA runs a convolution that is not channels-last with a naive kernel, ten or more
times slower, and the gradients of every convolution come in such layouts. For a tiny matrix product
it calls a library, which costs more than the arithmetic and keeps the step from being one kernel.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.workload import element_count

# From this many multiplications on, XLA hands a sum to the library as well.
SMALLEST_LIBRARY_PRODUCT = 4096


def with_cpu_kernels(function: Callable[..., list[Array]], *arguments: Array) -> list[Array]:
    """`function(*arguments)`, rewritten. No `vmap` may follow, since sizes decide the forms."""
    jaxpr, closure, _ = jaxprs.trace(function, *arguments)

    @functools.cache  # A step that is called from many places stays one function.
    def program(value: Any) -> Any:
        if isinstance(value, core.Jaxpr):
            return value.replace(eqns=[rewrite(equation) for equation in value.eqns])
        return value.replace(jaxpr=program(value.jaxpr))

    def parameter(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(parameter, value))
        return program(value) if jaxprs.is_program(value) else value

    def rewrite(equation: core.JaxprEqn) -> core.JaxprEqn:
        if (kernel := _faster_kernel(equation)) is None:
            return equation.replace(params={k: parameter(v) for k, v in equation.params.items()})
        with equation.ctx.manager:
            replacement = jax.jit(functools.partial(kernel, equation.params))
            (call,) = jax.make_jaxpr(replacement)(*(x.aval for x in equation.invars)).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)

    return jaxprs.evaluate(program(jaxpr), *closure, *arguments)


def _faster_kernel(equation: core.JaxprEqn) -> Callable[..., Array] | None:
    if equation.primitive is lax.dot_general_p and _is_tiny(equation):
        return _multiply_and_add
    if equation.primitive is lax.conv_general_dilated_p:
        groups = equation.params["feature_group_count"] * equation.params["batch_group_count"]
        return _channels_last if groups == 1 else None
    return None


def _is_tiny(equation: core.JaxprEqn) -> bool:
    avals: list[Any] = [x.aval for x in (*equation.invars, *equation.outvars)]
    (contracted, _), _ = equation.params["dimension_numbers"]
    terms = element_count([*(avals[0].shape[axis] for axis in contracted), *avals[2].shape])
    # Narrower types must keep the wide accumulator that a real product has.
    plain = {x.dtype.name for x in avals} in ({"float32"}, {"float64"})
    is_split = any(axis is not None for x in avals for axis in x.sharding.spec)
    return plain and not is_split and 0 < terms < SMALLEST_LIBRARY_PRODUCT


def _multiply_and_add(params: dict[str, Any], a: Array, b: Array) -> Array:
    def grouped(x: Array, contracted: Any, batch: Any) -> tuple[Array, tuple[int, ...]]:
        """`x` as (contracted, batch, free), and the shape of its free axes."""
        free = [axis for axis in range(x.ndim) if axis not in (*contracted, *batch)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (contracted, batch, free)]
        return x.transpose(*contracted, *batch, *free).reshape(sizes), tuple(
            x.shape[i] for i in free
        )

    contracted, batch = params["dimension_numbers"]
    batch_shape = tuple(a.shape[axis] for axis in batch[0])
    (a, a_free), (b, b_free) = map(grouped, (a, b), contracted, batch)
    return jnp.sum(a[..., None] * b[..., None, :], 0).reshape(batch_shape + a_free + b_free)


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
