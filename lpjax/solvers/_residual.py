"""How far an iterate is from solving its chain."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from lpjax.solvers._chain import Chain, indices
from lpjax.solvers._devices import largest, manual_axes
from lpjax.solvers._state import Leaves, is_continuous


def residual_dtype(state: Leaves) -> Any:
    wide = any(is_continuous(x) and jnp.finfo(x.dtype).bits > 32 for x in state)
    return jnp.float64 if wide else jnp.float32


def rounding_level(chain: Chain) -> float:
    """The residual that rounding alone leaves: a random walk over the layers."""
    eps = min((float(jnp.finfo(x.dtype).eps) for x in chain.start if is_continuous(x)), default=0)
    return eps * math.sqrt(chain.depth)


def residual(chain: Chain, points: Leaves, ends: Leaves) -> Array:
    """The relative jumps at the C-points, in the 2-norm over depth; infinite if any overflowed.

    Each jump is relative to the state at its own C-point and leaf, so that small states and
    small leaves count as much as large ones.
    """
    count = len(points[0])
    factor = chain.length // count
    real = jnp.broadcast_to(chain.is_real((indices(count) + 1) * factor - 1), count)
    dtype = residual_dtype(points)
    worst = jnp.zeros(count, dtype)
    for point, end in zip(points, ends, strict=True):
        if point.size:
            jumps = _squared_jumps(chain, real, point.reshape(count, -1), end.reshape(count, -1))
            worst = jnp.maximum(worst, jumps.astype(dtype))
    norm = jnp.sqrt(chain.ring.sum(jnp.where(real, worst, 0).sum()))
    norm = jnp.where(jnp.isnan(norm), jnp.inf, norm)

    # Devices that meet in a collective must agree on the number of cycles.
    agreeing = chain.layer.coupled_axes()
    if chain.ring.axis is not None:
        agreeing |= set(manual_axes()) - {chain.ring.axis}
    return largest(norm, agreeing)


def _squared_jumps(chain: Chain, real: Array, point: Array, end: Array) -> Array:
    if not is_continuous(point):
        return (point != end).any(1)
    dtype = jnp.promote_types(point.dtype, jnp.float32)
    point, end = point.astype(dtype), end.astype(dtype)
    size = jnp.where(real[:, None], jnp.maximum(abs(point), abs(end)), 0)
    # Elements are weighed by their largest size along the depth, or a large one would hide the
    # errors of the small. Scaling each point to a peak of 1 keeps the squares from underflowing.
    element_weight = _reciprocal(chain.ring.max(size.max(0)))[None]
    size, jump = size * element_weight, abs(end - point) * element_weight
    point_weight = _reciprocal(size.max(1))[:, None]
    size, jump = size * point_weight, jump * point_weight
    return (jump**2).sum(1) * _reciprocal((size**2).sum(1))


def _reciprocal(x: Array) -> Array:
    limits = jnp.finfo(x.dtype)
    # The upper bound keeps the result from being flushed to zero, which would hide a jump.
    return 1 / jnp.clip(x, limits.tiny, 1 / limits.tiny)
