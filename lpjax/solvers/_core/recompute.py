"""Chains that save memory: the forward pass keeps few states, and the adjoint recomputes others."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.loop import Loop
from lpjax.solvers._programs.body import Operands, Results
from lpjax.solvers._trees import (
    Index,
    Leaves,
    PyTree,
    add,
    cut,
    flipped,
    indices,
    merge_leading,
    row,
    split_leading,
    zeros_of,
)

# Up to this many steps are recomputed in straight-line code, which needs no buffers.
LONGEST_UNROLLED_RUN = 8


class KeepingChain(Chain):
    """Follows the `ys` of each run of steps with one state."""

    def __init__(self, loop: Loop, operands: Operands, guarded: bool) -> None:
        super().__init__(loop, operands, guarded)
        self.run_length = loop.stride

    def runs(self) -> Leaves:
        # Differentiating a step that indexes all the inputs would take quadratic time.
        return split_leading(self.xs, self.length // self.run_length) if self.guarded else []

    def run_onto(self, sums: Leaves, j: Index, state: Leaves, xs: Leaves) -> Results:
        # The adjoint counts its runs from the other end, so it needs the states at this offset.
        stride, offset, backward = self.run_length, self.depth % self.run_length, self.ring.backward

        def visit(carry: PyTree, k: Index) -> tuple[PyTree, Leaves]:
            (u, saved), i = carry, j * stride + k
            inputs = row(xs, stride - 1 - k if backward else k) if xs else self.inputs(i)
            after, ys, _ = self.visit(i, u, inputs)
            return (after, self.save(saved, i, u)), ys

        if offset == 0:
            kept, ((state, sums), ys) = state, lax.scan(visit, (state, sums), indices(stride))
        else:
            (kept, sums), early = lax.scan(visit, (state, sums), indices(offset))
            (state, sums), late = lax.scan(visit, (kept, sums), offset + indices(stride - offset))
            ys = [jnp.concatenate(parts) for parts in zip(early, late, strict=True)]
        return Results(state, [*flipped(ys, backward), *(x[None] for x in kept)], sums)


class ReplayingChain(Chain):
    """An adjoint that replays each run of forward steps just before it reverses them.

    In its `xs` the kept states follow the weights, where its body expects a tape.
    """

    def __init__(self, loop: Loop, operands: Operands, guarded: bool) -> None:
        super().__init__(loop, operands, guarded)
        assert loop.replay is not None
        self.run_length = loop.stride
        self._replay, self._tape = loop.replay.bind(self.shared), loop.replay.output_types.ys
        self._counts = loop.weights, len(loop.replay.inputs.state)
        self._unrolls = self.run_length <= LONGEST_UNROLLED_RUN
        self._rough_step = self.long_step(None) if loop.long_steps else None

    def cross(self, interval: Index, state: Leaves) -> Leaves:
        count, runs = self.spacing // self.run_length, self.runs()

        def advance(j: Index, u: Leaves) -> Leaves:
            xs = row(runs, self.first_row(j, self.run_length) // self.run_length)
            return self.run(j, u, xs).state

        return self.repeat(advance, interval * count, count, state)

    def runs(self) -> Leaves:
        weights, kept, cotangents = cut(self.xs, *self._counts)
        # Indexing saves a copy of a run's weights, but its derivative would take quadratic time.
        given = weights + cotangents if self.guarded else []
        return kept + split_leading(given, self.length // self.run_length)

    def run(self, j: Index, state: Leaves, xs: Leaves) -> Results:
        kept, given = cut(xs, self._counts[1])

        def reverse(carry: PyTree, step: PyTree) -> tuple[PyTree, Leaves]:
            i, given, tape = step
            own, pulled = self._read(i, given)
            state, ys, sums = self.visit(i, carry[0], own + tape + pulled)
            return (state, add(carry[1], sums)), ys

        steps, tape = self._replayed(j, kept, given)
        start = state, zeros_of(self.loop.body.output_types.sums)
        (state, sums), ys = lax.scan(
            reverse, start, (steps, given, tape), reverse=self.ring.backward, unroll=self._unrolls
        )
        return Results(state, ys, sums)

    def with_tapes(self) -> Leaves:
        """The `xs` that the body expects, with all runs replayed at once."""
        weights, kept, cotangents = cut(self.xs, *self._counts)
        runs = flipped(indices(self.length // self.run_length), self.ring.backward)
        tapes = jax.vmap(lambda j, state: self._replayed(j, state, [])[1])(runs, kept)
        return weights + merge_leading(tapes) + cotangents

    def _replayed(self, j: Index, kept: Leaves, given: Leaves) -> tuple[Array, Leaves]:
        """The steps of run `j`, and their tapes."""

        def replay(u: Leaves, step: PyTree) -> tuple[Leaves, Leaves]:
            own, nothing = self._read(*step)[0], (u, zeros_of(self._tape))
            return self.only_if(self.is_real(step[0]), lambda: self._replay(u, own)[:2], nothing)

        backward = self.ring.backward
        steps = j * self.run_length + flipped(indices(self.run_length), backward)
        _, tape = lax.scan(replay, kept, (steps, given), reverse=not backward, unroll=self._unrolls)
        return steps, tape

    def _read(self, i: Index, given: Leaves) -> list[Leaves]:
        weights, _, cotangents = cut(self.xs, *self._counts)
        return cut(given or row(weights + cotangents, self.first_row(i)), len(weights))

    def inputs(self, i: Index) -> Leaves:
        weights, kept, _ = cut(self.xs, *self._counts)
        return row(weights, self.first_row(i)) + row(kept, self.first_row(i) // self.run_length)

    def all_inputs(self) -> Leaves:
        weights, kept, _ = cut(self.xs, *self._counts)
        return weights + [x.repeat(self.run_length, 0) for x in kept]

    def step_with(self, xs: Leaves, state: Leaves) -> Leaves:
        assert self._rough_step is not None
        return self._rough_step(1, xs, state)


def chain_of(loop: Loop, operands: Operands, guarded: bool = False) -> Chain:
    kind = ReplayingChain if loop.replay else KeepingChain if loop.keeps_states else Chain
    return kind(loop, operands, guarded)
