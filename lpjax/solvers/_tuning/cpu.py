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
from lpjax.solvers._tuning import small_systems

# From this many multiplications on, XLA hands a sum to the library as well.
SMALLEST_LIBRARY_PRODUCT = 4096
# The library takes several times longer than plain code over many short reductions.
_SHORT_AXIS = 4
_REDUCTIONS = {"reduce_max": lax.max, "reduce_sum": lax.add}
_SYSTEMS: dict[str, Callable[..., Any]] = {
    "lu": small_systems.lu,
    "triangular_solve": small_systems.triangular_solve,
}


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
        if isinstance(value, tuple) and any(map(jaxprs.is_program, value)):  # a named one
            return type(value)(*map(parameter, value))
        return program(value) if jaxprs.is_program(value) else value

    def rewrite(equation: core.JaxprEqn) -> core.JaxprEqn:
        if (kernel := _faster_kernel(equation)) is None:
            return equation.replace(params={k: parameter(v) for k, v in equation.params.items()})
        with equation.ctx.manager:
            replacement = jax.jit(functools.partial(kernel, equation.params))
            (call,) = jax.make_jaxpr(replacement)(*(x.aval for x in equation.invars)).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)

    return jaxprs.evaluate(program(jaxpr), *closure, *arguments)


def _faster_kernel(equation: core.JaxprEqn) -> Callable[..., Any] | None:
    if equation.primitive is lax.dot_general_p and _is_tiny(equation):
        return _multiply_and_add
    if equation.primitive.name in _REDUCTIONS and _is_short_reduction(equation):
        return functools.partial(_term_by_term, _REDUCTIONS[equation.primitive.name])
    if equation.primitive.name in _SYSTEMS and _is_small_system(equation):
        return _SYSTEMS[equation.primitive.name]
    if equation.primitive is lax.conv_general_dilated_p:
        groups = equation.params["feature_group_count"] * equation.params["batch_group_count"]
        return _channels_last if groups == 1 else None
    return None


def _is_short_reduction(equation: core.JaxprEqn) -> bool:
    aval: Any = equation.invars[0].aval
    sizes = [aval.shape[axis] for axis in equation.params["axes"]]
    is_short = len(sizes) == 1 and sizes[0] in range(2, _SHORT_AXIS + 1)
    return is_short and element_count(aval.shape) >= SMALLEST_LIBRARY_PRODUCT and _is_plain([aval])


def _term_by_term(combine: Callable[..., Array], params: dict[str, Any], x: Array) -> Array:
    return functools.reduce(combine, jnp.unstack(x, axis=params["axes"][0]))


def _is_small_system(equation: core.JaxprEqn) -> bool:
    avals: list[Any] = [x.aval for x in equation.invars]
    rows, columns = avals[0].shape[-2:]
    is_small = isinstance(rows, int) and rows == columns and 0 < rows <= small_systems.MOST_UNKNOWNS
    return is_small and _is_plain(avals) and not avals[0].manual_axis_type.varying


def _is_plain(avals: list[Any]) -> bool:
    # Narrower types must keep the wide accumulator that a real product has.
    is_wide = {x.dtype.name for x in avals} in ({"float32"}, {"float64"})
    return is_wide and all(axis is None for x in avals for axis in x.sharding.spec)


def _is_tiny(equation: core.JaxprEqn) -> bool:
    avals: list[Any] = [x.aval for x in (*equation.invars, *equation.outvars)]
    (contracted, _), _ = equation.params["dimension_numbers"]
    terms = element_count([*(avals[0].shape[axis] for axis in contracted), *avals[2].shape])
    return _is_plain(avals) and 0 < terms < SMALLEST_LIBRARY_PRODUCT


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
