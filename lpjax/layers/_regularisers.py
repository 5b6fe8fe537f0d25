"""Penalties on pytrees of weights. Integer and key leaves are not weights, and are passed over."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import is_float, widen
from lpjax.layers._names import biases


def tikhonov(tree: Any) -> Array:
    """Return half the sum of the squares of all weights in `tree`.

    Biases count too. The sum is taken in the weights' own precision, so float16 may overflow.
    """
    return _sum_over_weights(_half_square, tree)


def time_derivative(tree: Any, dt: ArrayLike) -> Array:
    """Return ½ Σₙ ‖θₙ - θₙ₋₁‖² / dt², where θₙ is slice n along axis 0 of all weights in `tree`.

    As in `tikhonov`, the sum is taken in the weights' own precision.
    """
    for path, leaf in jax.tree.leaves_with_path(tree):
        if jnp.ndim(leaf) == 0:
            name = jax.tree_util.keystr(path)
            raise ValueError(f"every leaf needs the layers on axis 0, but tree{name} is a scalar")
    total = _sum_over_weights(_square_of_changes, tree)
    return total / (2 * jnp.asarray(dt, total.dtype) ** 2)


def l1_penalty(tree: Any, strength: ArrayLike = 1.0) -> Array:
    """Return strength * Σ |w| over all of `tree` but its biases. The slope at 0 is 0.

    A bias is an array called "b", "bias", "scale", "shift" or "scale_shift". The names are found in
    dicts, named tuples and nnx states, and through boxes such as `nn.Partitioned`.
    """
    return _without_biases(_sum_of_magnitudes, tree, strength)


def l2_penalty(tree: Any, strength: ArrayLike = 1.0) -> Array:
    """Return strength * Σ w² over all of `tree` but its biases.

    Biases are recognised as in `l1_penalty`.
    """
    return _without_biases(lambda w: 2 * _half_square(w), tree, strength)


def _without_biases(penalty: Callable[[Array], Array], tree: Any, strength: ArrayLike) -> Array:
    leaves = zip(jax.tree.leaves(tree), biases(tree), strict=True)
    weights = list(filter(is_float, (jnp.asarray(leaf) for leaf, bias in leaves if not bias)))
    # In half precision the sum may overflow before a small strength brings it back.
    total = _sum_over_weights(penalty, list(map(widen, weights)))
    return (jnp.asarray(strength, total.dtype) * total).astype(jnp.result_type(0.0, *weights))


def _sum_over_weights(penalty: Callable[[Array], Array], tree: Any) -> Array:
    leaves = map(jnp.asarray, jax.tree.leaves(tree))
    return sum(map(penalty, filter(is_float, leaves)), start=jnp.asarray(0.0))


@custom_vjp
def _half_square(w: Array) -> Array:
    return jnp.sum(w * w) / 2


_half_square.defvjp(lambda w: (_half_square(w), w), lambda w, g: (g * w,))


def _square_of_changes(w: Array) -> Array:
    # Left to autodiff. A rule as fast as it has to concatenate, which unshards the layers.
    return jnp.sum(jnp.diff(w, axis=0) ** 2)


@custom_vjp
def _sum_of_magnitudes(w: Array) -> Array:
    return jnp.sum(jnp.abs(w))


_sum_of_magnitudes.defvjp(
    lambda w: (_sum_of_magnitudes.again(w), w), lambda w, g: (g * jnp.sign(w),)
)
