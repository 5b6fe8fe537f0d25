"""How far an iterate is from solving its chain."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._chain import Chain, indices, left_end, left_ends
from lpjax.solvers._devices import largest, manual_axes
from lpjax.solvers._state import Leaves, is_continuous, precision, row, select, set_row
from lpjax.solvers._wire import rounded

RELATIVE_NORMS = ("elementwise", "relative")
NORMS = (*RELATIVE_NORMS, "l1", "l2", "max")
# An element that passes through zero still carries the rounding of its size one interval earlier.
# That size may stand in for its own up to this factor, beyond which it would excuse real decay.
_CROSSING_ALLOWANCE = 64


def residual_dtype(state: Leaves) -> Any:
    wide = any(is_continuous(x) and jnp.finfo(x.dtype).bits > 32 for x in state)
    return jnp.float64 if wide else jnp.float32


def rounding_level(chain: Chain) -> float:
    """The residual that rounding alone leaves: a random walk over the layers."""
    return precision(chain.start) * math.sqrt(chain.depth)


def residual(chain: Chain, norm: str, points: Leaves, ends: Leaves) -> Array:
    """The size of the jumps at the C-points, in one of `NORMS`; infinite if any overflowed."""
    count, dtype = len(points[0]), residual_dtype(points)
    factor = chain.length // count
    real = jnp.broadcast_to(chain.is_real((indices(count) + 1) * factor - 1), count)
    incoming = chain.incoming(points) if norm == "elementwise" else row(points, 0)
    if chain.ring.wire is not None:
        # The next device started from a rounded copy of the last point, so that is its jump.
        last = row(points, count - 1)
        is_sent = chain.ring.position < chain.last_device
        points = set_row(points, count - 1, select(is_sent, rounded(last, chain.ring.wire), last))

    def at_point(i: Array) -> Array:
        states = left_end(incoming, points, i), row(points, i), row(ends, i)
        return _squares(norm, dtype, *([x[None] for x in state] for state in states))[0]

    if chain.schedule.stride > 1 and not chain.schedule.vectorize:
        # Memory is short, and all the points at once need several temporary copies of them.
        squares = lax.map(at_point, indices(count))
    else:
        squares = _squares(norm, dtype, left_ends(incoming, points), points, ends)
    squares = jnp.where(real, jnp.where(jnp.isnan(squares), jnp.inf, squares), 0)
    if norm == "max":
        size = jnp.sqrt(chain.ring.max(squares.max()))
    elif norm == "l1":
        size = chain.ring.sum(jnp.sqrt(squares).sum())
    else:
        size = jnp.sqrt(chain.ring.sum(squares.sum()))

    # Devices that meet in a collective must agree on the number of cycles.
    agreeing = chain.layer.coupled_axes()
    if chain.ring.axis is not None:
        agreeing |= set(manual_axes()) - {chain.ring.axis}
    return largest(size, agreeing)


def _squares(norm: str, dtype: Any, lefts: Leaves, points: Leaves, ends: Leaves) -> Array:
    count = len(points[0])
    squares = jnp.zeros(count, dtype)
    for leaves in zip(lefts, points, ends, strict=True):
        if leaves[0].size:
            leaf = _squared_jumps(norm, *(x.reshape(count, -1) for x in leaves))
            # Relative jumps are judged by the worst leaf, so that small leaves count in full.
            squares = (jnp.maximum if norm in RELATIVE_NORMS else jnp.add)(
                squares, leaf.astype(dtype)
            )
    return squares


def _squared_jumps(norm: str, left: Array, point: Array, end: Array) -> Array:
    if not is_continuous(point):
        return jnp.where((point != end).any(1), jnp.inf if norm not in RELATIVE_NORMS else 1, 0)
    dtype = jnp.promote_types(point.dtype, jnp.float32)
    point, end = point.astype(dtype), end.astype(dtype)
    jump = abs(end - point)
    if norm not in RELATIVE_NORMS:
        return (jump**2).sum(1)
    size = jnp.maximum(abs(point), abs(end))
    if norm == "elementwise":
        size = jnp.clip(abs(left.astype(dtype)), size, _CROSSING_ALLOWANCE * size)
        return ((jump * _reciprocal(size)) ** 2).mean(1)
    # Scaling each point to a peak of 1 keeps the squares from underflowing.
    point_weight = _reciprocal(size.max(1))[:, None]
    size, jump = size * point_weight, jump * point_weight
    return (jump**2).sum(1) * _reciprocal((size**2).sum(1))


def _reciprocal(x: Array) -> Array:
    limits = jnp.finfo(x.dtype)
    # The upper bound keeps the result from being flushed to zero, which would hide a jump.
    return 1 / jnp.clip(x, limits.tiny, 1 / limits.tiny)
