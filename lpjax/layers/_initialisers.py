"""Fresh weights."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from lpjax.layers._protocols import Params, Shape


def init_affine(key: Array, shape: Shape, dtype: DTypeLike) -> Params:
    """Draw weights of variance 1 / fan-in, outputs on the last axis, with a zero bias for each."""
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"weights need a floating-point dtype, got {jnp.dtype(dtype)}")
    # Drawn in float32, so that a key gives the same network in every precision.
    w = jax.random.normal(key, shape, jnp.float32) / math.sqrt(math.prod(shape[:-1]))
    return {"w": w.astype(dtype), "b": jnp.zeros(shape[-1], dtype)}
