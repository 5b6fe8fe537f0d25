"""Fresh weights, biases and connection tables.

An initialiser is a function `(key, shape, dtype) -> array`, like those of `jax.nn.initializers`.
The last axis counts the m outputs, and the others together the n weights that feed one of them.
Values are drawn in float32, so that a key gives the same network in every precision.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from lpjax._checks import check_count
from lpjax.layers._arguments import as_constant
from lpjax.layers._protocols import Shape

__all__ = [
    "constant",
    "fan_in_uniform",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "identity_init",
    "normal",
    "random_connections",
    "zeros",
]

Initialiser = Callable[[Array, Shape, DTypeLike], Array]


def he_normal(key: Array, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
    """Normal with variance 2 / n, not truncated."""
    return normal(math.sqrt(2 / _fan_in(shape)))(key, shape, dtype)


def fan_in_uniform(key: Array, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
    """Uniform within ±√(2 / n)."""
    return _uniform(key, shape, dtype, math.sqrt(2 / _fan_in(shape)))


def glorot_normal(key: Array, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
    """Normal with variance 2 / (n + m), then cut off at two deviations and not rescaled.

    For a kernel, m is the number of filters. JAX and PyTorch multiply it by the kernel's area.
    """
    deviation = math.sqrt(2 / (_fan_in(shape) + shape[-1]))
    return (deviation * jax.random.truncated_normal(key, -2, 2, shape, jnp.float32)).astype(dtype)


def glorot_uniform(key: Array, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
    """Uniform within ±√(6 / (n + m))."""
    return _uniform(key, shape, dtype, math.sqrt(6 / (_fan_in(shape) + shape[-1])))


def identity_init(key: Array, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
    """1 from input i to output i, else 0. A kernel's inputs count in (in, kh, kw) order."""
    if len(shape) < 2:
        raise ValueError(f"identity_init needs a shape (..., in, out), got {shape}")
    eye = jnp.eye(_fan_in(shape), shape[-1], dtype=dtype)
    return jnp.moveaxis(eye.reshape(shape[-2], *shape[:-2], shape[-1]), 0, -2)


def zeros(key: Array, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
    """0 everywhere."""
    return jnp.zeros(shape, dtype)


def normal(std: float = 0.01) -> Initialiser:
    """Return an initialiser that is normal with mean 0 and standard deviation `std`."""
    if (std := as_constant("std", std)) < 0:
        raise ValueError(f"std must not be negative, got {std}")
    return _Normal(std)


def constant(value: float = 0.0) -> Initialiser:
    """Return an initialiser that gives `value` everywhere."""
    return _Constant(as_constant("value", value))


def random_connections(per_group: int, seed: int = 0) -> Callable[[int, int], np.ndarray]:
    """Return a rule for `connections=` by which each group reads `per_group` random channels.

    It maps `(channels, groups)` to a table (groups, per_group) that uses all channels equally.

    The table is random permutations of the channels, end to end. It needs `groups` above 1,
    `per_group` to divide the number of channels, and that number to divide `groups * per_group`.
    """
    check_count("per_group", per_group)
    check_count("seed", seed, minimum=0)
    return _RandomConnections(per_group, seed)


# These are values rather than closures, so that layers built alike are equal and compile once.
@dataclass(frozen=True)
class _Normal:
    std: float

    def __call__(self, key: Array, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
        return (self.std * jax.random.normal(key, shape, jnp.float32)).astype(dtype)


@dataclass(frozen=True)
class _Constant:
    value: float

    def __call__(self, key: Array, shape: Shape, dtype: DTypeLike = jnp.float32) -> Array:
        return jnp.full(shape, self.value, dtype)


@dataclass(frozen=True)
class _RandomConnections:
    per_group: int
    seed: int

    def __call__(self, channels: int, groups: int) -> np.ndarray:
        if groups < 2 or channels % self.per_group or groups * self.per_group % channels:
            raise ValueError(
                "random connections need groups > 1, per_group to divide the input's channels, and "
                f"those to divide groups * per_group; got groups={groups}, "
                f"per_group={self.per_group} and {channels} channels"
            )
        # Saved weights rely on the table, and only RandomState's stream is fixed for ever.
        stream = np.random.RandomState(self.seed)
        rounds = groups * self.per_group // channels
        return np.reshape([stream.permutation(channels) for _ in range(rounds)], (groups, -1))


def _fan_in(shape: Shape) -> int:
    return math.prod(shape[:-1])


def _uniform(key: Array, shape: Shape, dtype: DTypeLike, limit: float) -> Array:
    return jax.random.uniform(key, shape, jnp.float32, -limit, limit).astype(dtype)
