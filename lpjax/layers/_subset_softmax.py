"""The cost of a classifier that picks a set of k classes, with probability ∝ exp(Σ their logits).

With w = exp(logits), the sum over all sets is the elementary symmetric polynomial e_k(w). A sweep
over the classes builds it in log space: e_s(first i) = e_s(first i - 1) + w_i e_(s-1)(first i - 1).
"""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from lpjax._checks import check_count
from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import as_floats, widen
from lpjax.layers._losses import one_hot

_LOG_ZERO = -1e30  # Finite, so that differences of it are not NaN.


def subset_softmax_loss(logits: ArrayLike, labels: ArrayLike, set_size: int) -> Array:
    """Return -log P(the label is in the set), for `logits` (..., classes) and `labels` (...).

    `set_size=1` is `sparse_cross_entropy`. As there, a label out of range gives NaN.

    A set of `set_size` classes has a probability in proportion to the exponential of the sum of its
    logits. The loss is exact, and its time grows as classes * `set_size`. The matching score is
    `top_k_error` with `k=set_size`.
    """
    logits, targets = as_floats(logits, one_hot(logits, labels))
    check_count("set_size", set_size)
    if set_size >= logits.shape[-1]:
        raise ValueError(f"set_size={set_size} must be less than the {logits.shape[-1]} classes")
    return _loss(int(set_size), widen(logits), widen(targets)).astype(logits.dtype)


@partial(custom_vjp, nondiff_argnums=(0,))
def _loss(k: int, logits: Array, targets: Array) -> Array:
    return _forward(k, logits, targets)[0]


def _forward(k: int, logits: Array, targets: Array) -> tuple[Array, tuple[Array, Array]]:
    def add_class(log_e: Array, z: Array) -> tuple[Array, Array]:
        """`log_e` is (k, 2, ...), for s from 1. Also returns the share of the sets with z."""
        with_z = z[None] + jnp.concatenate([jnp.zeros_like(log_e[:1]), log_e[:-1]])
        # Not `abs` and `maximum`, whose slopes at a tie would spoil the second derivative.
        leads, gap = with_z > log_e, with_z - log_e
        small = jnp.exp(jnp.where(leads, -gap, gap))
        share = jnp.where(leads, 1, small) / (1 + small)
        return jnp.where(leads, with_z, log_e) + jnp.log1p(small), share

    z = logits - logits.max(-1, keepdims=True)
    # One sweep serves both all the classes and all but the label.
    both = jnp.maximum(jnp.stack([z, z + _LOG_ZERO * targets]), _LOG_ZERO)
    start = jnp.full_like(both, _LOG_ZERO, shape=(k, *both.shape[:-1]))
    log_e, shares = lax.scan(add_class, start, jnp.moveaxis(both, -1, 0))
    of_label = jnp.sum(jnp.where(targets == 0, 0, targets * z), -1)
    return log_e[k - 1, 0] - of_label - (log_e[k - 2, 1] if k > 1 else 0), (shares, targets)


def _backward(k: int, saved: tuple[Array, Array], g: Array) -> tuple[Array, None]:
    def pick(wanted: Array, share: Array) -> tuple[Array, Array]:
        """`wanted[s - 1]` is the probability that s classes are still to be picked."""
        picked = wanted * share
        fewer = jnp.concatenate([picked[1:], jnp.zeros_like(picked[:1])])
        return wanted - picked + fewer, picked.sum(0)

    shares, targets = saved
    start = jnp.zeros_like(shares[0]).at[k - 1, 0].set(1)
    _, in_set = lax.scan(pick, start.at[k - 2, 1].set(1) if k > 1 else start, shares, reverse=True)
    return g[..., None] * (jnp.moveaxis(in_set[:, 0] - in_set[:, 1], 0, -1) - targets), None


_loss.defvjp(_forward, _backward)
