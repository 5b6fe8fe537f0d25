"""Checksums of arrays, since Orbax does not notice every changed byte."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def checksums(arrays: dict[str, Any]) -> dict[str, int]:
    """One number for each array, whatever its sharding. No array leaves its devices."""
    on_devices = {name: x for name, x in arrays.items() if isinstance(x, jax.Array)}
    sums = jax.device_get(_on_devices(on_devices)) if on_devices else {}
    for name in arrays.keys() - on_devices.keys():
        sums[name] = _checksum(np, np.ascontiguousarray(arrays[name]))
    return {name: int(sums[name]) for name in arrays}


@jax.jit
def _on_devices(arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {name: _checksum(jnp, jnp.atleast_1d(x)) for name, x in arrays.items()}


def _checksum(xp: Any, x: Any) -> Any:
    """The sum of a hash of each word and its position. One changed word always changes it."""
    words = x.view(f"uint{8 * min(x.dtype.itemsize, 4)}").astype(np.uint32)
    for axis, length in enumerate(words.shape):
        weight = np.uint32(0x9E3779B1 * math.prod(words.shape[axis + 1 :]) % 2**32)
        position = xp.arange(length, dtype=np.uint32).reshape(-1, *[1] * (words.ndim - axis - 1))
        words = words + position * weight
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        words = (words ^ (words >> shift)) * np.uint32(multiplier)
    return (words ^ (words >> 16)).sum(dtype=np.uint32)
