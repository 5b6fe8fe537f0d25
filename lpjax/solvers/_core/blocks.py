"""The sweep of a split body, a block of steps at a time.

Only the core of the body runs step by step. What comes before and after it is done for a whole
block at once, and a block is small enough to stay in cache.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.trips import while_loop
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Results
from lpjax.solvers._programs.stages import Stages
from lpjax.solvers._programs.summing import Summation
from lpjax.solvers._trees import (
    Index,
    Leaves,
    PyTree,
    add,
    cut,
    indices,
    largest_divisor,
    merge_leading,
    repeated,
    row,
    select,
    split_leading,
    zeros_of,
)
from lpjax.solvers._tuning.lanes import tuned_for_lanes

# The most bytes and the most rows of a block. See `Stages.row_bytes`.
_BLOCK_ON_CPU, _BLOCK_ELSEWHERE = (2**25, 1024), (2**30, 2**16)
_FEWEST_ROWS = 16
# With this many blocks, one needs less memory than the tape that the scan would store.
_FEWEST_BLOCKS = 16


class Blocks:
    """Sweeps `lanes` stretches of a chain side by side. States have the lanes on axis 0."""

    def __init__(self, chain: Chain, lanes: int) -> None:
        body = tuned_for_lanes(chain.loop.body) if lanes > 1 else chain.loop.body
        if chain.loop.saves:
            ys = [*body.outputs.ys, *body.inputs.state]
            body = body.section(body.inputs, body.outputs._replace(ys=ys))
        self.chain, self.lanes, self.stages = chain, lanes, Stages.of(body)
        once, _, _, after = self.stages
        self._shared = jaxprs.evaluate(once, *chain.shared[: len(once.invars)])
        self._after = Summation(after)
        most_bytes, most_rows = _BLOCK_ON_CPU if chain.loop.plan.for_cpu else _BLOCK_ELSEWHERE
        rows = min(most_bytes // (self.stages.row_bytes * chain.loop.copies), most_rows)
        rows = min(rows, max(chain.length // _FEWEST_BLOCKS, _FEWEST_ROWS), chain.length)
        self._most_steps = max(rows // lanes, 1)

    def blank(self) -> tuple[Leaves, Leaves]:
        """The `ys` and the sums before any step."""
        loop = self.chain.loop
        ys = zeros_of(loop.body.output_types.ys)
        return repeated(ys, loop.length), loop.blank_sums(self.chain.start)

    def across(self, firsts: Array, span: int, states: Leaves, ys: Leaves) -> Results:
        """Take `span` steps from each of `firsts`. Returns their sums, and all the `ys`."""
        steps = largest_divisor(span, self._most_steps)
        return self._sweep(firsts, steps, span // steps, states, ys, overruns=False)

    def to_the_end(self, first: Index, state: Leaves, ys: Leaves) -> Results:
        """The same for one lane, whose state has no axis for it."""
        steps, length = self._most_steps, self.chain.length
        firsts, states = jnp.full(1, first, jnp.int32), repeated(state, 1)
        if isinstance(first, int) and 2 * largest_divisor(length - first, steps) > steps:
            results = self.across(firsts, length - first, states, ys)
        else:
            # The last block runs in full, so it must be short beside what is left of a chunk.
            steps = min(steps, max(self.chain.spacing // 4, 1))
            results = self._sweep(firsts, steps, -((first - length) // steps), states, ys, True)
        return results._replace(state=row(results.state, 0))

    def _sweep(
        self, firsts: Array, steps: int, count: Index, states: Leaves, ys: Leaves, overruns: bool
    ) -> Results:
        chain = self.chain

        def advance(block: Index, carry: Results) -> Results:
            order = jnp.ravel(firsts[None] + jnp.int32(block) * steps + indices(steps)[:, None])
            real = (
                (order < chain.length) & chain.is_real(order) if overruns else chain.is_real(order)
            )
            rows = chain.first_row(jnp.minimum(order, chain.length - 1))
            xs = [x.at[rows].get(mode="promise_in_bounds") for x in chain.xs]
            states, new, sums = self._block(steps, real, carry.state, xs)
            new, visited = cut(new, len(carry.ys))
            sums = (
                chain.save_lanes(carry.sums, order, visited) if visited else add(carry.sums, sums)
            )
            rows = select(real, rows, chain.length + order)
            ys = [
                old.at[rows].set(y, mode="drop", unique_indices=True, wrap_negative_indices=False)
                for old, y in zip(carry.ys, new, strict=True)
            ]
            return Results(states, ys, sums)

        start = Results(states, ys, self.blank()[1])
        if isinstance(count, int):
            return lax.fori_loop(0, count, advance, start)
        unfinished, step = lambda x: x[0] < count, lambda x: (x[0] + 1, advance(*x))
        return while_loop(chain.loop, "blocks", unfinished, step, (jnp.zeros_like(count), start))[1]

    def _block(self, steps: int, real: Array | bool, states: Leaves, xs: Leaves) -> Results:
        """Its `xs` and `ys` have a row for each lane of each step."""
        (_, before, core, _), shared, count = self.stages, self._shared, steps * self.lanes
        xs = xs[: len(before.inputs.xs)]
        early = jax.vmap(lambda xs: before(shared, [], xs).ys, axis_size=count)(xs)

        def step(state: Leaves, inputs: PyTree) -> tuple[Leaves, Leaves]:
            given, is_real = inputs
            after, kept, _ = core(shared, state, given)
            return select(True if is_real is None else is_real, after, state), kept

        given = early[: len(core.inputs.xs)], None if real is True else real
        in_order, asked = functools.partial(lax.scan, length=steps), self.chain.loop.unroll
        if self.lanes == 1:
            unroll = self.chain.unroll if asked == 1 and asked is not True else asked
            state, kept = in_order(step, row(states, 0), given, unroll=unroll)
            states = repeated(state, 1)
        else:
            given = split_leading(given, steps)
            states, kept = in_order(jax.vmap(step), states, given, unroll=self.chain.unroll)
            kept = merge_leading(kept)
        return Results(states, *self._after(shared, [*xs, *early, *kept], real, count))
