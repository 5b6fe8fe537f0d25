"""Softmax cross-entropy, from logits, with one loss per example."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lpjax.layers._arguments import as_floats


def cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Array:
    """Return -Σ targets * log softmax(logits) over the last axis. Targets get no gradient."""
    return _cross_entropy(*with_targets(logits, targets))


def with_targets(logits: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
    """Return both as arrays of one shape and dtype."""
    logits, targets = as_floats(logits, targets)
    if logits.ndim == 0 or targets.shape != logits.shape:
        raise ValueError(
            f"logits and targets need one shape (..., classes), got {logits.shape} and "
            f"{targets.shape}; for integer labels use sparse_cross_entropy or top_k_error"
        )
    return logits, targets


def sparse_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """Return -log softmax(logits)[label] for `logits` (..., classes) and integer `labels` (...).

    A label outside 0 .. classes - 1 gives its example a NaN loss and gradient, since the values
    of labels cannot raise an error under `jit`.
    """
    return cross_entropy(logits, one_hot(logits, labels))


def one_hot(logits: ArrayLike, labels: ArrayLike) -> Array:
    """Return `labels` as targets like `logits`. A label out of range gives a row of NaN."""
    logits, labels = jnp.asarray(logits), jnp.asarray(labels)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(
            f"labels must be integers, got {labels.dtype}; for probabilities use cross_entropy"
        )
    if logits.ndim == 0 or labels.shape != logits.shape[:-1]:
        raise ValueError(
            "logits (..., classes) need labels of shape (...), "
            f"got {logits.shape} and {labels.shape}"
        )
    rows = jax.nn.one_hot(labels.astype(int), logits.shape[-1], dtype=logits.dtype)
    return jnp.where(rows.any(-1, keepdims=True), rows, jnp.nan)


@jax.custom_vjp
def _cross_entropy(logits: Array, targets: Array) -> Array:
    return _forward(logits, targets)[0]


def _forward(logits: Array, targets: Array) -> tuple[Array, Array]:
    log_p = jax.nn.log_softmax(logits)
    # A class masked by a logit of -inf adds nothing, rather than 0 * inf.
    loss = -jnp.sum(jnp.where(targets == 0, 0, targets * log_p), -1)
    return loss, jnp.exp(log_p) * jnp.sum(targets, -1, keepdims=True) - targets


_cross_entropy.defvjp(_forward, lambda slope, g: (g[..., None] * slope, None))
