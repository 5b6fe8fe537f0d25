"""The adjoint pass as a chain: the layers in reverse, with the state's VJP as the step.

Its three forms differ in where a layer's linearisation comes from, and in how they form the
gradients of the weights. Padding is always the first layer at `u0` with a zero cotangent, so it
adds exactly nothing to any gradient.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax._varying import varying_axes
from lpjax.solvers._chain import Chain, Schedule, indices, repeat
from lpjax.solvers._forward import Forward, Trail
from lpjax.solvers._state import (
    Index,
    Leaves,
    PyTree,
    add,
    merge_leading,
    pick,
    row,
    select,
    select_rows,
    zeros_like,
)
from lpjax.solvers._step import Operands

# Up to this many layers are recomputed in straight-line code, which needs no buffers.
LONGEST_UNROLLED_RUN = 8


class Gradients(NamedTuple):
    shared: Leaves
    weights: Leaves


@dataclasses.dataclass(frozen=True)
class Adjoint(Chain):
    """Reads each layer's linearisation from a tape, and forms its gradients on the way."""

    trail: Trail
    sources: Leaves | None  # cotangents of the saved states

    def step(self, i: Index, state: Leaves) -> Leaves:
        return self._back(i, self._recorded(i), state)[0]

    def layer_data(self) -> PyTree:
        return self.weights, *self.trail

    def step_with(self, data: PyTree, state: Leaves) -> Leaves:
        weights, at, tape = data
        return self.layer.pull(Operands(self.shared, weights, at), tape, state).state

    def leap(self, weights: Leaves, layer: Index, span: int, state: Leaves) -> Leaves:
        at = Operands(self.shared, weights, row(self.trail.states, layer // self.schedule.stride))
        return self.layer.pull_afresh(at, state, span=span)

    def finish(self, incoming: Leaves, points: Leaves | None) -> tuple[Leaves, Gradients]:
        def visit(i: Index, state: Leaves, total: Leaves) -> tuple[Leaves, Leaves, Leaves]:
            state, gradients = self._back(i, self._recorded(i), state)
            return state, add(total, gradients.shared), gradients.weights

        ends, shared, weights = self.walk(visit, 1, incoming, points, self._no_gradient())
        return ends, Gradients(shared, weights)

    def microbatch(self, m: Index) -> "Adjoint":
        start, trail, sources = row((self.start, self.trail, self.sources), m)
        return dataclasses.replace(self, start=start, trail=trail, sources=sources, microbatches=1)

    def no_results(self, shapes: Gradients) -> Gradients:
        return Gradients(
            self._no_gradient(), zeros_like(pick(self.weights, self.layer.wanted.weights))
        )

    def collect(self, results: Gradients, m: Index, part: Gradients, wanted: Array) -> Gradients:
        return select(wanted, jax.tree.map(jnp.add, results, part), results)

    def lag(self, gradients: Gradients, earlier: Leaves) -> Gradients:
        """`gradients`, with those of each interval's last step taken from `earlier` C-points."""
        _, lagged = self.finish(self.incoming(earlier), earlier)
        lands_on_point = indices(self.length) % (self.length // len(earlier[0])) == 0
        weights = jax.vmap(select)(lands_on_point, lagged.weights, gradients.weights)
        return gradients._replace(weights=weights)

    def _recorded(self, i: Index) -> tuple[Operands, Leaves]:
        weights, state, tape = row((self.weights, *self.trail), self.first_layer(i))
        return Operands(self.shared, weights, state), tape

    def _back(
        self, i: Index, recorded: tuple[Operands, Leaves], state: Leaves
    ) -> tuple[Leaves, Gradients]:
        real = self.is_real(i)
        pulled = self.layer.pull(*recorded, select(real, state, zeros_like(state)))
        after = add(pulled.state, row(self.sources, self.first_layer(i)))
        # A gradient that a typed `shard_map` has already summed over devices cannot be masked.
        shared = [
            select(real, x, zeros_like(x)) if varying_axes(real) <= varying_axes(x) else x
            for x in pulled.shared
        ]
        return select(real, after, state), Gradients(shared, pulled.weights)

    def _no_gradient(self) -> Leaves:
        return zeros_like(pick(self.shared, self.layer.wanted.shared))


class BatchedAdjoint(Adjoint):
    """Keeps its loops minimal, and forms all layers' gradients at once afterwards."""

    def finish(self, incoming: Leaves, points: Leaves | None) -> tuple[Leaves, Gradients]:
        def visit(i: Index, state: Leaves, _: None) -> tuple[Leaves, None, Leaves]:
            return self.step(i, state), None, select(self.is_real(i), state, zeros_like(state))

        ends, _, cotangents = self.walk(visit, 1, incoming, points)
        at = Operands(self.shared, self.weights, self.trail.states)
        pulled = self.layer.pull_all(at, cotangents)
        return ends, Gradients(pulled.shared, pulled.weights)


class RecomputingAdjoint(Adjoint):
    """Holds one state in `stride`, and replays each run of layers just before reversing it."""

    def layer_data(self) -> PyTree:
        return self.weights, [x.repeat(self.schedule.stride, 0) for x in self.trail.states]

    def step_with(self, data: PyTree, state: Leaves) -> Leaves:
        return self.layer.pull_afresh(Operands(self.shared, *data), state, span=1)

    def rough_step(self, i: Index, state: Leaves) -> Leaves:
        return self.afresh(i, state)

    def cross(self, interval: Index, count: int, state: Leaves) -> Leaves:
        runs = count // self.schedule.stride
        return repeat(
            lambda j, u: self._reverse_run(j, u, self._no_gradient())[0],
            interval * runs,
            runs,
            state,
        )

    def finish(self, incoming: Leaves, points: Leaves | None) -> tuple[Leaves, Gradients]:
        ends, shared, weights = self.walk(
            self._reverse_run, self.schedule.stride, incoming, points, self._no_gradient()
        )
        return ends, Gradients(shared, merge_leading(weights))

    def _reverse_run(self, j: Index, state: Leaves, total: Leaves) -> tuple[Leaves, Leaves, Leaves]:
        stride = self.schedule.stride

        def operands(i: Index, u: Leaves) -> Operands:
            return Operands(self.shared, row(self.weights, self.first_layer(i)), u)

        def replay(u: Leaves, i: Index) -> tuple[Leaves, PyTree]:
            after, tape = self.layer.record(operands(i, u))
            return select(self.is_real(i), after, u), (u, tape)

        def reverse(carry: PyTree, inputs: PyTree) -> tuple[PyTree, Leaves]:
            (state, total), (i, (u, tape)) = carry, inputs
            state, gradients = self._back(i, (operands(i, u), tape), state)
            return (state, add(total, gradients.shared)), gradients.weights

        steps = j * stride + indices(stride)[::-1]
        kept = row(self.trail.states, self.first_layer(j, stride) // stride)
        unroll = stride <= LONGEST_UNROLLED_RUN
        _, replayed = lax.scan(replay, kept, steps, unroll=unroll)
        (state, total), weights = lax.scan(
            reverse, (state, total), (steps, replayed), reverse=True, unroll=unroll
        )
        return state, total, weights


def adjoint_of(
    forward: Forward, trail: Trail, cotangent: Leaves, sources: Leaves | None, schedule: Schedule
) -> Adjoint:
    """The chain that carries `cotangent` from the output of `forward` back to its input."""
    layer, shared, count = forward.layer, forward.shared, forward.microbatches
    # Padding must come last in this chain too, which is before the first layer.
    weights = forward.ring.roll(forward.weights, forward.padding)
    form = Adjoint
    if schedule.stride > 1:
        form = RecomputingAdjoint
    elif trail.tapes is None:
        form = BatchedAdjoint

    def prepared(start: Leaves, trail: Trail, sources: Leaves | None) -> PyTree:
        if forward.padding:
            sources = forward.ring.roll(sources, forward.padding)
            trail = _move_padding_to_front(forward, trail, row(weights, 0), start)
        if form is BatchedAdjoint:
            record = jax.vmap(lambda w, u: layer.record(Operands(shared, w, u))[1])
            trail = Trail(trail.states, record(weights, trail.states))
        return trail, sources

    trail, sources = (jax.vmap(prepared) if count > 1 else prepared)(forward.start, trail, sources)
    ring, depth = forward.ring.reversed(), forward.depth
    return form(layer, shared, weights, cotangent, depth, ring, schedule, count, trail, sources)


def _move_padding_to_front(forward: Forward, trail: Trail, weights: Leaves, start: Leaves) -> Trail:
    count = len(trail.states[0])
    shift = -(-forward.padding // forward.schedule.stride)
    is_real = forward.ring.position * count + indices(count) >= shift
    filler = Trail(start)
    if trail.tapes is not None:
        filler = Trail(start, forward.layer.record(Operands(forward.shared, weights, start))[1])
    return select_rows(is_real, forward.ring.roll(trail, shift), filler)
