"""A chain is what a solver solves: `u[i + 1] = step(i, u[i])`, one block of it on each device.

The forward pass and the passes of a derivative are all chains. Steps are addressed by index, so a
pass that runs backward needs no reversed copy of anything.
"""

import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._core.loop import Loop
from lpjax.solvers._devices.ring import largest, manual_axes
from lpjax.solvers._programs.body import Operands, Results
from lpjax.solvers._trees import (
    Index,
    Leaves,
    PyTree,
    add,
    indices,
    prepend,
    row,
    rows,
    select,
    set_row,
    zeros_like,
    zeros_of,
)

Advance = Callable[[Index, Leaves], Leaves]

_ITERATING_TRIP = 8  # An iteration has many loops to compile and few trips in each.


class Chain:
    """The steps that an `Iterative` solver is given. A state is a flat list of arrays.

    With a mesh, a chain is one device's block, and its methods exchange what they need. It ends
    in steps that do nothing, so that all its intervals have the same length.

    Attributes:
        start: the state before the first step.
        length: the number of steps on this device.
        spacing: the number of steps in an interval.
        intervals: the number of intervals on this device. For a solver that `rejoins`, a few
            steps may be left after them, which lpjax runs.
        depth: the number of real steps on all devices together.
        affine: whether each step is known to be affine in the state, as in most gradients.
        batch: the leading axes of every leaf whose rows are known not to affect each other.
    """

    def __init__(self, loop: Loop, operands: Operands, guarded: bool = False) -> None:
        self.loop, self.ring = loop, loop.ring
        self.length, self.depth, self.affine = loop.length, loop.depth, loop.is_affine
        self.spacing = loop.plan.spacing or loop.length
        self.intervals = loop.length // self.spacing
        self.shared, self.start, self.xs = operands
        hazards = loop.body.hazards
        # A guarded chain never evaluates a step whose result it would discard.
        self.guarded = guarded or hazards.needs_true_states
        self.vectorize = loop.plan.vectorize and hazards.batchable and not self.guarded
        self.batch = (*loop.members, loop.examples) if loop.examples > 1 else loop.members
        is_plain = loop.stride == loop.microbatches == 1
        self.splits = loop.plan.split and is_plain and hazards.batchable and not self.guarded
        self.unroll = 1 if self.guarded or not is_plain else loop.plan.unroll
        if loop.plan.spacing:
            self.unroll = min(self.unroll, _ITERATING_TRIP)
        self.slots = loop.slots() if loop.saves else None
        self.apply = loop.body.bind(self.shared)
        self._advance = loop.body.state_only().bind(self.shared) if not self.guarded else self.apply

    @property
    def typical_state(self) -> Leaves:
        """A guess for any step of a chain that forgets: the start, or zero for a derivative."""
        return zeros_like(self.start) if self.affine else self.start

    def step(self, i: Index, state: Leaves) -> Leaves:
        """The state after step `i`."""
        return self.only_if(self.is_real(i), lambda: self.step_with(self.inputs(i), state), state)

    def cross(self, interval: Index, state: Leaves) -> Leaves:
        """The state after all the steps of one interval."""
        return self.repeat(self.step, interval * self.spacing, self.spacing, state)

    def relax(self, points: Leaves) -> Leaves:
        """The state that each interval ends at, if it starts from the point before it."""
        return self.each_interval(self.cross, points)

    def each_interval(self, function: Callable[[Index, Leaves], PyTree], points: Leaves) -> PyTree:
        """`function(i, state before interval i)`, for every interval independently, stacked."""
        incoming, count = self.incoming(points), len(points[0])
        if self.vectorize:
            return jax.vmap(function)(indices(count), left_ends(incoming, points))
        return lax.map(lambda i: function(i, left_end(incoming, points, i)), indices(count))

    def in_order(self, advance: Advance) -> Leaves:
        """The points that `advance(i, state)` reaches, interval after interval, from the start."""

        def sweep(state: Leaves) -> tuple[Leaves, Leaves]:
            intervals, unroll = indices(self.intervals), max(self.unroll // self.spacing, 1)
            return lax.scan(lambda u, i: (advance(i, u),) * 2, state, intervals, unroll=unroll)

        return sweep(self.relay(lambda state: sweep(state)[0]))[1]

    def incoming(self, points: Leaves) -> Leaves:
        """The state before this device's block, given the states after each of its intervals."""
        return self.ring.from_previous(row(points, len(points[0]) - 1), self.start)

    # What follows serves lpjax's own methods.

    run_length = 1  # the steps in each `run`

    def repeat(self, advance: Advance, first: Index, count: int, state: Leaves) -> Leaves:
        """Take `count` steps from step `first` on."""
        if count <= 1:
            return advance(first, state) if count else state
        return lax.fori_loop(
            0, count, lambda j, u: advance(first + jnp.int32(j), u), state, unroll=self.unroll
        )

    def runs(self) -> Leaves:
        """The inputs of the last sweep, with a row for each run."""
        return self.xs

    def run(self, j: Index, state: Leaves, xs: Leaves) -> Results:
        """Run `j` of the last sweep, which also computes what the pass is for."""
        return self.visit(j, state, xs)

    def run_onto(self, sums: Leaves, j: Index, state: Leaves, xs: Leaves) -> Results:
        """`run`, with the `sums` so far brought up to date."""
        after, ys, terms = self.run(j, state, xs)
        return Results(after, ys, self.save(sums, j, state) or add(sums, terms))

    def save(self, saved: Leaves, i: Index, state: Leaves) -> Leaves:
        """The saved states with the one before step `i`; nothing if the loop saves none."""
        return [] if self.slots is None else set_row(saved, row(self.slots, i), state)

    def save_lanes(self, saved: Leaves, steps: Array, states: Leaves) -> Leaves:
        """The same for a stack of states, whose steps may lie past the end."""
        assert self.slots is not None
        slots = self.slots.at[steps].get(mode="fill", fill_value=len(self.loop.saves))
        pairs = zip(saved, states, strict=True)
        return [old.at[slots].set(new, mode="promise_in_bounds") for old, new in pairs]

    def visit(self, i: Index, state: Leaves, xs: Leaves) -> Results:
        if (real := self.is_real(i)) is True:
            return self.apply(state, xs)
        nothing = zeros_of(self.loop.body.output_types)._replace(state=state)
        return self.only_if(real, lambda: self.apply(state, xs), nothing)

    def inputs(self, i: Index) -> Leaves:
        return row(self.xs, self.first_row(i))

    def all_inputs(self) -> Leaves:
        """All that `step_with` reads, with a row for each step."""
        return self.xs

    def step_with(self, xs: Leaves, state: Leaves) -> Leaves:
        """The step with these inputs, as well as it can be taken on its own."""
        return self._advance(state, xs).state

    def long_step(self, rule: Hashable) -> Callable[[int, Leaves, Leaves], Leaves]:
        """`(span, xs, state)`: one step in place of `span`. See `Loop.long_steps`."""
        body = self.loop.long_steps[rule]
        step, dtype = body.bind(self.shared), body.input_types.xs[0].dtype
        return lambda span, xs, state: step(state, [jnp.asarray(span, dtype), *xs]).state

    def only_if(self, wanted: Array | bool, compute: Callable[[], Any], otherwise: Any) -> Any:
        if self.guarded and wanted is not True:
            return lax.cond(wanted, compute, lambda: otherwise)
        return select(wanted, compute(), otherwise)

    @functools.cached_property
    def last_device(self) -> int:
        """The position of the last device with real steps."""
        return (self.depth - 1) // self.length

    def relay(self, sweep: Callable[[Leaves], Leaves]) -> Leaves:
        """The state before this block, when each device in turn applies `sweep` to its own."""
        return self.ring.relay(sweep, self.start, self.last_device)

    def any(self, flags: Array) -> Array:
        """Whether any is set, here or wherever a loop must take the same number of trips."""
        # JAX cannot reduce over a `vmap` of symbolic size, and then batches the loop itself.
        axes = agreeing_axes(self.loop) | {name for name, n in self.loop.mapped if type(n) is int}
        return largest(flags.any().astype(jnp.int32), axes) > 0

    def is_real(self, i: Index) -> Array | bool:
        return self.loop.padding == 0 or self.ring.position * self.length + i < self.depth

    def first_row(self, i: Index, span: int = 1) -> Index:
        """The lowest row of the inputs of steps `i * span` to `(i + 1) * span`."""
        return self.length - (i + 1) * span if self.ring.backward else i * span

    def replace(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other


def agreeing_axes(loop: Loop) -> set[Hashable]:
    """Devices that meet in a collective must agree on the number of iterations."""
    axes = {x for body in (loop.body, *loop.long_steps.values()) for x in body.hazards.axes}
    return axes if loop.ring.axis is None else axes | set(manual_axes()) - {loop.ring.axis}


def left_end(incoming: Leaves, points: Leaves, i: Index) -> Leaves:
    return select(i == 0, incoming, row(points, jnp.maximum(i - 1, 0)))


def left_ends(incoming: Leaves, points: Leaves) -> Leaves:
    return prepend(incoming, rows(points, slice(-1)))
