"""Layers that join several inputs, given one by one or as a tuple, and the softmax."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import as_floats, widen
from lpjax.layers._neurons import affine
from lpjax.layers._weights import Inputs


def softmax(x: ArrayLike) -> Array:
    """Return exp(x) / Σ exp(x) over the last axis, without overflow."""
    (x,) = as_floats(x)
    if x.ndim == 0:
        raise ValueError("softmax needs an input (..., classes), got a scalar")
    return _softmax(x)


@custom_vjp
def _softmax(x: Array) -> Array:
    return jax.nn.softmax(widen(x)).astype(x.dtype)


_softmax.defvjp(
    lambda x: (_softmax(x),) * 2, lambda y, g: (y * (g - jnp.sum(g * y, -1, keepdims=True)),)
)


def concat(*inputs: Inputs) -> Array:
    """Join the inputs, in order, on the last axis."""
    xs = _as_inputs("concat", inputs)
    if len({x.shape[:-1] for x in xs}) > 1 or not all(x.ndim for x in xs):
        shapes = [x.shape for x in xs]
        raise ValueError(f"concat needs shapes that differ only in the last axis, got {shapes}")
    return _concat(tuple(accumulate(x.shape[-1] for x in xs[:-1])), xs)


@partial(custom_vjp, nondiff_argnums=(0,))
def _concat(seams: tuple[int, ...], xs: list[Array]) -> Array:
    return jnp.concatenate(xs, -1)


_concat.defvjp(
    lambda seams, xs: (_concat(seams, xs), None), lambda seams, _, g: (jnp.split(g, seams, -1),)
)


def weighted_sum(*inputs: Inputs, coeffs: Sequence[ArrayLike] | None = None) -> Array:
    """Return Σ coeffs[i] * inputs[i]. Coefficients are 1 by default, and may be traced scalars."""
    xs = _as_alike("weighted_sum", inputs)
    if coeffs is None:
        return reduce(jnp.add, xs)
    if not hasattr(coeffs, "__len__") or list(map(jnp.shape, coeffs)) != [()] * len(xs):
        raise ValueError(f"coeffs needs a scalar for each of {len(xs)} inputs, got {coeffs!r}")
    return reduce(jnp.add, map(_scale, xs, coeffs))


def _scale(x: Array, factor: ArrayLike) -> Array:
    if isinstance(factor, Real):
        return affine(x, float(factor), 0)
    return jnp.multiply(*as_floats(x, factor))


def elementwise_max(*inputs: Inputs) -> Array:
    """Return the largest of two or more inputs. At a tie, the first gets the whole gradient."""
    xs = _as_alike("elementwise_max", inputs)
    if len(xs) < 2:
        raise ValueError("elementwise_max needs at least two inputs, got one")
    return reduce(_larger, xs)


@custom_vjp
def _larger(first: Array, second: Array) -> Array:
    return jnp.maximum(first, second)


_larger.defvjp(
    lambda first, second: (_larger.again(first, second), second > first),
    lambda beaten, g: (jnp.where(beaten, 0, g), jnp.where(beaten, g, 0)),
)


def _as_inputs(layer: str, inputs: Sequence[Any]) -> list[Array]:
    if len(inputs) == 1 and isinstance(inputs[0], tuple | list):
        inputs = inputs[0]
    if not inputs or any(isinstance(x, tuple) for x in inputs):
        raise ValueError(f"{layer} needs arrays or one tuple of arrays, and options by keyword")
    return as_floats(*inputs)


def _as_alike(layer: str, inputs: Sequence[Any]) -> list[Array]:
    xs = _as_inputs(layer, inputs)
    if len({x.shape for x in xs}) > 1:
        raise ValueError(f"{layer} needs inputs of one shape, got {[x.shape for x in xs]}")
    return xs
