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

# Epsilons. No hardware rounds a product more than to bfloat16. A state that is coarser than
# float32 cannot tell noise from the small steps of a deep network.
_BFLOAT16, _TF32, _FLOAT32 = 2.0**-7, 2.0**-10, 2.0**-23
_NUDGE = 1.5  # epsilons, so that the nudged state is rounded differently
# The noise of an interval is that of its steps, added up at random, until they begin to forget.
_MOST_STEPS = 32
_MARGIN = 2
# Noise is at most this many epsilons of the state's largest change. More is a switch in the step.
_MOST_EPSILONS = 4
# Noise that is not small beside what the steps do could hide that they were not done.
_SHARE_OF_MOVEMENT = 1 / 8


def rounding_to_allow(chain: Chain, forgets: bool) -> float:
    """The epsilon of the noise that is worth measuring, or 0."""
    own, roughest = precision(chain.start), _roughest(chain.loop.body, chain.loop.plan.for_cpu)
    # Many short chunks, which do not stop where they rejoin, meet even their state's own rounding.
    return roughest if roughest > own else own * (forgets and chain.loop.plan.in_one_block)


def _roughest(body: Body, is_cpu: bool) -> float:
    """Of the operations on the way from one state to the next."""
    jaxpr = body.state_only().jaxpr
    of_state = jaxprs.dependents(jaxpr, jaxpr.invars[body.counts[0] :][: body.counts[1]])
    on_the_way = jaxpr.replace(eqns=[e for e in jaxpr.eqns if of_state.intersection(e.outvars)])
    return max((_rounding(e, is_cpu) for e in jaxprs.equations(on_the_way)), default=0)


def _rounding(equation: core.JaxprEqn, is_cpu: bool) -> float:
    if equation.primitive is lax.reduce_precision_p:
        return 2.0 ** -equation.params["mantissa_bits"]
    named = equation.params.get("precision")
    if not is_cpu and named not in (None, (lax.Precision.HIGHEST,) * 2):
        return _TF32 if named == (lax.Precision.HIGH,) * 2 else _BFLOAT16
    avals: list[Any] = [x.aval for x in equation.outvars]
    return max((precision([x]) for x in avals if isinstance(x, jax.core.ShapedArray)), default=0)


def without_noise(chain: Chain, rounding: float, points: Leaves, ends: Leaves) -> Leaves:
    """`ends`, with the points in place of the elements whose jumps noise can account for."""
    lefts, signs = left_ends(chain.incoming(points), points), indices(3) - 1.0

    def first_steps(interval: Index, state: Leaves) -> Leaves:
        def nudged(sign: Array) -> Leaves:
            factor = 1 + sign * _NUDGE * rounding
            moved = [x * factor.astype(x.dtype) if is_continuous(x) else x for x in state]
            return chain.step(interval * chain.spacing, moved)

        return jax.vmap(nudged)(signs) if chain.vectorize else lax.map(nudged, signs)

    def excused(left: Array, point: Array, end: Array, steps: Array) -> Array:
        own = precision([point])
        if not 0 < own <= min(rounding, _FLOAT32) or 0 in point.shape:
            return end
        within = tuple(range(1 + len(chain.loop.members), point.ndim))
        size = _finite(jnp.maximum(abs(left), abs(end))).max(within, keepdims=True)

        def relative(x: Array) -> Array:
            return select_rows(real_points(chain), _finite(abs(x) / size), 0)

        def most_noise(change: Array) -> Array:
            return _MOST_EPSILONS * (rounding * change.max((0, *within), keepdims=True) + own)

        # The second difference of a smooth step is next to nothing.
        below, middle, above = jnp.unstack(steps, axis=1)
        noise, movement = relative((below - middle) + (above - middle)), relative(end - left)
        noise = jnp.where(noise <= most_noise(relative(middle - left)), noise, 0)
        slack = _MARGIN * math.sqrt(min(chain.spacing, _MOST_STEPS)) * noise.max(0, keepdims=True)
        limit = _SHARE_OF_MOVEMENT * movement.max(0, keepdims=True)
        slack = jnp.minimum(slack, jnp.minimum(limit, most_noise(movement)))
        return jnp.where(abs(end - point) <= size * slack, point, end)

    return list(map(excused, lefts, points, ends, chain.each_interval(first_steps, points)))


def _finite(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)
