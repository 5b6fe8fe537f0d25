"""Softmax cross-entropy, from logits, with one loss per example."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import as_floats, vary_alike, widen


def cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Array:
    """Return -Σ targets * log softmax(logits) over the last axis. Targets get no gradient.

    The targets need not sum to 1.
    """
    (logits,) = as_floats(logits)
    return _cross_entropy(*with_targets(widen(logits), targets)).astype(logits.dtype)


def with_targets(outputs: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
    """Return both as arrays of one shape and dtype, with the targets constant to any derivative."""
    outputs, targets = as_floats(outputs, targets)
    if targets.shape != outputs.shape:
        hint = "; for integer labels use sparse_cross_entropy or top_k_error"
        raise ValueError(
            f"outputs and targets need one shape, got {outputs.shape} and {targets.shape}"
            + hint * (targets.ndim < outputs.ndim)
        )
    if outputs.ndim == 0:
        raise ValueError("a cost needs a batch of shape (examples, ...), got a scalar")
    return outputs, lax.stop_gradient(targets)


def sparse_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """Return -log softmax(logits)[label] for `logits` (..., classes) and integer `labels` (...).

    A label outside 0 .. classes - 1 gives its example a NaN loss and gradient, since the values
    of labels cannot raise an error under `jit`.

    A logit of -inf masks its class.
    """
    logits, labels = _with_labels(logits, labels)
    # Only the sum of the odds, each at most 1, can overflow where the loss does not.
    overflows = logits.shape[-1] > float(jnp.finfo(logits.dtype).max)
    return _sparse_cross_entropy(widen(logits) if overflows else logits, labels).astype(
        logits.dtype
    )


def one_hot(logits: ArrayLike, labels: ArrayLike) -> Array:
    """Return `labels` as targets like `logits`. A label out of range gives a row of NaN."""
    logits, labels = _with_labels(logits, labels)
    rows = jax.nn.one_hot(labels, logits.shape[-1], dtype=logits.dtype)
    return jnp.where(rows.any(-1, keepdims=True), rows, jnp.nan)


def _with_labels(logits: ArrayLike, labels: ArrayLike) -> list[Array]:
    (logits,), labels = as_floats(logits), jnp.asarray(labels)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(
            f"labels must be integers, got {labels.dtype}; for probabilities use cross_entropy"
        )
    if logits.ndim == 0 or labels.shape != logits.shape[:-1]:
        raise ValueError(
            "logits (..., classes) need labels of shape (...), "
            f"got {logits.shape} and {labels.shape}"
        )
    return vary_alike(logits, labels.astype(int))


@custom_vjp
def _cross_entropy(logits: Array, targets: Array) -> Array:
    return _forward(logits, targets)[0]


def _forward(logits: Array, targets: Array) -> tuple[Array, Array]:
    shifted = logits - logits.max(-1, keepdims=True)
    odds = jnp.exp(shifted)
    total = odds.sum(-1, keepdims=True)
    log_p = shifted - jnp.log(total)
    # A class masked by a logit of -inf adds nothing, rather than 0 * inf.
    loss = -jnp.sum(jnp.where(targets == 0, 0, targets * log_p), -1)
    return loss, odds * (jnp.sum(targets, -1, keepdims=True) / total) - targets


_cross_entropy.defvjp(_forward, lambda slope, g: (g[..., None] * slope, None))


@custom_vjp
def _sparse_cross_entropy(logits: Array, labels: Array) -> Array:
    return _sparse_forward(logits, labels)[0]


def _sparse_forward(logits: Array, labels: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    labels, top = labels[..., None], logits.max(-1, keepdims=True)
    odds = jnp.exp(logits - top)
    known = (labels >= 0) & (labels < logits.shape[-1])
    total = jnp.where(known, odds.sum(-1, keepdims=True), jnp.nan)
    loss = jnp.log(total) - (jnp.take_along_axis(logits, labels, -1, mode="clip") - top)
    return loss[..., 0], (odds, total, labels)


def _sparse_backward(saved: tuple[Array, Array, Array], g: Array) -> tuple[Array, None]:
    odds, total, labels = saved
    is_label = labels == lax.broadcasted_iota(labels.dtype, odds.shape, odds.ndim - 1)
    return odds * (g[..., None] / total) - jnp.where(is_label, g[..., None], 0), None


_sparse_cross_entropy.defvjp(_sparse_forward, _sparse_backward)
