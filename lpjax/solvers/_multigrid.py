"""One pass by MGRIT, from its first guess to its last sweep."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import TYPE_CHECKING

import jax.numpy as jnp

from lpjax.solvers import _failure, _iteration
from lpjax.solvers._adjoint import Adjoint
from lpjax.solvers._chain import Chain, left_end
from lpjax.solvers._coarse import coarse_step
from lpjax.solvers._cycle import Hierarchy, Iterate, Level, Sweep
from lpjax.solvers._derivatives import refuse_second_derivatives
from lpjax.solvers._interface import Outcome, Progress
from lpjax.solvers._options import at_level
from lpjax.solvers._residual import residual
from lpjax.solvers._spread import spread_sweep
from lpjax.solvers._state import Leaves, row, zeros_like

if TYPE_CHECKING:
    from lpjax.solvers._mgrit import MGRIT


def run(options: MGRIT, chain: Chain, guess: Leaves | None) -> Outcome:
    # Only the cycles round their messages. The fallback and the last sweep do not.
    ring = dataclasses.replace(chain.ring, wire=options.border if chain.ring.size > 1 else None)
    hierarchy = _hierarchy(options, dataclasses.replace(chain, ring=ring))
    iterate = _first_iterate(options, hierarchy, guess)
    stopping = _iteration.Stopping(
        options.max_iterations,
        options.rtol,
        options.atol,
        options._norm(),
        can_give_up=options.on_failure == "serial",
    )
    finished = uncorrected = None
    if options.check == "during":
        points, uncorrected, progress = _iteration.check_during_cycles(hierarchy, iterate, stopping)
    elif stopping.has_tolerance:
        points, progress = _iteration.check_after_cycles(hierarchy, iterate, stopping)
    else:
        points, sizes = _iteration.run_cycles(hierarchy, iterate, stopping)
        if options.on_failure == "ignore" and not options.final_relaxation:
            # These points are kept whatever their residual, so the last sweep can measure it.
            finished = chain.finish(chain.incoming(points), points)
            size = residual(chain, stopping.norm, points, finished[0])
        else:
            size = residual(hierarchy.chain, stopping.norm, points, hierarchy.relax(points))
        history = jnp.append(sizes, size)[1:]
        progress = Progress(jnp.int32(options.max_iterations), history, size, size == 0)

    points = refuse_second_derivatives(points)
    if options.final_relaxation:
        points = hierarchy.relax(points)
    if options.on_failure == "serial":
        points = _failure.finish_serially(chain, points, progress)
    elif options.on_failure == "raise":
        points, progress = _failure.raise_unless_converged(chain, points, progress)
    _, results = finished or chain.finish(chain.incoming(points), points)
    if options.lagged_gradient and isinstance(chain, Adjoint) and uncorrected:
        results = chain.lag(results, uncorrected)
    return Outcome(_final_state(chain, points), results, points, progress)


def _hierarchy(options: MGRIT, chain: Chain) -> Hierarchy:
    factors, levels = options._factors(chain.depth), []
    for level in range(len(options._coarsenings(chain.depth)) + 1):
        span = math.prod(factors[:level])
        length, rule = chain.length // span, options._rule(level)
        levels.append(
            Level(
                coarse_step(rule, chain, span) if level else chain.step,
                length,
                factors[level] if level < len(factors) else length,
                options._c_relaxations(level),
                at_level(options.c_weight, level),
                options._keeps_images(level),
            )
        )
    sweep: Sweep | None = functools.partial(levels[-1].relayed, chain)
    if options.coarsest == "relax":
        sweep = None
    elif rule == "spread" and chain.ring.size > 1:
        sweep = spread_sweep(chain, span)
    return Hierarchy(chain, tuple(levels), options.cycle == "F", sweep)


def _first_iterate(options: MGRIT, hierarchy: Hierarchy, guess: Leaves | None) -> Iterate:
    if guess is not None:
        return hierarchy.resume(guess)
    if options.first_guess == "coarse":
        return hierarchy.first_guess()
    zero = zeros_like(hierarchy.chain.start)
    return hierarchy.resume(hierarchy.constant(zero, hierarchy.levels[1].length))


def _final_state(chain: Chain, points: Leaves) -> Leaves:
    """The last C-point, or the state that the layers left over after it lead to."""
    count = len(points[0])
    factor = chain.length // count
    device, interval = divmod((chain.depth - 1) // factor, count)
    if chain.depth % factor == 0:
        return chain.ring.only_at(device, row(points, interval))
    start = left_end(chain.incoming(points), points, interval)
    return chain.ring.only_at(device, chain.cross(interval, factor, start))
