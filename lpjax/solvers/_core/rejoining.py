"""The driver's loop for a solver whose sweeps stop where they rejoin the sweep before.

Every sweep computes the outputs too, and leaves marks: its states at up to 16 places in each
interval. The next one overwrites it only until it meets a mark, so a chain that forgets its start
within a few steps costs little more than one sweep.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._core.blocks import Blocks
from lpjax.solvers._core.chain import agreeing_axes, left_ends
from lpjax.solvers._core.interface import Iterate
from lpjax.solvers._core.residual import jumps
from lpjax.solvers._core.status import Progress
from lpjax.solvers._core.stopping import Iteration, Record, for_members
from lpjax.solvers._devices.ring import largest
from lpjax.solvers._programs.body import Results
from lpjax.solvers._trees import (
    Leaves,
    add,
    indices,
    largest_divisor,
    repeated,
    row,
    select,
    set_row,
)

SEGMENTS = 16


class _Path(NamedTuple):
    marks: Leaves  # with the axes (segment, interval): the state before each segment
    ends: Leaves
    ys: Leaves
    sums: Leaves  # of each segment


class _Carry(NamedTuple):
    iterate: Iterate
    path: _Path
    progress: Progress
    record: Record


def sweep_until_joined(
    iteration: Iteration, iterate: Iterate, wanted: Array | bool
) -> tuple[Results, Progress]:
    """The outputs, with the end of every interval as their state. Nothing runs unless `wanted`."""
    chain, solver = iteration.chain, iteration.solver
    segments = largest_divisor(chain.loop.plan.spacing, SEGMENTS)
    blocks, norm = Blocks(chain, chain.intervals, segments), solver._norm()
    # Marks in the padding of the last real interval count, since they hold the final state.
    real = chain.is_real(indices(chain.intervals) * chain.loop.plan.spacing)
    # On a ring, each device stops its own sweep, and so may use only its share of the tolerance.
    share = chain.ring.size**0.5

    def distance(marks: Leaves, segment: Array, states: Leaves, earlier: Leaves) -> Array:
        return jumps(chain, norm, real, earlier, row(marks, segment), states)

    def sweep(path: _Path, states: Leaves, is_first: Array) -> tuple[_Path, Array]:
        """Also returns the jump that is left where it joins the old path, or 0 if it does not."""

        def apart(carry: tuple[Array, Leaves, _Path, Array, Array]) -> Array:
            return (carry[0] < segments) & chain.any(~carry[4])

        def advance(carry: tuple[Array, Leaves, _Path, Array, Array]) -> tuple:
            segment, before, (marks, ends, ys, sums), previous, _ = carry
            states, ys, terms = blocks.sweep(segment, before, ys)
            path = _Path(set_row(marks, segment, before), ends, ys, set_row(sums, segment, terms))
            size = share * distance(marks, jnp.minimum(segment + 1, segments - 1), states, before)
            met = ~is_first & iteration.is_met(size, size, size >= previous / 2)
            return segment + 1, states, path, size, met

        size = distance(path.marks, jnp.int32(0), states, states)
        start = jnp.int32(0), states, path, jnp.full_like(size, jnp.inf), ~is_first & (size == 0)
        segment, states, path, size, _ = lax.while_loop(apart, advance, start)
        is_whole = segment == segments
        left_over = jnp.where(is_whole | (segment == 0), 0, size / share)
        return path._replace(ends=select(is_whole, states, path.ends)), left_over

    def unfinished(carry: _Carry) -> Array:
        busy = iteration.goes_on(carry.progress, carry.record)
        return wanted & (busy | (carry.progress.iterations < 0))

    def advance(carry: _Carry) -> _Carry:
        iterate, done = carry.iterate, carry.progress.iterations
        is_first = chain.any(done < 0)
        iterate = select(is_first, iterate, iteration.improve(iterate, carry.path.ends))
        starts = left_ends(chain.incoming(iterate.points), iterate.points)
        path, left_over = sweep(carry.path, starts, is_first)
        left_over = largest(jnp.sqrt(chain.ring.sum(left_over**2)), agreeing_axes(chain.loop))
        seams = iteration.measure(iterate.points, path.ends)
        progress, record = iteration.judge(carry.progress, carry.record, seams, seams)
        # A join was judged when it was made, so it only adds to the residual that is reported.
        progress = iteration.with_residual(progress, jnp.hypot(seams, left_over))
        record = select(is_first, carry.record, record)
        # The sweeps that other members need go on to improve those that have finished.
        old = carry.progress, carry.record
        return _Carry(
            iterate, path, *for_members(~carry.progress.converged, (progress, record), old)
        )

    ys, sums = blocks.blank()
    path = _Path(repeated(iterate.points, segments), iterate.points, ys, repeated(sums, segments))
    unknown = jnp.zeros_like(iteration.measure(iterate.points, iterate.points))
    progress = iteration.progress(-1, unknown, False)
    carry = _Carry(iterate, path, progress, iteration.no_record(progress))
    _, path, progress, _ = lax.while_loop(
        lambda carry: chain.any(unfinished(carry)), advance, carry
    )
    sums = functools.reduce(add, (row(path.sums, segment) for segment in range(segments)))
    return Results(path.ends, path.ys, sums), progress
