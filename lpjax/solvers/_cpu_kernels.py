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
from jax.interpreters import ad, batching, mlir

# From this many multiplications on, XLA hands a sum to the library as well.
SMALLEST_LIBRARY_PRODUCT = 4096


def with_cpu_kernels(function: Callable[..., Any]) -> Callable[..., Any]:
    def rewritten(*args: Any) -> Any:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        jaxpr = _rewrite(program.jaxpr)
        results = jax.core.eval_jaxpr(jaxpr, program.consts, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _rewrite(value: Any) -> Any:
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[_rewrite_equation(equation) for equation in value.eqns])
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_rewrite(value.jaxpr))
    return value


def _rewrite_equation(equation: core.JaxprEqn) -> core.JaxprEqn:
    if equation.primitive is lax.dot_general_p and _is_tiny(equation):
        return equation.replace(primitive=_tiny_product)
    if equation.primitive is not lax.conv_general_dilated_p:
        return equation.replace(params={k: _rewrite(v) for k, v in equation.params.items()})
    replacement = jax.jit(functools.partial(_channels_last, equation.params))
    (call,) = jax.make_jaxpr(replacement)(*(x.aval for x in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _is_tiny(equation: core.JaxprEqn) -> bool:
    avals: list[Any] = [x.aval for x in (*equation.invars, *equation.outvars)]
    (contracted, _), _ = equation.params["dimension_numbers"]
    terms = math.prod(avals[0].shape[axis] for axis in contracted)
    # Narrower types must keep the wide accumulator that a real product has.
    plain = {x.dtype.name for x in avals} in ({"float32"}, {"float64"})
    return plain and 0 < terms * avals[2].size < SMALLEST_LIBRARY_PRODUCT


def _multiply_and_add(a: Array, b: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    def grouped(x: Array, contracted: Any, batch: Any) -> tuple[Array, tuple[int, ...]]:
        """`x` as (contracted, batch, free), and the shape of its free axes."""
        free = [axis for axis in range(x.ndim) if axis not in (*contracted, *batch)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (contracted, batch, free)]
        return x.transpose(*contracted, *batch, *free).reshape(sizes), tuple(
            x.shape[i] for i in free
        )

    contracted, batch = dimension_numbers
    batch_shape = tuple(a.shape[axis] for axis in batch[0])
    (a, a_free), (b, b_free) = map(grouped, (a, b), contracted, batch)
    return jnp.sum(a[..., None] * b[..., None, :], 0).reshape(batch_shape + a_free + b_free)


def _ordinary_product(params: dict[str, Any]) -> Callable[..., Array]:
    return functools.partial(lax.dot_general_p.bind, **params)


# A primitive of its own, so that a `vmap` from outside, which makes it large, undoes the rewriting.
_tiny_product = core.Primitive("lpjax_tiny_product")
_tiny_product.def_impl(_multiply_and_add)
_tiny_product.def_effectful_abstract_eval(lax.dot_general_p.abstract_eval)
mlir.register_lowering(_tiny_product, mlir.lower_fun(_multiply_and_add, multiple_results=False))
batching.primitive_batchers[_tiny_product] = lambda operands, axes, **params: (
    jax.vmap(_ordinary_product(params), tuple(axes))(*operands),
    0,
)
ad.defjvp(
    _tiny_product,
    lambda da, a, b, **params: _ordinary_product(params)(da, b),
    lambda db, a, b, **params: _ordinary_product(params)(a, db),
)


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
