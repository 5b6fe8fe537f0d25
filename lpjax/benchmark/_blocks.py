"""Steps unlike the standard cases', to check that `Auto` keeps up with the scan on any of them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.benchmark._networks import Params


def relu_step(p: Params, u: Array, dt: Any) -> Array:
    return u + dt * jax.nn.relu(u @ p["w"] + p["b"]) / 4


def mlp_step(p: Params, u: Array, dt: Any) -> Array:
    """A pre-norm block of two products, which share their weights."""
    return u + dt * jax.nn.gelu(jax.nn.standardize(u) @ p["w"] + p["b"]) @ p["w"].T


def attention_step(p: Params, u: Array, dt: Any) -> Array:
    """One head of self-attention over axis 1, then `mlp_step`."""
    x = jax.nn.standardize(u)
    scores = jnp.einsum("bqc,bkc->bqk", x @ p["w"], x) / u.shape[-1] ** 0.5
    return mlp_step(p, u + dt * jax.nn.softmax(scores) @ x, dt)
