"""Pools that pass on one pixel of each window: its winner, numbered in row-major order."""

import itertools
from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._images._windows import MOST_UNROLLED, Grid, Windows, along


@partial(custom_vjp, nondiff_argnums=(0, 1))
def largest(grid: Grid, by_magnitude: bool, x: Array) -> Array:
    """Return each window's first maximum, or the last of its pixels of largest magnitude."""
    return _largest_and_winners(grid, by_magnitude, x)[0]


def _largest_and_winners(grid: Grid, by_magnitude: bool, x: Array) -> tuple[Array, Array]:
    rows, columns = grid
    # The best of each row, and then the best row, is the best in row-major order.
    x, column = _contest(columns, by_magnitude, x, None)
    return _contest(rows, by_magnitude, x, column, columns.length)


def _contest(
    windows: Windows, by_magnitude: bool, x: Array, column: Array | None, width: int = 1
) -> tuple[Array, Array]:
    """Return the best entry along one axis, and its position times `width` plus its `column`."""

    def entry(offset: int) -> tuple[np.ndarray, Array, Array]:
        position = windows.positions(offset).astype(np.int32).reshape(along(windows.axis, -1))
        value = windows.read(x, offset, 0 if by_magnitude else -np.inf)
        number = jnp.broadcast_to(position * width, value.shape)
        return position, value, number if column is None else number + windows.read(column, offset)

    _, best, winner = entry(0)
    for position, value, number in map(entry, range(1, windows.size)):
        # Padding can tie with a pixel, but must not win.
        if by_magnitude:
            wins = (jnp.abs(value) >= jnp.abs(best)) & (position < windows.length)
        else:
            wins = (value > best) | (position == 0)
        wins |= jnp.isnan(value)
        best, winner = jnp.where(wins, value, best), jnp.where(wins, number, winner)
    return best, winner


@partial(custom_vjp, nondiff_argnums=(0,))
def take(grid: Grid, x: Array, winners: Array) -> Array:
    """Return the pixels `winners` of `x`, one from each window."""
    flat = lax.collapse(x, 1, 3), lax.collapse(winners, 1, 3)
    return jnp.take_along_axis(*flat, axis=1, mode="promise_in_bounds").reshape(winners.shape)


def _route(grid: Grid, winners: Array, g: Array) -> Array:
    """Give each pixel the sum of `g` over the windows that it won."""
    rows, columns = grid
    if rows.overlap * columns.overlap > MOST_UNROLLED:
        batch, _, _, channel = jnp.indices(g.shape, sparse=True)
        dx = jnp.zeros_like(g, shape=(len(g), rows.length * columns.length, g.shape[3]))
        dx = dx.at[batch, winners, channel].add(g)
        return dx.reshape(len(g), rows.length, columns.length, g.shape[3])

    # Each pixel asks the few windows that can hold it, which vectorises where a scatter does not.
    row, column = (
        w.start + np.arange((w.outputs + w.overlap - 1) * w.stride).reshape(-1, w.stride)
        for w in grid
    )
    pixels = np.add.outer(row * columns.length, column).astype(np.int32)[None, ..., None]

    def share(up: int, left: int) -> Array:
        winner, part = (
            columns.holder(rows.holder(y, up), left)[:, :, None, :, None] for y in (winners, g)
        )
        return jnp.where(winner == pixels, part, 0)

    holders = itertools.product(range(rows.overlap), range(columns.overlap))
    dx = reduce(jnp.add, itertools.starmap(share, holders))
    return columns.crop(rows.crop(dx.reshape(len(g), row.size, column.size, g.shape[3])))


largest.defvjp(_largest_and_winners, lambda grid, _, winners, g: (_route(grid, winners, g),))
take.defvjp(
    lambda grid, x, winners: (take(grid, x, winners), winners),
    lambda grid, winners, g: (_route(grid, winners, g), None),
)
