"""Measures of a classifier, one per example. Errors and accuracies have no gradient."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from lpjax._checks import check_count
from lpjax.layers._arguments import as_floats, widen
from lpjax.layers._losses import one_hot, with_targets


def top_k_error(logits: ArrayLike, labels: ArrayLike, k: int = 1) -> Array:
    """Return the chance that the label is not among the `k` best classes, if ties fall at random.

    A NaN logit or a label out of range gives NaN.
    """
    check_count("k", k)
    logits, targets = as_floats(logits, one_hot(logits, labels))
    z, targets = widen(lax.stop_gradient(logits)), widen(targets)
    of_label = jnp.sum(jnp.where(targets == 0, 0, targets * z), -1, keepdims=True)
    better, tied = (jnp.sum(mask, -1, dtype=z.dtype) for mask in (z > of_label, z == of_label))
    error = 1 - jnp.clip((k - better) / tied, 0, 1)
    return _unless_nan(error, z, targets).astype(logits.dtype)


def credit_accuracy(logits: ArrayLike, targets: ArrayLike) -> Array:
    """Return 1 / (number of best classes) if one of them has a target above 0, and else 0."""
    logits, targets = with_targets(logits, targets)
    best = logits == logits.max(-1, keepdims=True)
    credit = 1 / jnp.sum(best, -1, dtype=widen(logits).dtype)
    accuracy = jnp.where(jnp.any(best & (targets > 0), -1), credit, 0)
    return _unless_nan(accuracy, logits, targets).astype(logits.dtype)


def _unless_nan(score: Array, logits: Array, targets: Array) -> Array:
    return jnp.where(jnp.any(jnp.isnan(logits) | jnp.isnan(targets), -1), jnp.nan, score)


def multiview_average(logits: ArrayLike, axis: int = 0) -> Array:
    """Average the probabilities of the views along `axis`, and return their logarithms.

    The result is logits again, which any cost or error can score.
    """
    (logits,) = as_floats(logits)
    if axis not in range(-logits.ndim, logits.ndim - 1) or axis == -1:
        raise ValueError(
            f"axis={axis} must be that of the views in logits {logits.shape}, whose last axis is "
            "the classes"
        )
    total = jax.nn.logsumexp(jax.nn.log_softmax(widen(logits)), axis)
    return (total - math.log(logits.shape[axis])).astype(logits.dtype)
