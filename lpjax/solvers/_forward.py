"""The forward pass as a chain."""

import dataclasses
from typing import NamedTuple

from jax import Array

from lpjax.solvers._chain import Chain, left_ends, repeat
from lpjax.solvers._state import Index, Leaves, PyTree, row, select, set_row, stacked_zeros
from lpjax.solvers._step import Operands


class Trail(NamedTuple):
    """What the forward pass leaves behind, in the network's order."""

    states: Leaves  # the input of every layer, or of every `stride`-th one
    tapes: Leaves | None = None


@dataclasses.dataclass(frozen=True)
class Forward(Chain):
    """The layers from input to output. With `taped`, it records each for the backward pass."""

    taped: bool = False

    def step(self, i: Index, state: Leaves) -> Leaves:
        return select(self.is_real(i), self.rough_step(i, state), state)

    def layer_data(self) -> Leaves:
        return self.weights

    def step_with(self, data: Leaves, state: Leaves) -> Leaves:
        return self.layer.advance(Operands(self.shared, data, state), span=1)

    def leap(self, weights: Leaves, layer: Index, span: int, state: Leaves) -> Leaves:
        return self.layer.advance(Operands(self.shared, weights, state), span=span)

    def finish(self, incoming: Leaves, points: Leaves | None) -> tuple[Leaves, Trail]:
        stride = self.schedule.stride
        # The adjoint counts its intervals from the output, so it needs the states at this offset.
        offset = self.depth % stride

        def keep_state(j: Index, state: Leaves, _: None) -> tuple[Leaves, None, PyTree]:
            kept = repeat(self.step, j * stride, offset, state)
            return repeat(self.step, j * stride + offset, stride - offset, kept), None, Trail(kept)

        def keep_tape(i: Index, state: Leaves, _: None) -> tuple[Leaves, None, PyTree]:
            after, tape = self.layer.record(Operands(self.shared, row(self.weights, i), state))
            return select(self.is_real(i), after, state), None, Trail(state, tape)

        if points is not None and offset == 0 and stride * len(points[0]) == self.length:
            # The C-points are the states to keep, and the sweep is left to those who read `ends`.
            ends = self.each_interval(lambda i, state: self.cross(i, stride, state), points)
            return ends, Trail(left_ends(incoming, points))
        ends, _, trail = self.walk(
            keep_tape if self.taped else keep_state, stride, incoming, points
        )
        return ends, trail

    def microbatch(self, m: Index) -> "Forward":
        return dataclasses.replace(self, start=row(self.start, m), microbatches=1)

    def no_results(self, shapes: Trail) -> Trail:
        return stacked_zeros(shapes, self.microbatches)

    def collect(self, results: Trail, m: Index, part: Trail, wanted: Array) -> Trail:
        return set_row(results, m, select(wanted, part, row(results, m)))
