"""Projections of the updated weights, as the last links of an optax chain.

A filter is the weights that feed one output unit, or one unit at one position.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lpjax._checks import check_positive
from lpjax.training._per_array import leaf_keys, own_name, per_array

Axes = tuple[int, ...]
_LOCALLY_CONNECTED = 6  # axes: (rows, columns, height, width, in, out)


def max_norm(radius: float, *, mask: Any = True) -> optax.GradientTransformation:
    """After the update, shrink each filter whose Euclidean norm is above `radius` to that norm.

    It acts on the arrays called "w" that `mask` marks. That is a tree of booleans, where one
    may stand for a whole branch, or a function from the weights to such a tree.
    """
    check_positive("radius", radius)
    return _projection("max_norm", lambda w, axes: radius / _norm(w, axes, at_least=radius), mask)


def contrast_bounds(low: float, high: float, *, mask: Any = True) -> optax.GradientTransformation:
    """After the update, scale each filter so that `low <= |w - mean(w)| / size(w) <= high`.

    A constant filter stays as it is. `mask` is as in `max_norm`, which comes after this in a chain.
    """
    if not (0 <= low <= high and high > 0 and low < float("inf")):
        raise ValueError(f"contrast_bounds needs 0 <= low <= high, high > 0, got {low}, {high}")

    def factor(w: Array, axes: Axes) -> Array:
        # Shifted first, so that a constant filter gives exactly 0 however its mean rounds.
        shifted = w - w.min(axes, keepdims=True)
        spread = _norm(shifted - shifted.mean(axes, keepdims=True), axes)
        contrast = spread / (w.size // spread.size)
        return jnp.where(contrast > 0, jnp.clip(contrast, low, high) / contrast, 1)

    return _projection("contrast_bounds", factor, mask)


def _norm(w: Array, axes: Axes, at_least: float = 0.0) -> Array:
    return jnp.maximum(jnp.sqrt(jnp.square(w).sum(axes, keepdims=True)), at_least)


def _projection(
    name: str, factor: Callable[[Array, Axes], Array], mask: Any
) -> optax.GradientTransformation:
    def filters(params: Any) -> list[Axes]:
        """For each leaf the axes that a filter spans, or none if the leaf is left alone."""
        marks = per_array("mask", mask(params) if callable(mask) else mask, params)
        leaves = zip(leaf_keys(params), jax.tree.leaves(params), marks, strict=True)
        return [_filter_axes(keys, jnp.ndim(w)) if marked else () for keys, w, marked in leaves]

    def init(params: Any) -> optax.EmptyState:
        if mask is True and not any(filters(params)):
            raise ValueError(f'{name} acts on matrices and kernels called "w", and found none')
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


def _filter_axes(keys: tuple[Any, ...], rank: int) -> Axes:
    if own_name(keys) != "w":
        return ()
    depths = keys.count("layers")
    positions = 2 if rank - depths == _LOCALLY_CONNECTED else 0
    return tuple(range(depths + positions, rank - 1))
