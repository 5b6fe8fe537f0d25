"""Sums of entries of the last axis, picked by a fixed table."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def gather_sums(length: int, x: Array, table: Array) -> Array:
    """Return y[..., k] = Σᵢ x[..., table[i, k]]. An entry of `length`, one past the end, adds 0."""
    return jnp.take(x, table, axis=-1, mode="fill", fill_value=0).sum(-2)


def _backward(length: int, table: Array, g: Array) -> tuple[Array, None]:
    dx = jnp.zeros_like(g, shape=(*g.shape[:-1], length))
    return dx.at[..., table].add(g[..., None, :], mode="drop"), None


gather_sums.defvjp(lambda length, x, table: (gather_sums(length, x, table), table), _backward)
