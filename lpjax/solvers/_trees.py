"""Arithmetic on states, which inside the solvers are flat lists of arrays.

Integer and boolean leaves have no differences to correct. They take their values from the fine
sweep alone, so they are right exactly when the residual says so.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad

PyTree = Any
Leaves = list[Array]
Index = Array | int


def is_continuous(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def precision(state: Sequence[Any]) -> float:
    """The machine epsilon of the most precise leaf; 0 if none is a float."""
    return min((float(jnp.finfo(x.dtype).eps) for x in state if is_continuous(x)), default=0.0)


def subtract(fine: Leaves, coarse: Leaves) -> Leaves:
    """The term that `add` needs to turn a coarse result into the fine one."""
    return [f - c if is_continuous(f) else f for f, c in zip(fine, coarse, strict=True)]


def add(coarse: Leaves, term: Leaves | None) -> Leaves:
    if term is None:
        return coarse
    return [c + t if is_continuous(c) else t for c, t in zip(coarse, term, strict=True)]


def plus(first: Leaves, second: Leaves) -> Leaves:
    """The total of two shares, which unlike `add` counts integers and booleans too."""
    return [a + b for a, b in zip(first, second, strict=True)]


def blend(old: Leaves, new: Leaves, weight: Any) -> Leaves:
    if isinstance(weight, float) and weight == 1:
        return new
    return [a + weight * (b - a) if is_continuous(a) else b for a, b in zip(old, new, strict=True)]


def select(condition: Array | bool, chosen: PyTree, other: PyTree) -> PyTree:
    """`where` over pytrees; free when the condition is known while tracing."""
    if isinstance(condition, bool):
        return chosen if condition else other
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def select_rows(conditions: Any, tree: PyTree, other: PyTree) -> PyTree:
    """The rows of `tree` where `conditions` holds, and the single row `other` elsewhere."""
    if conditions is True:
        return tree
    return jax.vmap(select, (0, 0, None))(conditions, tree, other)


def types_of(tree: PyTree) -> PyTree:
    return jax.tree.map(jax.typeof, tree)


def row_types(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: core.mapped_aval(x.shape[0], 0, jax.typeof(x)), tree)


def zeros_of(types: PyTree) -> PyTree:
    """Zeros of these abstract values, with their shardings and varying axes."""
    return jax.tree.map(ad.zeros_like_aval, types)


def zeros_like(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.zeros_like, tree)


def repeated(tree: PyTree, count: int) -> PyTree:
    """`count` copies of `tree`, on a new leading axis."""
    return jax.tree.map(lambda x: lax.broadcast(x, (count,)), tree)


def indices(count: int) -> Array:
    return jnp.arange(count, dtype=jnp.int32)


def row(tree: PyTree, index: Index, axis: int = 0) -> PyTree:
    """Entry `index` (not negative) on one axis of every leaf."""
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, index, axis, False, allow_negative_indices=False),
        tree,
    )


def set_row(tree: PyTree, index: Index, new: PyTree, axis: int = 0) -> PyTree:
    return jax.tree.map(
        lambda xs, x: lax.dynamic_update_index_in_dim(
            xs, x, index, axis, allow_negative_indices=False
        ),
        tree,
        new,
    )


def rows(tree: PyTree, which: slice) -> PyTree:
    return jax.tree.map(lambda x: lax.slice_in_dim(x, *which.indices(len(x))), tree)


def first_rows(tree: PyTree, count: int, backward: bool) -> PyTree:
    """The `count` rows that a pass in this direction meets first."""
    return jax.tree.map(
        lambda x: rows(x, slice(len(x) - count, None) if backward else slice(count)), tree
    )


def padded(tree: PyTree, count: int, backward: bool) -> PyTree:
    """`tree` with `count` rows, of which a pass in this direction meets the new zeros last."""

    # Unlike a concatenation, `pad` keeps a sharded array sharded.
    def pad(x: Array) -> Array:
        widths = (count - len(x), 0) if backward else (0, count - len(x))
        return jnp.pad(x, [widths] + [(0, 0)] * (x.ndim - 1)) if any(widths) else x

    return jax.tree.map(pad, tree)


def flipped(tree: PyTree, flip: bool = True) -> PyTree:
    return jax.tree.map(lambda x: x[::-1], tree) if flip else tree


def prepend(first: PyTree, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first, tree)


def merge_leading(tree: PyTree) -> PyTree:
    """Join the two leading axes of every leaf."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def split_leading(tree: PyTree, count: int) -> PyTree:
    """Cut the leading axis of every leaf into `count` blocks."""
    return jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), tree)


def largest_divisor(count: int, limit: int) -> int:
    """The largest divisor of `count` up to `limit`, or 1."""
    return next((n for n in range(min(count, limit), 1, -1) if count % n == 0), 1)


def pick(leaves: Iterable[Any], mask: Iterable[Any]) -> list[Any]:
    return [x for x, chosen in zip(leaves, mask, strict=True) if chosen]


def put(leaves: Iterable[Any], mask: Iterable[Any], picked: Iterable[Any]) -> list[Any]:
    """The inverse of `pick`: `leaves`, with the masked entries replaced in order."""
    replacements = iter(picked)
    return [next(replacements) if chosen else x for x, chosen in zip(leaves, mask, strict=True)]


def spread(mask: Sequence[Any], picked: Iterable[Any]) -> list[Any]:
    """`picked` in the places of `mask`, and None elsewhere."""
    return put([None] * len(mask), mask, picked)


def cut(leaves: Sequence[Any], *counts: int) -> list[list[Any]]:
    """Consecutive parts of these lengths, and the rest."""
    parts = []
    for count in counts:
        parts.append(list(leaves[:count]))
        leaves = leaves[count:]
    return [*parts, list(leaves)]
