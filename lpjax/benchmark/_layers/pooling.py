"""The pooling layers, beside `lax.reduce_window` and gathers from whole patches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax import layers
from lpjax.benchmark._layers._case import LayerCase

SEED = 3
TIMED = ((64, 32, 32, 32),)


def _padding(length: int, size: int, stride: int, start: int) -> tuple[int, int]:
    return -start, -(length - start - size) % stride


def _reduce(x: Array, empty: float, op: Callable, size: int, stride: int, start: int) -> Array:
    padding = [(0, 0), *(_padding(n, size, stride, start) for n in x.shape[1:3]), (0, 0)]
    return lax.reduce_window(x, empty, op, (1, size, size, 1), (1, stride, stride, 1), padding)


def _average(x: Array, size: int, stride: int, start: int) -> Array:
    ones = jnp.ones((1, *x.shape[1:3], 1), x.dtype)
    total, count = (_reduce(a, 0.0, lax.add, size, stride, start) for a in (x, ones))
    return total / count


def _maximum(x: Array, size: int, stride: int, start: int) -> Array:
    return _reduce(x, -np.inf, lax.max, size, stride, start)


def _patches(x: Array, size: int, stride: int, start: int) -> Array:
    """Return the windows' pixels on a new first axis, with zeros outside the image."""
    x = jnp.pad(x, [(0, 0), *(_padding(n, size, stride, start) for n in x.shape[1:3]), (0, 0)])
    height, width = (n - size + 1 for n in x.shape[1:3])
    offsets = np.ndindex(size, size)
    return jnp.stack([x[:, i : i + height : stride, j : j + width : stride] for i, j in offsets])


def _inside(x: Array, size: int, stride: int, start: int) -> Array:
    return _patches(jnp.ones((1, *x.shape[1:3], 1), x.dtype), size, stride, start)


def _pick(patches: Array, index: Array) -> Array:
    return jnp.take_along_axis(patches, index[None], 0)[0]


def _largest_magnitude(x: Array, size: int, stride: int, start: int) -> Array:
    patches, inside = (f(x, size, stride, start)[::-1] for f in (_patches, _inside))
    return _pick(patches, jnp.argmax(jnp.abs(patches) + (inside - 1), 0))


def _chances(x: Array, weights: str, size: int, stride: int, start: int) -> Array:
    inside = _inside(x, size, stride, start)
    if weights == "uniform":
        return inside
    mass = _patches(jax.nn.relu(x), size, stride, start)
    return jnp.where(mass.sum(0, keepdims=True) > 0, mass, inside)


def _drawn(x: Array, size: int, stride: int, start: int, weights: str) -> Array:
    patches = _patches(x, size, stride, start)
    cumulative = jnp.cumsum(_chances(lax.stop_gradient(x), weights, size, stride, start), 0)
    draw = jax.random.uniform(jax.random.key(SEED), patches.shape[1:], jnp.float32)
    return _pick(patches, jnp.sum(cumulative <= (draw.astype(x.dtype) * cumulative[-1])[None], 0))


def _expected(x: Array, size: int, stride: int, start: int) -> Array:
    chances = _chances(x, "activation", size, stride, start)
    return (chances * _patches(x, size, stride, start)).sum(0) / chances.sum(0)


def _random_pool(x: Array, size: int, stride: int, start: int, **options: Any) -> Array:
    return layers.random_pool(x, size, stride, key=jax.random.key(SEED), start=start, **options)


def _case(
    function: Callable, plain: Callable, size: int, stride: int, start: int, timed: bool = True
) -> LayerCase:
    ours, theirs = (partial(f, size=size, stride=stride, start=start) for f in (function, plain))
    return LayerCase(ours, theirs, (((2, 6, 7, 2),),), TIMED if timed else None)


CASES: dict[str, LayerCase] = {
    "avg_pool": _case(layers.avg_pool, _average, 3, 2, 0),
    "avg_pool-padded": _case(layers.avg_pool, _average, 4, 1, -2, timed=False),
    "max_pool": _case(layers.max_pool, _maximum, 3, 2, 0),
    "max_pool-padded": _case(layers.max_pool, _maximum, 5, 1, -2, timed=False),
    "max_abs_pool": _case(layers.max_abs_pool, _largest_magnitude, 3, 2, -1),
    "random_pool": _case(_random_pool, partial(_drawn, weights="uniform"), 3, 2, -1),
    "random_pool-activation": _case(
        partial(_random_pool, weights="activation"), partial(_drawn, weights="activation"), 3, 2, 0
    ),
    "random_pool-expected": _case(
        partial(layers.random_pool, weights="activation", key=None), _expected, 2, 2, 0, timed=False
    ),
}
