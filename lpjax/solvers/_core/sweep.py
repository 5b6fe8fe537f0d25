"""The last sweep of a pass, which computes its outputs. The serial solve is this sweep alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from lpjax.solvers._core.blocks import Blocks
from lpjax.solvers._core.chain import Chain, left_end, left_ends
from lpjax.solvers._programs.body import Results, flat
from lpjax.solvers._programs.summing import Summation
from lpjax.solvers._programs.workload import size_in_bytes, traffic
from lpjax.solvers._trees import (
    Index,
    Leaves,
    PyTree,
    flipped,
    indices,
    merge_leading,
    row,
    select,
    select_rows,
    set_row,
    zeros_like,
    zeros_of,
)

Run = Callable[[Leaves, Index, Leaves, Leaves], Results]

# On a CPU, XLA makes one kernel of a loop whose trips touch at most 1,024 bytes. Such a loop gains
# from unrolling, but is 30 times slower if that takes it past the limit, so this keeps a margin.
_ONE_KERNEL_BYTES = 900
FEWEST_STEPS_TO_UNROLL = 256


def solve_serially(chain: Chain, ys: Leaves | None = None) -> Results:
    """It may be given `ys` to overwrite."""

    def sweep(state: Leaves) -> Results:
        if not chain.splits:
            return last_sweep(chain, state)
        blocks = Blocks(chain, 1)
        return blocks.to_the_end(0, state, ys or blocks.blank()[0])

    results = sweep(chain.relay(lambda state: sweep(state).state))
    return results._replace(state=chain.ring.only_at(chain.last_device, results.state))


def last_sweep(chain: Chain, incoming: Leaves, points: Leaves | None = None) -> Results:
    """Sweep this device's block from `incoming`. Outputs are in the order of the rows.

    With `points`, each interval starts from the point before it, and the state that is returned
    is a stack of their ends.
    """
    loop, backward = chain.loop, chain.ring.backward
    types = loop.body.output_types
    if points and chain.splits and chain.vectorize and loop.plan.spacing > 1:
        blocks, firsts = Blocks(chain, chain.intervals), indices(chain.intervals) * chain.spacing
        return blocks.across(firsts, chain.spacing, left_ends(incoming, points), blocks.blank()[0])
    if points and chain.vectorize and loop.saves:
        plain = chain.replace(loop=loop.replace(saves=()), slots=None)
        results = last_sweep(plain, incoming, points)
        return results._replace(sums=_saved_side_by_side(chain, incoming, points))
    if loop.is_adjoint and chain.vectorize and not loop.plan.in_one_block:
        # The loop holds only what is sequential, and the gradients are formed at once afterwards.
        def note_state(_: Leaves, i: Index, state: Leaves, __: Leaves) -> Results:
            return Results(chain.step(i, state), state, [])

        end, states, _ = _walk(chain, note_state, [], [], incoming, points)
        real = chain.is_real(flipped(indices(chain.length), backward))
        outputs = Summation(loop.body)
        ys, sums = outputs(chain.shared, [*states, *chain.xs], real, chain.length)
        return Results(end, select_rows(real, ys, zeros_of(types.ys)), sums)
    has_outputs = types.ys or loop.saves
    if points and loop.keeps_states and not has_outputs and chain.depth % loop.stride == 0:
        # The points are the states to keep, and the sweep is left to those who read its ends.
        return Results(chain.relax(points), flipped(left_ends(incoming, points), backward), [])
    results = _walk(
        chain, chain.run_onto, chain.runs(), loop.blank_sums(incoming), incoming, points
    )
    return results._replace(ys=merge_leading(results.ys)) if chain.run_length > 1 else results


def _saved_side_by_side(chain: Chain, incoming: Leaves, points: Leaves) -> Leaves:
    """Under `vmap`, each interval would have a stack of its own. Here all write to one."""
    firsts = indices(chain.intervals) * chain.spacing

    def advance(k: Index, carry: PyTree) -> PyTree:
        steps, (states, saved) = firsts + jnp.int32(k), carry
        return jax.vmap(chain.step)(steps, states), chain.save_lanes(saved, steps, states)

    reach = 1 + max(step % chain.spacing for step in chain.loop.saves)
    start = left_ends(incoming, points), chain.loop.blank_sums(incoming)
    return lax.fori_loop(0, reach, advance, start)[1]


def _unroll(chain: Chain) -> int | bool:
    loop = chain.loop
    is_plain = not chain.guarded and chain.run_length == 1
    if loop.unroll != 1 or loop.unroll is True or not is_plain:
        return loop.unroll
    if not loop.plan.for_cpu:
        return chain.unroll
    if chain.length < FEWEST_STEPS_TO_UNROLL:
        return 1
    body = loop.body.written_out
    touched = traffic(body.jaxpr, [*body.inputs.state, *body.inputs.xs])
    touched += size_in_bytes(
        [*flat(body.input_types), *flat(body.output_types), *body.output_types.sums]
    )
    return next((n for n in (4, 2) if n * touched * loop.copies <= _ONE_KERNEL_BYTES), 1)


def _walk(
    chain: Chain, run: Run, xs: Leaves, sums: Leaves, incoming: Leaves, points: Leaves | None
) -> Results:
    backward, count = chain.ring.backward, chain.length // chain.run_length
    order, per_interval = flipped(indices(count), backward), count // chain.intervals

    def advance(carry: PyTree, step: PyTree) -> tuple[PyTree, Leaves]:
        state, ys, sums = run(carry[1], step[0], carry[0], step[1])
        return (state, sums), ys

    if points is None:
        (end, sums), ys = lax.scan(
            advance, (incoming, sums), (order, xs), reverse=backward, unroll=_unroll(chain)
        )
        return Results(end, ys, sums)

    if chain.vectorize and not sums:

        def advance_at(carry: PyTree, j: Index) -> tuple[PyTree, Leaves]:
            return advance(carry, (j, row(xs, count - 1 - j if backward else j)))

        def interval(i: Index, state: Leaves) -> PyTree:
            steps = i * per_interval + flipped(indices(per_interval), backward)
            return lax.scan(advance_at, (state, []), steps, reverse=backward, unroll=chain.unroll)

        lefts = flipped((indices(chain.intervals), left_ends(incoming, points)), backward)
        (ends, _), ys = jax.vmap(interval)(*lefts)
        return Results(flipped(ends, backward), merge_leading(ys), [])

    # One flat loop, because nested scans would copy every output twice.
    def restarting(carry: PyTree, step: PyTree) -> tuple[PyTree, Leaves]:
        (state, sums), ends = carry
        i, restart = step[0] // per_interval, per_interval == 1 or step[0] % per_interval == 0
        state = select(restart, left_end(incoming, points, i), state)
        (state, sums), ys = advance((state, sums), step)
        return ((state, sums), set_row(ends, i, state)), ys

    start = (incoming, sums), zeros_like(points)
    ((_, sums), ends), ys = lax.scan(restarting, start, (order, xs), reverse=backward)
    return Results(ends, ys, sums)
