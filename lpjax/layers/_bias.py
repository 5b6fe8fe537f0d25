"""The bias that dense and convolutional layers add."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._protocols import Shape


def add_bias(y: Array, b: Array) -> Array:
    """Return y + b, for any `b` that broadcasts to the shape of `y`."""
    aligned = (1,) * (y.ndim - b.ndim) + b.shape
    if b.ndim > y.ndim or any(m not in (1, n) for m, n in zip(aligned, y.shape, strict=True)):
        raise ValueError(f"a bias of shape {b.shape} does not broadcast to the output {y.shape}")
    shared_axes = tuple(axis for axis, size in enumerate(aligned) if size == 1)
    return _add(shared_axes, y, b.reshape(aligned))


@partial(custom_vjp, nondiff_argnums=(0,))
def _add(shared_axes: Shape, y: Array, b: Array) -> Array:
    return y + b


_add.defvjp(
    lambda shared_axes, y, b: (y + b, None),
    lambda shared_axes, _, g: (g, jnp.sum(g, shared_axes, keepdims=True)),
)
