"""Arithmetic on states, which inside the solver are flat lists of arrays.

Integer and boolean leaves have no differences to correct. They take their values from the fine
sweep alone, so they are right exactly when the residual says so.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

PyTree = Any
Leaves = list[Array]
Index = Array | int


def is_continuous(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def precision(state: Leaves) -> float:
    """The machine epsilon of the most precise leaf; 0 if none is a float."""
    return min((float(jnp.finfo(x.dtype).eps) for x in state if is_continuous(x)), default=0.0)


def subtract(fine: Leaves, coarse: Leaves) -> Leaves:
    """The term that `add` needs to turn a coarse result into the fine one."""
    return [f - c if is_continuous(f) else f for f, c in zip(fine, coarse, strict=True)]


def add(coarse: Leaves, term: Leaves | None) -> Leaves:
    if term is None:
        return coarse
    return [c + t if is_continuous(c) else t for c, t in zip(coarse, term, strict=True)]


def blend(old: Leaves, new: Leaves, weight: float) -> Leaves:
    if weight == 1:
        return new
    return [a + weight * (b - a) if is_continuous(a) else b for a, b in zip(old, new, strict=True)]


def select(condition: Array | bool, chosen: PyTree, other: PyTree) -> PyTree:
    """`where` over pytrees; free when the condition is known while tracing."""
    if isinstance(condition, bool):
        return chosen if condition else other
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def select_rows(conditions: Array, tree: PyTree, other: PyTree) -> PyTree:
    """The rows of `tree` where `conditions` holds, and the single row `other` elsewhere."""
    return jax.vmap(select, (0, 0, None))(conditions, tree, other)


def zeros_like(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.zeros_like, tree)


def stacked_zeros(tree: PyTree, count: int) -> PyTree:
    """Room for `count` values like `tree`, with its sharding and its varying axes."""
    return jax.tree.map(lambda x: jnp.broadcast_to(jnp.zeros_like(x), (count, *x.shape)), tree)


def row(tree: PyTree, index: Index) -> PyTree:
    """Entry `index` (not negative) on the leading axis of every leaf."""
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False),
        tree,
    )


def set_row(tree: PyTree, index: Index, new: PyTree) -> PyTree:
    return jax.tree.map(lambda xs, x: lax.dynamic_update_index_in_dim(xs, x, index, 0), tree, new)


def rows(tree: PyTree, which: slice) -> PyTree:
    return jax.tree.map(lambda x: lax.slice_in_dim(x, *which.indices(len(x))), tree)


def prepend(first: PyTree, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first, tree)


def merge_leading(tree: PyTree) -> PyTree:
    """Join the two leading axes of every leaf."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def pick(leaves: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    return [x for x, chosen in zip(leaves, mask, strict=True) if chosen]


def put(leaves: Sequence[Any], mask: Sequence[bool], picked: Sequence[Any]) -> list[Any]:
    """The inverse of `pick`: `leaves`, with the masked entries replaced in order."""
    replacements = iter(picked)
    return [next(replacements) if chosen else x for x, chosen in zip(leaves, mask, strict=True)]
