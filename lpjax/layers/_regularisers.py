"""Penalties on pytrees of weights. Integer and key leaves are not weights, and are passed over."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lpjax.layers._arguments import is_float

BIAS_NAMES = ("b", "bias", "scale_shift")  # Weight decay leaves these alone.


def tikhonov(tree: Any) -> Array:
    """Return half the sum of the squares of all weights in `tree`."""
    return _sum_over_weights(_half_square, tree)


def time_derivative(tree: Any, dt: ArrayLike) -> Array:
    """Return ½ Σₙ ‖θₙ - θₙ₋₁‖² / dt², where θₙ is slice n along axis 0 of all weights in `tree`."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        if jnp.ndim(leaf) == 0:
            name = jax.tree_util.keystr(path)
            raise ValueError(f"every leaf needs the layers on axis 0, but tree{name} is a scalar")
    total = _sum_over_weights(_square_of_changes, tree)
    return total / (2 * jnp.asarray(dt, total.dtype) ** 2)


def l1_penalty(tree: Any, strength: ArrayLike = 1.0) -> Array:
    """Return strength * Σ |w| over all of `tree` but its biases. The slope at 0 is 0."""
    total = _sum_over_weights(_sum_of_magnitudes, _without_biases(tree))
    return jnp.asarray(strength, total.dtype) * total


def l2_penalty(tree: Any, strength: ArrayLike = 1.0) -> Array:
    """Return strength * Σ w² over all of `tree` but its biases."""
    total = 2 * tikhonov(_without_biases(tree))
    return jnp.asarray(strength, total.dtype) * total


def _without_biases(tree: Any) -> list[Any]:
    bias_names = {jax.tree_util.DictKey(name) for name in BIAS_NAMES}
    return [
        leaf for path, leaf in jax.tree.leaves_with_path(tree) if bias_names.isdisjoint(path[-1:])
    ]


def _sum_over_weights(penalty: Callable[[Array], Array], tree: Any) -> Array:
    leaves = map(jnp.asarray, jax.tree.leaves(tree))
    return sum(map(penalty, filter(is_float, leaves)), start=jnp.asarray(0.0))


@jax.custom_vjp
def _half_square(w: Array) -> Array:
    return jnp.sum(w * w) / 2


_half_square.defvjp(lambda w: (_half_square(w), w), lambda w, g: (g * w,))


def _square_of_changes(w: Array) -> Array:
    # Left to autodiff. A rule as fast as it has to concatenate, which unshards the layers.
    return jnp.sum(jnp.diff(w, axis=0) ** 2)


@jax.custom_vjp
def _sum_of_magnitudes(w: Array) -> Array:
    return jnp.sum(jnp.abs(w))


_sum_of_magnitudes.defvjp(lambda w: (_sum_of_magnitudes(w), w), lambda w, g: (g * jnp.sign(w),))
