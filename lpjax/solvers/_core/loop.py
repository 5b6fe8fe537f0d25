"""All that is known about one pass through the steps before it runs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from lpjax.solvers._core.status import Report, Status
from lpjax.solvers._devices.ring import Ring
from lpjax.solvers._programs.body import Body, Operands, Results
from lpjax.solvers._programs.caching import ByContent
from lpjax.solvers._programs.workload import element_count
from lpjax.solvers._trees import Leaves, repeated, row, zeros_like, zeros_of

if TYPE_CHECKING:
    from lpjax.solvers._core.interface import Method


@dataclasses.dataclass(frozen=True)
class Pass:
    """How one pass is to be solved.

    Attributes:
        vectorize: run independent steps in one `vmap` rather than one after another.
        spacing: the steps from one point of the iteration to the next; 0 if it does not iterate.
        status: its outcome if it does not iterate.
        split: sweep in blocks, with only the sequential part of the body in the inner loop.
        why: what `Auto` chose and why, in words.
        for_cpu: whether it was planned for a CPU, or for an accelerator.
        unroll: the most steps in one trip of a loop. An accelerator is handed a trip at a time.
        in_one_block: its body is the core of a split one, whose other work is done at once.
            Its sweeps then run in full, and do not stop where they rejoin.
        most_members: under a larger `vmap`, which fills the device, the steps run in order.
        elsewhere: the plan for the other kind of platform, in case it is compiled for that.
    """

    method: Method
    vectorize: bool
    spacing: int = 0
    status: Status = Status.EXACT
    split: bool = False
    why: str = ""
    for_cpu: bool = True
    unroll: int = 1
    in_one_block: bool = False
    most_members: float = math.inf
    elsewhere: Pass | None = None

    @property
    def reports(self) -> bool:
        """Whether it may iterate, on either platform."""
        return bool(self.spacing or (self.elsewhere and self.elsewhere.spacing))

    def in_order(self) -> Pass:
        elsewhere = self.elsewhere and self.elsewhere.in_order()
        return dataclasses.replace(self, vectorize=False, spacing=0, elsewhere=elsewhere)


class Inputs(NamedTuple):
    """The arrays of a loop. Guesses are points in the order of the rows.

    A backward pass can return nothing but cotangents, so it hands its `Report` back as the
    cotangent of `probe`, which is otherwise unused.
    """

    operands: Operands
    guess: Leaves | None = None
    adjoint_guess: Leaves | None = None
    probe: Report | None = None


class Outputs(NamedTuple):
    """The final state and the progress are shares, which add up over the devices."""

    results: Results
    report: Report | None  # None unless the plan `reports`


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Loop(ByContent):
    """One device's block of a pass. Padding follows the real steps, and does nothing.

    Attributes:
        depth: the real steps on all devices together.
        length: the steps on each device, padding included.
        adjoint: how to solve its backward pass; None if it is itself part of a derivative.
        weights: this many leading `xs` are the caller's. A derivative appends others.
        uneven: the last of the weights is the step's size.
        long_steps: for coarse levels, bodies whose first input is the number of steps that they
            stand for. The one at None is made of the body, and the others of the caller's rules.
        stride: the backward pass is given one state in this many, and recomputes the others.
        keeps_states: those states follow the `ys`.
        replay: for such a backward pass, the forward step, whose `ys` are its tape.
        members: the leading axes of every leaf of the state that come from a `vmap`. Each member
            converges or fails on its own.
        mapped: the name and size of each `vmap` that is applied to the whole pass.
        examples: if above 1, the rows on the next axis of every leaf do not affect each other.
        microbatches: if above 1, the state is a stack of this many, and so is each row of the
            `ys` and of the `xs` after the weights. The `ys` of an adjoint are summed instead.
        saves: the rising numbers of the steps whose incoming states are wanted. They take the
            place of the sums, which such a loop lacks: a stack for each leaf of the state, with a
            spare last row that all other steps write to. The rows of other devices stay zero.
    """

    body: Body
    depth: int
    length: int
    ring: Ring
    plan: Pass
    adjoint: Pass | None
    weights: int
    uneven: bool = False
    unroll: int | bool = 1
    long_steps: Mapping[Hashable, Body] = dataclasses.field(default_factory=dict)
    stride: int = 1
    keeps_states: bool = False
    replay: Body | None = None
    is_adjoint: bool = False
    is_affine: bool = False
    members: tuple[int, ...] = ()
    mapped: tuple[tuple[Hashable, int], ...] = ()
    examples: int = 1
    microbatches: int = 1
    saves: tuple[int, ...] = ()

    @property
    def copies(self) -> int:
        """How many of these passes run at once."""
        return element_count(size for _, size in self.mapped)

    def outnumbers(self, plan: Pass, *sizes: int) -> bool:
        """Whether its `vmap`s, with more of these sizes, are too large for the plan to pay."""
        return self.copies * element_count((*self.members, *sizes)) > plan.most_members

    @property
    def padding(self) -> int:
        return self.length * self.ring.size - self.depth

    def slots(self) -> Array:
        """For each step of this device, its row among the saved states."""
        table = np.full((self.ring.size, self.length), len(self.saves), np.int32)
        table.flat[list(self.saves)] = range(len(self.saves))
        return row(jnp.asarray(table), self.ring.position)

    def blank_sums(self, state: Leaves) -> Leaves:
        """The sums before any step, or the room for saved states like this one."""
        if self.saves:
            return repeated(zeros_like(state), len(self.saves) + 1)
        return zeros_of(self.body.output_types.sums)

    def replace(self, **changes: Any) -> Loop:
        return dataclasses.replace(self, **changes)
