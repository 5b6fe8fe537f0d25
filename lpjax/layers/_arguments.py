"""Checks and casts that arguments pass before they reach a custom VJP."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lpjax._checks import check_count, check_flags
from lpjax._varying import vary, varying_axes
from lpjax.layers._protocols import Shape

Pair = int | tuple[int, int]


def as_constant(name: str, value: object) -> float:
    """Return a finite number as a Python float, which takes the dtype of the arrays it meets."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not an array or tracer, got {value!r}")
    return float(value)


def is_float(leaf: Any) -> bool:
    """Whether `leaf` is a floating-point array or number."""
    dtype = float if isinstance(leaf, float) else getattr(leaf, "dtype", bool)
    return bool(jnp.issubdtype(dtype, jnp.floating))


def image_lengths(layer: str, shape: Shape) -> Shape:
    """Return the height and width of one example of `shape`, which must be an image."""
    if len(shape) != 3:
        raise ValueError(f"{layer} needs examples of shape (height, width, channels), got {shape}")
    return tuple(shape[:2])


def draw_key(layer: object, train: bool, key: Array | None, draws: bool = True) -> Array | None:
    """Return the key to train with, or None to evaluate, as a layer that never `draws` does."""
    check_flags(train=train)
    if train and draws and key is None:
        raise ValueError(f"{layer} draws at random in training; pass key=jax.random.key(...)")
    return key if train and draws else None


def as_pair(name: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    """Return the values for rows and columns, from one integer or two."""
    is_pair = isinstance(value, Sequence) and not isinstance(value, str) and len(value) == 2
    rows, columns = value if is_pair else (value, value)
    for count in rows, columns:
        check_count(name, count, minimum)
    return int(rows), int(columns)


def as_floats(x: ArrayLike, *others: ArrayLike) -> list[Array]:
    """Return all arguments in the dtype of `x`, varying over the same mesh axes."""
    x = jnp.asarray(x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise ValueError(
            f"expected a floating-point input, got {x.dtype}; convert it with .astype('float32')"
        )
    return vary_alike(x, *(jnp.asarray(other, x.dtype) for other in others))


def vary_alike(*arrays: Array) -> list[Array]:
    """Inside `shard_map`, make each array vary over every mesh axis that any of them does.

    A custom VJP must give cotangents of its arguments' types. Casting first leaves the sum over
    devices, which a replicated argument needs, to the transpose of the cast.
    """
    return vary(list(arrays), varying_axes(arrays))


def widen(x: Array) -> Array:
    """Return `x` in at least float32, so that a long calculation rounds only once."""
    return x.astype(jnp.float32) if x.dtype.itemsize < 4 else x
