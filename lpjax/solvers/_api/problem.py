"""A checked call: from the caller's pytrees to the devices and back."""

import dataclasses
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from lpjax._varying import vary, varying_axes
from lpjax.solvers._api.inputs import typed_like
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._api.step import Step, Traced
from lpjax.solvers._api.warm_start import guessed_points
from lpjax.solvers._autodiff.rules import run_loop
from lpjax.solvers._core.loop import Inputs, Loop, Pass
from lpjax.solvers._core.residual import residual_dtype
from lpjax.solvers._core.status import Progress, Report
from lpjax.solvers._core.stopping import unmeasured
from lpjax.solvers._devices.distribute import distribute, unsplit
from lpjax.solvers._devices.ring import Ring
from lpjax.solvers._methods.pipeline.microbatches import Split
from lpjax.solvers._methods.run import blank_points, exact_progress
from lpjax.solvers._planning.layout import Layout
from lpjax.solvers._programs.body import Body, Operands
from lpjax.solvers._programs.caching import call_whole
from lpjax.solvers._programs.workload import Workload
from lpjax.solvers._trees import (
    Leaves,
    PyTree,
    first_rows,
    indices,
    is_continuous,
    padded,
    pick,
    put,
    repeated,
    set_row,
    types_of,
)


@dataclasses.dataclass(frozen=True)
class Problem:
    """A traced step with its operands and its layout.

    Attributes:
        unchanged: the leaves of the state that the step passes on as they are. `traced.body`
            takes them as shared operands, so that they are not stored for every step.
        coupling: why the batch cannot be split, if a solver would have split it.
        saved_layers: the chosen states, in the caller's order.
    """

    step: Step
    operands: Operands
    traced: Traced
    unchanged: list[bool]
    workload: Workload
    layout: Layout
    mesh: Mesh | None
    axis: str
    split: Split | None
    coupling: str | None
    reverse: bool
    unroll: int | bool
    saved_layers: tuple[int, ...] | None = None

    def solve(
        self,
        guess: Solution | None,
        adjoint_guess: Solution | None = None,
        probe: Report | None = None,
    ) -> Solution:
        """The forward solution. The gradient of `probe` is the adjoint pass's report."""
        layout, state, reverse = self.layout, self.operands.state, self.reverse
        depths = self.workload.depth, layout.padded_depth
        if adjoint_guess is not None and adjoint_guess._points is None:
            adjoint_guess = None
        floats, carried = self.floats, [not x for x in self.unchanged]
        guesses = (
            guessed_points(guess, state, carried, layout.forward, depths, reverse),
            guessed_points(
                adjoint_guess, floats, [True] * len(floats), layout.adjoint, depths, not reverse
            ),
        )
        inputs = Inputs(self.operands, *guesses, probe)
        # Eagerly, `shard_map` and a plain scan would compile their parts anew in every call.
        is_one_call = self.mesh is None and not self.traced.body.hazards.effects
        final, ys, saved, report = (
            self._run(inputs) if is_one_call else call_whole(self._run, inputs)
        )
        solution = self.assemble(self.step.state.build(final), lax.stop_gradient(report), False)
        states = self.step.state.build(saved) if self.saved_layers else None
        return dataclasses.replace(
            solution, states=states, saved_layers=self.saved_layers, _ys=self.traced.ys.build(ys)
        )

    @property
    def floats(self) -> Leaves:
        """The leaves that can have an adjoint."""
        pairs = zip(self.operands.state, self.unchanged, strict=True)
        return [x for x, unchanged in pairs if is_continuous(x) and not unchanged]

    def blank_probe(self) -> Report | None:
        """Zeros in the form of the adjoint pass's report, all of them floats."""
        plan, state = self.layout.adjoint, self.floats
        if not (plan.reports and state):
            return None
        dtype = residual_dtype(state)
        progress = jax.tree.map(lambda x: jnp.zeros(x.shape, dtype), exact_progress(plan, state))
        points = blank_points(plan, state, self.layout.padded_depth)
        return vary(Report(points, progress), varying_axes(state))

    def assemble(self, final: PyTree, report: Report | None, is_adjoint: bool) -> Solution:
        plan = self.layout.adjoint if is_adjoint else self.layout.forward
        depth, backward = self.workload.depth, self.reverse != is_adjoint
        points = None
        if report and plan.spacing:
            points = first_rows(unsplit(report.points), depth // plan.spacing, backward)
        progress = report.progress if report else exact_progress(plan, self.operands.state)
        return solution_of(final, progress, points, plan, depth)

    def _run(self, inputs: Inputs) -> tuple[Leaves, Leaves, Leaves, Report | None]:
        (shared, start, xs), guess, adjoint_guess, probe = inputs
        body, carried = self.traced.body, [not x for x in self.unchanged]
        state = self.split.apart(start) if self.split else pick(start, carried)
        if self.layout.padded_depth > self.workload.depth:
            xs = padded(unsplit(xs), self.layout.padded_depth, self.reverse)
        probe_points, probe_progress = probe or (None, None)
        (ys, points), (final, saved, progress) = distribute(
            self._on_device,
            self.mesh,
            self.axis,
            split=(xs, guess, adjoint_guess, probe_points),
            shared=(pick(start, self.unchanged) + shared, state, probe_progress),
        )
        ys = unsplit(ys)
        if self.layout.padded_depth > self.workload.depth:
            ys = first_rows(ys, self.workload.depth, self.reverse)
        if self.split:
            final, ys = self.split.together(final, ys)
            saved = saved and jax.vmap(self.split.together, (1, None))(saved, [])[0]
        if not self.step.timed:
            final = list(map(typed_like, final, body.output_types.state))
            ys = list(map(typed_like, ys, body.output_types.ys))
        final = put(start, carried, final)
        saved = self._as_chosen(saved, final) if self.saved_layers else []
        return final, ys, saved, progress and Report(points, progress)

    @property
    def _saves(self) -> tuple[int, ...]:
        """The chosen states that come before a step."""
        return tuple(sorted(set(self.saved_layers or ()) - {self.workload.depth}))

    def _as_chosen(self, saved: Leaves, final: Leaves) -> Leaves:
        """The rows that the caller asked for. The final state takes the loop's spare one."""
        count = len(self._saves)
        stacks = repeated(final, count + 1)
        if saved:
            stacks = set_row(put(stacks, [not x for x in self.unchanged], saved), count, final)
        order = np.searchsorted(self._saves, self.saved_layers or ())
        return [x[order] for x in stacks]

    def _on_device(self, ring: Ring, split: PyTree, shared: PyTree) -> tuple[PyTree, PyTree]:
        (xs, guess, adjoint_guess, probe_points), (shared, state, probe_progress) = split, shared
        body, layout = self.traced.body, self.layout
        shared, state, xs = (
            [vary(x, like.manual_axis_type.varying) for x, like in zip(*pair, strict=False)]
            for pair in zip((shared, state, xs), body.input_types, strict=True)
        )
        shared = [*shared, *ring.share(self.traced.closure)]
        long_steps: dict[Hashable, Body] = {}
        methods = [x.method for x in (layout.forward, layout.adjoint) if x.spacing]
        if any(layout.stride > 1 or method._takes_long_steps() for method in methods):
            rules = [rule for method in methods for rule in method._coarse_rules()]
            long_steps, shared = self.step.long_steps(body, shared, rules)
        if ring.axis in varying_axes(state):
            # Where the body itself marks a value as varying, its gradient is a sum over the
            # devices, which those that wait or hold padding would spoil.
            step = body.bind(shared)
            types = body.input_types._replace(shared=types_of(shared))
            body, closure = Body.trace(lambda _, state, xs: step(state, xs), types)
            shared = [*shared, *closure]
        loop = Loop(
            body,
            self.workload.depth,
            layout.padded_depth // ring.size,
            ring.reversed() if self.reverse else ring,
            layout.forward,
            layout.adjoint,
            weights=len(xs),
            uneven=self.step.uneven,
            unroll=self.unroll,
            long_steps=long_steps,
            stride=layout.stride,
            examples=layout.examples,
            microbatches=layout.microbatches,
            saves=self._saves,
        )
        probe = probe_progress and Report(probe_points, probe_progress)
        others = vary((guess, adjoint_guess, probe), varying_axes(state))
        results, report = run_loop(loop, Inputs(Operands(shared, state, xs), *others))
        points, progress = report or (None, None)
        return (results.ys, points), (results.state, results.sums, progress)


def solution_of(
    final: PyTree, progress: Progress, points: Leaves | None, plan: Pass, depth: int
) -> Solution:
    iterations, status = progress.iterations.astype(jnp.int32), progress.status.astype(jnp.int32)
    residuals = progress.residuals
    if slots := residuals.shape[-1]:
        residuals = jnp.where(indices(slots) < iterations, residuals, unmeasured())
    facts = iterations, residuals, progress.residual, progress.converged
    words = plan.why, bool(plan.spacing) and getattr(plan.method, "on_failure", None) == "ignore"
    return Solution(final, None, *facts, points, plan.spacing, depth, status, None, *words)
