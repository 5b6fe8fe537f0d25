"""Checks and casts that the image layers share."""

from collections.abc import Sequence
from numbers import Integral

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax.layers._arguments import as_floats
from lpjax.layers._protocols import Shape

Pair = int | tuple[int, int]


def as_images(layer: str, x: ArrayLike) -> Array:
    """Return `x` as an array, if it is a batch of floating-point images."""
    (x,) = as_floats(x)
    if x.ndim != 4:
        raise ValueError(f"{layer} needs images (batch, height, width, channels), got {x.shape}")
    return x


def image_lengths(layer: str, shape: Shape) -> Shape:
    """Return the height and width of one example of `shape`."""
    if len(shape) != 3:
        raise ValueError(f"{layer} needs examples of shape (height, width, channels), got {shape}")
    return tuple(shape[:2])


def as_pair(name: str, value: Pair, minimum: int | None = 1) -> tuple[int, int]:
    """Return a setting for the rows and one for the columns."""
    pair = tuple(value) if isinstance(value, Sequence) else (value, value)
    whole = all(isinstance(n, Integral) and not isinstance(n, bool) for n in pair)
    if len(pair) != 2 or not whole or (minimum is not None and min(pair) < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise ValueError(f"{name} must be an integer{bound}, or a pair of them, got {value!r}")
    return int(pair[0]), int(pair[1])


def wide_dtype(dtype: DTypeLike) -> DTypeLike:
    """Return `dtype`, or float32 if that is wider."""
    return jnp.float32 if jnp.dtype(dtype).itemsize < 4 else dtype


def widen(x: Array) -> Array:
    """Return `x` in at least float32, so that a result in half precision is rounded only once."""
    return x.astype(wide_dtype(x.dtype))
