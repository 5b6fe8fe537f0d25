"""One pass by an iterative solver: its first guess, its loop, its fallback and its last sweep."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.solvers._core.blocks import Blocks
from lpjax.solvers._core.chain import Chain, left_end
from lpjax.solvers._core.interface import Iterate, Iterative
from lpjax.solvers._core.loop import Outputs
from lpjax.solvers._core.raising import raise_unless_converged
from lpjax.solvers._core.rejoining import sweep_until_joined
from lpjax.solvers._core.residual import real_points, residual
from lpjax.solvers._core.status import Progress, Report, Status
from lpjax.solvers._core.stopping import Iteration, for_members
from lpjax.solvers._core.sweep import last_sweep, solve_serially
from lpjax.solvers._core.trips import unless
from lpjax.solvers._programs.body import Results
from lpjax.solvers._trees import (
    Leaves,
    flipped,
    indices,
    plus,
    row,
    select,
    select_rows,
    zeros_like,
)


def solve_iteratively(solver: Iterative, chain: Chain, guess: Leaves | None) -> Outputs:
    # Only the iterations round their messages. The fallback and the last sweep do not.
    ring = dataclasses.replace(chain.ring, wire=solver.border if chain.ring.size > 1 else None)
    iteration = Iteration(solver, chain.replace(ring=ring))
    iterate = solver.start(iteration.prepared, flipped(guess, ring.backward))
    if solver.rejoins and chain.splits:
        return _by_rejoining(iteration, chain, iterate)
    results = unimproved = None
    if solver.check == "during":
        points, unimproved, progress = iteration.check_during(iterate)
    elif iteration.has_tolerance:
        points, progress = iteration.check_after(iterate)
    else:
        points, sizes = iteration.run_all(iterate)
        if solver.on_failure == "ignore" and not solver.final_relaxation:
            # These points are kept whatever their residual, so the last sweep can measure it.
            results = last_sweep(chain, chain.incoming(points), points)
            size = residual(chain, solver._norm(), points, results.state)
        else:
            size = iteration.measure(points, iteration.chain.relax(points))
        history = jnp.moveaxis(jnp.concatenate([sizes, size[None]])[1:], 0, -1)
        progress = iteration.progress(solver.max_iterations, size, size == 0, history)

    if solver.final_relaxation:
        points = iteration.chain.relax(points)
    if solver.on_failure == "serial":
        points = _finish_serially(chain, points, progress.converged)
    results = results or last_sweep(chain, chain.incoming(points), points)
    if solver.lagged_gradient and chain.loop.is_adjoint and unimproved:
        results = results._replace(ys=_lagged(chain, results.ys, unimproved))
    results = results._replace(state=_final_state(chain, points))
    if solver.on_failure == "raise":
        results, progress = raise_unless_converged(chain, results, progress)
    return _reported(chain, results, points, progress)


def _by_rejoining(iteration: Iteration, chain: Chain, iterate: Iterate) -> Outputs:
    solver, ring = iteration.solver, chain.ring
    is_unwanted = chain.any(~jnp.asarray(solver.worth_trying(chain)))
    wanted = ring.max(is_unwanted.astype(jnp.int32)) == 0
    (points, ys, sums), progress = sweep_until_joined(iteration, iterate, wanted)
    untried = zeros_like(progress)._replace(status=jnp.full_like(progress.status, Status.REMEMBERS))
    progress = select(wanted, progress, untried)
    is_kept = wanted & ~chain.any(~progress.converged) if solver.on_failure == "serial" else wanted
    if chain.length % chain.spacing:
        # One serial sweep serves for the steps after the last interval, and as the fallback.
        reached = chain.intervals * chain.spacing, row(points, chain.intervals - 1), sums
        first, state, sums = select(is_kept, reached, (0, chain.start, zeros_like(sums)))
        results = Blocks(chain, 1).to_the_end(first.astype(jnp.int32), state, ys)
        results = results._replace(sums=plus(sums, results.sums))
    else:
        device, interval = divmod((chain.depth - 1) // chain.spacing, chain.intervals)
        results = Results(ring.only_at(device, row(points, interval)), ys, sums)
        results = unless(chain.loop, is_kept, lambda _, old: solve_serially(chain, old.ys), results)
    if solver.on_failure == "raise":
        results, progress = raise_unless_converged(chain, results, progress)
    return _reported(chain, results, points, progress)


def _reported(chain: Chain, results: Results, points: Leaves, progress: Progress) -> Outputs:
    backward = chain.ring.backward
    points = select_rows(real_points(chain), points, zeros_like(chain.start))
    return Outputs(results, Report(flipped(points, backward), chain.ring.only_at(0, progress)))


def _finish_serially(chain: Chain, points: Leaves, converged: Array) -> Leaves:
    def exact(_: Array, points: Leaves) -> Leaves:
        return for_members(~converged, chain.in_order(chain.cross), points, axis=1)

    return unless(chain.loop, converged.all(), exact, points)


def _lagged(chain: Chain, gradients: Leaves, earlier: Leaves) -> Leaves:
    """`gradients`, with those of each interval's last step taken from `earlier` points."""
    lagged = last_sweep(chain, chain.incoming(earlier), earlier).ys
    is_last = (indices(chain.length) + 1) % chain.loop.plan.spacing == 0
    return jax.vmap(select)(flipped(is_last, chain.ring.backward), lagged, gradients)


def _final_state(chain: Chain, points: Leaves) -> Leaves:
    """The last point, or the state that the steps left over after it lead to."""
    spacing = chain.loop.plan.spacing
    device, interval = divmod((chain.depth - 1) // spacing, chain.intervals)
    if chain.depth % spacing == 0:
        return chain.ring.only_at(device, row(points, interval))
    start = left_end(chain.incoming(points), points, interval)
    return chain.ring.only_at(device, chain.cross(interval, start))
