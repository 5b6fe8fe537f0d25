"""The driver's loop for a solver whose sweeps stop where they rejoin the sweep before.

Every sweep computes the outputs too, and leaves marks: its states at the start of up to 16 segments
of each interval. The next one overwrites it only until it meets a mark, so a chain that forgets its
start within a few steps costs little more than one sweep.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from lpjax.solvers._core.blocks import Blocks
from lpjax.solvers._core.chain import agreeing_axes, left_ends
from lpjax.solvers._core.interface import Iterate
from lpjax.solvers._core.residual import jumps, reach
from lpjax.solvers._core.status import Progress
from lpjax.solvers._core.stopping import Iteration, Record, for_members
from lpjax.solvers._core.trips import while_loop
from lpjax.solvers._devices.ring import largest
from lpjax.solvers._programs.body import Results
from lpjax.solvers._programs.workload import size_in_bytes
from lpjax.solvers._trees import (
    Leaves,
    indices,
    largest_divisor,
    plus,
    repeated,
    row,
    select,
    set_row,
)

_MOST_SEGMENTS = 16
_MOST_SEGMENTS_ELSEWHERE = 2  # An accelerator's host waits for the end of each.
# Each segment has its own sums. Together they may be as large as the chain's inputs, or as this.
_SPARE_BYTES = 2**20


class _Path(NamedTuple):
    marks: Leaves  # with the axes (segment, interval)
    ends: Leaves
    ys: Leaves
    sums: Leaves  # of each segment


class _Sweep(NamedTuple):
    segment: Array  # the next to run
    states: Leaves
    path: _Path
    gap: Array  # between the states and their old marks
    has_joined: Array


class _Round(NamedTuple):
    iterate: Iterate
    path: _Path
    progress: Progress
    record: Record


def sweep_until_joined(
    iteration: Iteration, iterate: Iterate, wanted: Array
) -> tuple[Results, Progress]:
    """The outputs, with the end of every interval as their state. Nothing runs unless `wanted`."""
    chain = iteration.chain
    blocks = Blocks(chain, chain.intervals)
    ys, sums = blocks.blank()
    affordable = max(size_in_bytes(chain.xs), _SPARE_BYTES) // max(size_in_bytes(sums), 1)
    most = _MOST_SEGMENTS if chain.loop.plan.for_cpu else _MOST_SEGMENTS_ELSEWHERE
    segments = largest_divisor(chain.spacing, min(max(affordable, 1), most))

    def unfinished(last: _Round) -> Array:
        busy = iteration.goes_on(last.progress, last.record) | (last.progress.iterations < 0)
        return wanted & chain.any(busy)

    def next_round(last: _Round) -> _Round:
        is_first = chain.any(last.progress.iterations < 0)
        iterate = select(is_first, last.iterate, iteration.improve(last.iterate, last.path.ends))
        starts = left_ends(chain.incoming(iterate.points), iterate.points)
        path, left_over = _sweep(iteration, blocks, last.path, starts, is_first)
        progress, record = iteration.judge(last.progress, last.record, iterate.points, path.ends)
        # A join was judged when it was made, so it only adds to the residual that is reported.
        progress = iteration.with_residual(progress, jnp.hypot(progress.residual, left_over))
        # The sweeps that other members need go on to improve those that have finished.
        new, old = (progress, record), (last.progress, last.record)
        return _Round(iterate, path, *for_members(~last.progress.converged, new, old))

    path = _Path(repeated(iterate.points, segments), iterate.points, ys, repeated(sums, segments))
    # The first sweep is round 0 of the same loop, so that it is compiled only once.
    unknown = jnp.zeros_like(iteration.measure(iterate.points, iterate.points))
    progress = iteration.progress(-1, unknown, False)
    start = _Round(iterate, path, progress, iteration.no_record(progress))
    _, path, progress, _ = while_loop(chain.loop, "iterations", unfinished, next_round, start)
    sums = functools.reduce(plus, (row(path.sums, segment) for segment in range(segments)))
    return Results(path.ends, path.ys, sums), progress


def _sweep(
    iteration: Iteration, blocks: Blocks, path: _Path, starts: Leaves, is_first: Array
) -> tuple[_Path, Array]:
    """Also returns the gap that is left where it joins the old path, or 0 if it does not."""
    chain, segments = iteration.chain, len(path.marks[0])
    firsts, span = indices(chain.intervals) * chain.spacing, chain.spacing // segments
    # Marks in the padding of the last real interval count, since they hold the final state.
    measure = functools.partial(
        jumps, chain, iteration.solver._norm(), chain.is_real(firsts), reach(chain, path.ends)
    )
    # On a ring, each device stops its own sweep, and so may use only its share of the tolerance.
    share = chain.ring.size**0.5

    def is_apart(sweep: _Sweep) -> Array:
        return (sweep.segment < segments) & chain.any(~sweep.has_joined)

    def next_segment(sweep: _Sweep) -> _Sweep:
        segment, before, (marks, ends, ys, sums), previous, _ = sweep
        states, ys, terms = blocks.across(firsts + segment * span, span, before, ys)
        gap = share * measure(before, row(marks, jnp.minimum(segment + 1, segments - 1)), states)
        path = _Path(set_row(marks, segment, before), ends, ys, set_row(sums, segment, terms))
        has_joined = ~is_first & iteration.is_met(gap, gap, gap >= previous / 2)
        return _Sweep(segment + 1, states, path, gap, has_joined)

    gap = measure(starts, row(path.marks, 0), starts)
    start = _Sweep(jnp.int32(0), starts, path, jnp.full_like(gap, jnp.inf), ~is_first & (gap == 0))
    segment, states, path, gap, _ = while_loop(
        chain.loop, "segments", is_apart, next_segment, start
    )
    is_whole = segment == segments
    left_over = jnp.where(is_whole | (segment == 0), 0, gap / share)
    left_over = largest(jnp.sqrt(chain.ring.sum(left_over**2)), agreeing_axes(chain.loop))
    return path._replace(ends=select(is_whole, states, path.ends)), left_over
