"""How far an iterate is from solving its chain."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._core.chain import Chain, agreeing_axes, left_end, left_ends
from lpjax.solvers._devices.ring import largest
from lpjax.solvers._devices.wire import rounded
from lpjax.solvers._trees import (
    Leaves,
    indices,
    is_continuous,
    precision,
    row,
    select,
    select_rows,
    set_row,
)

RELATIVE_NORMS = ("elementwise", "relative")
NORMS = (*RELATIVE_NORMS, "l1", "l2", "max")
# An element that passes through zero still carries the rounding of its size one interval earlier.
# That size may stand in for its own up to this factor, beyond which it would excuse real decay.
_CROSSING_ALLOWANCE = 64
_LAST_BITS = 2  # epsilons, by which even a path that has joined another may differ from it


def residual_dtype(state: Leaves) -> Any:
    wide = any(is_continuous(x) and jnp.finfo(x.dtype).bits > 32 for x in state)
    return jnp.float64 if wide else jnp.float32


def rounding_level(chain: Chain) -> float:
    """The residual that rounding alone leaves: a random walk over the steps."""
    return precision(chain.start) * math.sqrt(chain.depth)


def real_points(chain: Chain) -> Array | bool:
    """Which intervals end before the padding begins."""
    return chain.is_real((indices(chain.intervals) + 1) * chain.loop.plan.spacing - 1)


def reach(chain: Chain, ends: Leaves) -> Leaves:
    """How far each element gets from the typical state, in the form of `ends`."""

    def farthest(x: Array, typical: Array) -> Array:
        if not is_continuous(x):
            return x
        distances = jnp.where(x == typical[None], 0, abs(x - typical[None]))
        return jnp.broadcast_to(distances.max(0, keepdims=True), x.shape)

    return list(map(farthest, ends, chain.typical_state))


def residual(chain: Chain, norm: str, points: Leaves, ends: Leaves, *reach: Leaves) -> Array:
    """The size of each member's jumps at the points, in one of `NORMS`; infinite on overflow.

    With a `reach`, an elementwise jump must also be small beside that. Otherwise a state that never
    leaves its start would pass for one that drifts slowly, or moves a little about a large value.
    """
    loop, count = chain.loop, chain.intervals
    incoming = chain.incoming(points) if norm == "elementwise" else row(points, 0)
    if chain.ring.wire is not None:
        # The next device started from a rounded copy of the last point, so that is its jump.
        last = row(points, count - 1)
        is_sent = chain.ring.position < chain.last_device
        points = set_row(points, count - 1, select(is_sent, rounded(last, chain.ring.wire), last))

    def at_point(i: Array) -> Array:
        return _squares(
            norm, loop.members, left_end(incoming, points, i), *row((points, ends, *reach), i)
        )

    if loop.stride > 1 and not chain.vectorize:
        # Memory is short, and all the points at once need several temporary copies of them.
        squares = lax.map(at_point, indices(count))
    else:
        lefts = left_ends(incoming, points)
        squares = _squares(norm, (count, *loop.members), lefts, points, ends, *reach)
    size = _combined(norm, real_points(chain), squares)
    if norm in ("max", "l1"):
        size = chain.ring.max(size) if norm == "max" else chain.ring.sum(size)
    else:
        size = jnp.sqrt(chain.ring.sum(size**2))
    return largest(size, agreeing_axes(loop))


def jumps(chain: Chain, norm: str, real: Array | bool, reach: Leaves, *states: Leaves) -> Array:
    """The same for the `real` intervals of one device, given stacks of (left, point, end)."""
    shape = chain.intervals, *chain.loop.members
    return _combined(norm, real, _squares(norm, shape, *states, reach))


def _combined(norm: str, real: Array | bool, squares: Array) -> Array:
    squares = select_rows(real, jnp.where(jnp.isnan(squares), jnp.inf, squares), 0)
    if norm == "l1":
        return jnp.sqrt(squares).sum(0)
    return jnp.sqrt(squares.max(0) if norm == "max" else squares.sum(0))


def _squares(norm: str, shape: tuple[int, ...], *states: Leaves) -> Array:
    """For each index of the leading `shape`, the squared jump: states are (left, point, end)."""
    squares = jnp.zeros(shape, residual_dtype(states[0]))
    # Relative jumps are judged by the worst leaf, so that small leaves count in full.
    combine = jnp.maximum if norm in RELATIVE_NORMS else jnp.add
    for leaves in zip(*states, strict=True):
        if 0 not in leaves[0].shape:
            leaf = _squared_jumps(norm, *(x.reshape(math.prod(shape), -1) for x in leaves))
            squares = combine(squares, leaf.reshape(shape).astype(squares.dtype))
    return squares


def _squared_jumps(
    norm: str, left: Array, point: Array, end: Array, reach: Array | None = None
) -> Array:
    if not is_continuous(point):
        return jnp.where((point != end).any(1), jnp.inf if norm not in RELATIVE_NORMS else 1, 0)
    dtype = jnp.promote_types(point.dtype, jnp.float32)
    # An infinity that both agree on, such as the logarithm of a zero probability, is no jump.
    is_shared = jnp.isinf(point) & (point == end)
    left, point, end = (jnp.where(is_shared, 0, x.astype(dtype)) for x in (left, point, end))
    jump = abs(end - point)
    if norm not in RELATIVE_NORMS:
        return (jump**2).sum(1)
    size = jnp.maximum(abs(point), abs(end))
    if norm == "elementwise":
        size = jnp.clip(abs(left), size, _CROSSING_ALLOWANCE * size)
        if reach is not None:
            jump = jnp.maximum(jump - _LAST_BITS * jnp.finfo(dtype).eps * size, 0)
            size = jnp.fmin(size, reach.astype(size.dtype))
        # Elements that stand still would dilute the jumps of those that move.
        moving = ((left != end) | (point != end)).sum(1, dtype=jump.dtype)
        return ((jump * _reciprocal(size)) ** 2).sum(1) / jnp.maximum(moving, 1)
    # Scaling each point to a peak of 1 keeps the squares from underflowing.
    point_weight = _reciprocal(size.max(1))[:, None]
    size, jump = size * point_weight, jump * point_weight
    return (jump**2).sum(1) * _reciprocal((size**2).sum(1))


def _reciprocal(x: Array) -> Array:
    limits = jnp.finfo(x.dtype)
    # The upper bound keeps the result from being flushed to zero, which would hide a jump.
    return 1 / jnp.clip(x, limits.tiny, 1 / limits.tiny)
