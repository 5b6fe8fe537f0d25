"""A chain is what a solver solves: `u[i + 1] = step(i, u[i])`, one block of it on each device.

The forward pass and the adjoint pass are both chains. Steps are addressed by index, so the adjoint
runs through the layers backwards without a reversed copy of anything. A chain is padded at its
end with steps that do nothing.
"""

import abc
import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._devices import Ring
from lpjax.solvers._state import (
    Index,
    Leaves,
    PyTree,
    merge_leading,
    prepend,
    row,
    rows,
    select,
    set_row,
)
from lpjax.solvers._step import Step

Advance = Callable[[Index, Leaves], Leaves]
Visit = Callable[[Index, Leaves, PyTree], tuple[Leaves, PyTree, PyTree]]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How work is laid out on one device. It affects speed and memory, and results only a little.

    Attributes:
        vectorize: run independent layers in one `vmap` rather than one after another.
        stride: keep every `stride`-th state for the backward pass, and recompute the rest.
    """

    vectorize: bool
    stride: int = 1


def repeat(advance: Advance, first: Index, count: int, state: Leaves) -> Leaves:
    """Take `count` steps from step `first` on."""
    if count <= 1:
        return advance(first, state) if count else state
    return lax.fori_loop(0, count, lambda j, u: advance(first + jnp.int32(j), u), state)


def indices(count: int) -> Array:
    return jnp.arange(count, dtype=jnp.int32)


@dataclasses.dataclass(frozen=True)
class Chain(abc.ABC):
    """One device's block of a chain.

    Attributes:
        weights: this device's layers, in the network's order.
        start: the state before the first step of the whole chain.
        depth: the number of real steps on all devices together.
        microbatches: if above 1, `start` and all else that is per example is a stack of this many
            micro-batches, and only `microbatch(m)` can be stepped.
    """

    layer: Step
    shared: Leaves
    weights: Leaves
    start: Leaves
    depth: int
    ring: Ring
    schedule: Schedule
    microbatches: int

    @abc.abstractmethod
    def step(self, i: Index, state: Leaves) -> Leaves:
        """Step `i` of this block, exactly."""

    @abc.abstractmethod
    def layer_data(self) -> PyTree:
        """All that `step_with` reads of each layer, in the network's order."""

    @abc.abstractmethod
    def step_with(self, data: PyTree, state: Leaves) -> Leaves:
        """The step of the layer with this row of `layer_data`, on whichever device has the row."""

    def rough_step(self, i: Index, state: Leaves) -> Leaves:
        """Step `i`, as well as it can be taken on its own. Coarse rules are built from it."""
        return self.step_with(row(self.layer_data(), self.first_layer(i)), state)

    def afresh(self, i: Index, state: Leaves) -> Leaves:
        """`rough_step`, with no use of a tape."""
        layer = self.first_layer(i)
        return self.leap(row(self.weights, layer), layer, 1, state)

    @abc.abstractmethod
    def leap(self, weights: Leaves, layer: Index, span: int, state: Leaves) -> Leaves:
        """One step of size `span * dt` with `weights`, in place of `span` layers from `layer`."""

    @abc.abstractmethod
    def finish(self, incoming: Leaves, points: Leaves | None) -> tuple[Leaves, PyTree]:
        """The last sweep, which computes what the pass is for. See `walk` for the arguments.

        Returns the state at the end of each interval, and the pass's own results.
        """

    @abc.abstractmethod
    def microbatch(self, m: Index) -> "Chain":
        """The chain of micro-batch `m` alone."""

    @abc.abstractmethod
    def no_results(self, shapes: PyTree) -> PyTree:
        """What `collect` starts from, given the shapes of one micro-batch's results."""

    @abc.abstractmethod
    def collect(self, results: PyTree, m: Index, part: PyTree, wanted: Array) -> PyTree:
        """`results`, with those of micro-batch `m` taken in if they are `wanted`."""

    @property
    def length(self) -> int:
        return len(self.weights[0])

    @property
    def padding(self) -> int:
        return self.length * self.ring.size - self.depth

    @property
    def last_device(self) -> int:
        """The position of the last device with real steps."""
        return (self.depth - 1) // self.length

    def relay(self, sweep: Callable[[Leaves], Leaves]) -> Leaves:
        """The state before this block, when each device in turn applies `sweep` to its own."""
        return self.ring.relay(sweep, self.start, self.last_device)

    def is_real(self, i: Index) -> Array | bool:
        return self.padding == 0 or self.ring.position * self.length + i < self.depth

    def first_layer(self, i: Index, span: int = 1) -> Index:
        """The layer nearest the network's input among steps `i * span` to `(i + 1) * span`."""
        return self.length - (i + 1) * span if self.ring.backward else i * span

    def cross(self, interval: Index, count: int, state: Leaves) -> Leaves:
        """Take the `count` steps of one interval."""
        return repeat(self.step, interval * count, count, state)

    def incoming(self, points: Leaves) -> Leaves:
        """The state before this block, given the states after each of its intervals."""
        return self.ring.from_previous(row(points, len(points[0]) - 1), self.start)

    def each_interval(self, function: Callable[[Index, Leaves], PyTree], points: Leaves) -> PyTree:
        """`function(i, state before interval i)`, for every interval independently."""
        incoming, count = self.incoming(points), len(points[0])
        if self.schedule.vectorize:
            return jax.vmap(function)(indices(count), left_ends(incoming, points))
        return lax.map(lambda i: function(i, left_end(incoming, points, i)), indices(count))

    def walk(
        self,
        visit: Visit,
        stride: int,
        incoming: Leaves,
        points: Leaves | None,
        total: PyTree = None,
    ) -> tuple[Leaves, PyTree, PyTree]:
        """Call `visit(j, state, total) -> state, total, output` on each run of `stride` steps.

        Each interval starts from its own left end: `incoming`, then all but the last of
        `points`. Without `points` the block is a single interval. Returns the state at the end
        of each interval, the total, and the outputs in the network's order.
        """
        runs = self.length // stride
        count = 1 if points is None else len(points[0])
        per_interval = runs // count

        def scan(body: Callable[..., PyTree], carry: PyTree, order: Array) -> PyTree:
            backward = self.ring.backward
            order = order[::-1] if backward else order
            return lax.scan(body, carry, order, reverse=backward)

        def body(carry: PyTree, j: Index) -> PyTree:
            state, total, output = visit(j, *carry)
            return (state, total), output

        if points is None:
            (end, total), outputs = scan(body, (incoming, total), indices(runs))
            return [x[None] for x in end], total, outputs

        if self.schedule.vectorize and total is None:

            def interval(i: Index, state: Leaves) -> PyTree:
                order = i * per_interval + indices(per_interval)
                (end, _), outputs = scan(body, (state, None), order)
                return end, outputs

            ends, outputs = jax.vmap(interval)(indices(count), left_ends(incoming, points))
            if self.ring.backward:
                outputs = jax.tree.map(lambda x: x[::-1], outputs)
            return ends, None, merge_leading(outputs)

        # One flat loop, because nested scans would copy every output twice.
        def restarting(carry: PyTree, j: Index) -> PyTree:
            (state, total), ends = carry
            i = j // per_interval
            restart = per_interval == 1 or j % per_interval == 0
            (state, total), output = body(
                (select(restart, left_end(incoming, points, i), state), total), j
            )
            return ((state, total), set_row(ends, i, state)), output

        blank = [jnp.zeros_like(x) for x in points]
        ((_, total), ends), outputs = scan(restarting, ((incoming, total), blank), indices(runs))
        return ends, total, outputs


def left_end(incoming: Leaves, points: Leaves, i: Index) -> Leaves:
    return select(i == 0, incoming, row(points, jnp.maximum(i - 1, 0)))


def left_ends(incoming: Leaves, points: Leaves) -> Leaves:
    return prepend(incoming, rows(points, slice(-1)))
