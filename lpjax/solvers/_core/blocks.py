"""The sweep of a split body, a block of steps at a time.

Only the core of the body runs step by step. What comes before and after it is done for a whole
block at once, and a block is small enough to stay in cache.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from lpjax.solvers._core.chain import Chain
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Results
from lpjax.solvers._programs.stages import Stages
from lpjax.solvers._programs.summing import Summation
from lpjax.solvers._programs.workload import traffic
from lpjax.solvers._trees import (
    Index,
    Leaves,
    PyTree,
    add,
    flipped,
    indices,
    largest_divisor,
    merge_leading,
    repeated,
    row,
    select,
    select_rows,
    set_row,
    split_leading,
    zeros_of,
)
from lpjax.solvers._tuning.lanes import tuned_for_lanes

# Of all the values that a block makes. Most are fused away, and never reach memory.
_BLOCK_BYTES = 2**25
_MOST_ROWS = 1024
# With this many blocks, one needs less memory than the tape that the scan would store.
_FEWEST_BLOCKS = 16


class Blocks:
    """Sweeps a chain in `lanes` equal parts side by side, each cut into `segments`.

    States have the lanes on axis 0, in the order of the pass.
    """

    def __init__(self, chain: Chain, lanes: int, segments: int = 1) -> None:
        body = tuned_for_lanes(chain.loop.body) if lanes > 1 else chain.loop.body
        self.chain, self.lanes, self.stages = chain, lanes, Stages.of(body)
        once, before, _, after = self.stages
        self._shared = jaxprs.evaluate(once, *chain.shared[: len(once.invars)])
        self._after = Summation(after)
        row_bytes = traffic(before.jaxpr, before.inputs.xs) + traffic(
            self._after.each, after.inputs.xs
        )
        rows = min(_BLOCK_BYTES // (max(row_bytes, 1) * chain.loop.copies), _MOST_ROWS)
        rows = min(rows, max(chain.length // _FEWEST_BLOCKS, _FEWEST_BLOCKS))
        self.segment_length = chain.length // lanes // segments
        self._steps = largest_divisor(self.segment_length, rows // lanes)
        self._count = chain.length // lanes // self._steps
        self._xs = self._in_blocks(chain.xs[: len(before.inputs.xs)])

    def blank(self) -> tuple[Leaves, Leaves]:
        """The `ys` and the sums before any step."""
        _, ys, sums = zeros_of(self.chain.loop.body.output_types)
        return repeated(ys, self.chain.length), sums

    def sweep(self, segment: Index, states: Leaves, ys: Leaves) -> Results:
        """One segment of every lane. Returns its sums, and `ys` with its rows written."""
        per_segment, backward = self.segment_length // self._steps, self.chain.ring.backward

        def advance(j: Index, carry: Results) -> Results:
            block = jnp.int32(segment * per_segment + j)
            place = self._count - 1 - block if backward else block
            states, new, sums = self._block(block, carry.state, row(self._xs, place, 1))
            return Results(states, set_row(carry.ys, place, new, 1), add(carry.sums, sums))

        start = Results(flipped(states, backward), self._in_blocks(ys), self.blank()[1])
        states, ys, sums = lax.fori_loop(0, per_segment, advance, start)
        return Results(flipped(states, backward), merge_leading(merge_leading(ys)), sums)

    def _in_blocks(self, leaves: Leaves) -> Leaves:
        return [x.reshape(self.lanes, self._count, self._steps, *x.shape[1:]) for x in leaves]

    def _block(self, block: Index, states: Leaves, xs: Leaves) -> Results:
        """Its `xs` and `ys` have the axes (lane, step), both in the order of the rows."""
        chain, shared, steps, lanes = self.chain, self._shared, self._steps, self.lanes
        _, before, core, _ = self.stages
        backward, count = chain.ring.backward, steps * lanes
        firsts = (flipped(indices(lanes), backward) * self._count + block) * steps
        real = chain.is_real(flipped(indices(steps), backward)[:, None] + firsts)
        xs = merge_leading(_swapped(xs))
        early = jax.vmap(lambda xs: before(shared, [], xs).ys, axis_size=count)(xs)

        def step(state: Leaves, inputs: PyTree) -> tuple[Leaves, Leaves]:
            given, is_real = inputs
            after, kept, _ = core(shared, state, given)
            return select(True if is_real is None else is_real, after, state), kept

        given = split_leading(early[: len(core.inputs.xs)], steps), None if real is True else real
        in_order = functools.partial(lax.scan, length=steps, reverse=backward)
        if lanes == 1:
            state, kept = in_order(step, row(states, 0), row(given, 0, 1), unroll=chain.loop.unroll)
            states = repeated(state, 1)
        else:
            states, kept = in_order(jax.vmap(step), states, given)
            kept = merge_leading(kept)
        counted = real if real is True else jnp.ravel(real)
        ys, sums = self._after(shared, [*xs, *early, *kept], counted, count)
        ys = select_rows(counted, ys, zeros_of(chain.loop.body.output_types.ys)) if ys else []
        return Results(states, _swapped(split_leading(ys, steps)), sums)


def sweep_in_blocks(chain: Chain, incoming: Leaves, ys: Leaves | None = None) -> Results:
    """The exact sweep of this device's steps. It may be given `ys` to overwrite."""
    blocks = Blocks(chain, 1)
    results = blocks.sweep(0, repeated(incoming, 1), ys or blocks.blank()[0])
    return results._replace(state=row(results.state, 0))


def _swapped(leaves: Leaves) -> Leaves:
    return [jnp.swapaxes(x, 0, 1) for x in leaves]
