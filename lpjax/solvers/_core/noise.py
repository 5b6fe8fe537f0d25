"""The rounding noise of a step that computes in less precision than its state has.

Such a step is not smooth: a tiny change of its state moves its result by a whole rounding error.
So no iteration can bring its jumps below that noise, which is measured here.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from lpjax.solvers._core.chain import Chain, left_ends
from lpjax.solvers._core.residual import real_points
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body
from lpjax.solvers._trees import Index, Leaves, indices, is_continuous, precision, select_rows

_BFLOAT16 = 2.0**-7  # its epsilon, which no hardware's rounding of a product exceeds
_FLOAT32 = 2.0**-23  # A coarser state cannot tell noise from the small steps of a deep network.
_NUDGE = 1.5  # epsilons, so that the nudged state is rounded differently
# The noise of an interval is that of its steps, added up at random, until they begin to forget.
_MOST_STEPS = 32
_MARGIN = 2
# Noise that is not small beside what the steps do could hide that they were not done.
_SHARE_OF_MOVEMENT = 1 / 8


def rounding_to_allow(chain: Chain, forgets: bool) -> float:
    """The epsilon of the noise that is worth measuring, or 0."""
    own, roughest = precision(chain.start), _roughest(chain.loop.body)
    # Many short chunks, which do not stop where they rejoin, meet even their state's own rounding.
    return roughest if roughest > own else own * (forgets and chain.loop.plan.in_one_block)


def _roughest(body: Body) -> float:
    """Of the operations on the way from one state to the next."""
    jaxpr = body.state_only().jaxpr
    of_state = jaxprs.dependents(jaxpr, jaxpr.invars[body.counts[0] :][: body.counts[1]])
    on_the_way = jaxpr.replace(eqns=[e for e in jaxpr.eqns if of_state.intersection(e.outvars)])
    return max(map(_rounding, jaxprs.equations(on_the_way)), default=0)


def _rounding(equation: core.JaxprEqn) -> float:
    if equation.primitive is lax.reduce_precision_p:
        return 2.0 ** -equation.params["mantissa_bits"]
    if equation.params.get("precision") not in (None, (lax.Precision.HIGHEST,) * 2):
        return _BFLOAT16
    avals: list[Any] = [x.aval for x in equation.outvars]
    return max((precision([x]) for x in avals if isinstance(x, jax.core.ShapedArray)), default=0)


def without_noise(chain: Chain, rounding: float, points: Leaves, ends: Leaves) -> Leaves:
    """`ends`, with the points in place of the elements whose jumps noise can account for."""
    lefts = left_ends(chain.incoming(points), points)

    def second_difference(interval: Index, state: Leaves) -> Leaves:
        def nudged(sign: Array) -> Leaves:
            factor = 1 + sign * _NUDGE * rounding
            moved = [x * factor.astype(x.dtype) if is_continuous(x) else x for x in state]
            return chain.step(interval * chain.spacing, moved)

        signs = indices(3) - 1.0
        results = jax.vmap(nudged)(signs) if chain.vectorize else lax.map(nudged, signs)
        return [(x[0] - x[1]) + (x[2] - x[1]) if is_continuous(x) else x[1] for x in results]

    def excused(left: Array, point: Array, end: Array, noise: Array) -> Array:
        if not 0 < precision([point]) <= min(rounding, _FLOAT32) or 0 in point.shape:
            return end
        # Each element's largest at any point, after allowing for the size of the state there.
        within = tuple(range(1 + len(chain.loop.members), point.ndim))
        size = _finite(jnp.maximum(abs(left), abs(end))).max(within, keepdims=True)
        noise, movement = (
            select_rows(real_points(chain), _finite(abs(x) / size), 0).max(0, keepdims=True)
            for x in (noise, end - left)
        )
        spread = _MARGIN * math.sqrt(min(chain.spacing, _MOST_STEPS))
        slack = size * jnp.minimum(spread * noise, _SHARE_OF_MOVEMENT * movement)
        return jnp.where(abs(end - point) <= slack, point, end)

    noise = chain.each_interval(second_difference, points)
    return list(map(excused, lefts, points, ends, noise))


def _finite(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)
