"""Projections of the updated weights, as the last links of an optax chain.

A filter is the weights that feed one output unit, or one unit at one position.
"""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lpjax._checks import check_positive
from lpjax.layers.internal import Keys, children, key_of, leaf_keys, own_name
from lpjax.training._stacks import KERNEL, LOCAL, MATRIX, depth_axes, stacks_around
from lpjax.training._updates._per_array import per_array

Axes = tuple[int, ...]
# No graph has these keys side by side, since no node may be called "layers".
_TRANSFORMER = {"embedding", "positions", "layers", "norm"}
_TABLES = ("embedding", "positions", "head")


def max_norm(radius: float, *, mask: Any = True) -> optax.GradientTransformation:
    """After the update, shrink each filter whose Euclidean norm is above `radius` to that norm.

    Put it last in the chain, since it reads the final update. It acts on the matrices and kernels
    called "w" that `mask` marks. That is a tree of booleans, where one may stand for a whole
    branch, or a function from the weights to such a tree. Each depth has its own filters: there is
    a leading axis of depth for each key "layers" or "spline" above an array, and one more if the
    rank that is left is odd. A list of separate layers under "layers" adds none. A "w" that is left
    with fewer than two axes is skipped, with a warning. In the embedding, positions and head of a
    `Transformer`, a filter is a row: the vector of one token or position.

    A filter is a column of a matrix or an output channel of a kernel. Use `mask` to leave out
    frozen weights and a `TreeDense`. Pass a `Transformer`'s whole tree, since its tables are
    recognised by the keys beside them.
    """
    check_positive("radius", radius)

    def factor(w: Array, axes: Axes) -> Array:
        return radius / _norm(w, axes, at_least=radius)

    return _projection("max_norm", factor, mask, (MATRIX, KERNEL, LOCAL))


def contrast_bounds(low: float, high: float, *, mask: Any = True) -> optax.GradientTransformation:
    """After the update, scale each filter so that `low <= |w - mean(w)| / size(w) <= high`.

    It acts on convolutions only, and a constant filter stays as it is. Put it last in the chain,
    but before any `max_norm`, which explains `mask` and depth.
    """
    if not (0 <= low <= high and high > 0 and low < float("inf")):
        raise ValueError(f"contrast_bounds needs 0 <= low <= high, high > 0, got {low}, {high}")

    def factor(w: Array, axes: Axes) -> Array:
        # Shifted first, so that a constant filter gives exactly 0 however its mean rounds.
        shifted = w - w.min(axes, keepdims=True)
        spread = _norm(shifted - shifted.mean(axes, keepdims=True), axes)
        contrast = spread / (w.size // spread.size)
        return jnp.where(contrast > 0, jnp.clip(contrast, low, high) / contrast, 1)

    return _projection("contrast_bounds", factor, mask, (KERNEL,))


def _norm(w: Array, axes: Axes, at_least: float = 0.0) -> Array:
    return jnp.maximum(jnp.sqrt(jnp.square(w).sum(axes, keepdims=True)), at_least)


def _projection(
    name: str, factor: Callable[[Array, Axes], Array], mask: Any, ranks: tuple[int, ...]
) -> optax.GradientTransformation:
    def filters(params: Any) -> list[Axes]:
        """For each leaf the axes that a filter spans, or none if the leaf is left alone."""
        marks = per_array("mask", mask(params) if callable(mask) else mask, params)
        tables = _tables(params)
        leaves = leaf_keys(params), stacks_around(params), jax.tree.leaves(params), marks
        return [
            _filter_axes(keys, jnp.ndim(w), depth_axes(stacks), ranks, keys in tables) if on else ()
            for keys, stacks, w, on in zip(*leaves, strict=True)
        ]

    def init(params: Any) -> optax.EmptyState:
        if mask is True and not any(filters(params)):
            kinds = "matrices and kernels" if MATRIX in ranks else "convolution kernels"
            raise ValueError(f'{name} acts on {kinds} called "w", and found none')
        return optax.EmptyState()

    def project(update: Array, w: Array, axes: Axes) -> Array:
        if not axes:
            return update
        moved = (w + update).astype(jnp.promote_types(w.dtype, jnp.float32))
        scale = factor(moved, axes)
        return jnp.where(scale == 1, update, (scale * moved - w).astype(update.dtype))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if params is None:
            raise ValueError(f"{name} needs the weights: call update(updates, state, params)")
        axes = jax.tree.unflatten(jax.tree.structure(params), filters(params))
        return jax.tree.map(project, updates, params, axes), state

    return optax.GradientTransformation(init, update)


def _tables(tree: Any) -> set[Keys]:
    """The keys of the tables of each `Transformer` in `tree`, which have the width last."""
    parts = {key_of(entry): child for entry, child in children(tree)}
    if parts.keys() - {"head"} == _TRANSFORMER:
        return {(name, "w") for name in _TABLES}
    return {(key, *inner) for key, part in parts.items() for inner in _tables(part)}


def _filter_axes(
    keys: Keys, rank: int, depths: int, ranks: tuple[int, ...], is_table: bool
) -> Axes:
    if own_name(keys) != "w":
        return ()
    if is_table:
        return (rank - 1,) if MATRIX in ranks else ()
    own = rank - depths
    own -= own % 2  # No layer's weights have an odd rank, so that axis is a depth too.
    name = f"params{''.join(f'[{key!r}]' for key in keys)}"
    if own < MATRIX:
        warnings.warn(
            f"{name} is not constrained: of its {rank} axes, {depths} count as depth, which leaves "
            'no matrix or kernel. Keep the keys "layers" and "spline" for stacked weights, or '
            "leave it out by mask.",
            stacklevel=2,
        )
    if own > LOCAL:
        raise ValueError(
            f"cannot tell the filters of {name}, which has {rank} axes; put each axis of depth "
            'under a key "layers", or leave it out by mask'
        )
    positions = 2 if own == LOCAL else 0
    return tuple(range(rank - own + positions, rank - 1)) if own in ranks else ()
