"""A checked call of `solve`: from the caller's pytrees to the devices and back."""

import dataclasses
import warnings
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from lpjax._varying import vary, varying_axes
from lpjax.solvers import _inputs, _warm_start
from lpjax.solvers._chain import indices
from lpjax.solvers._coarse import stand_in
from lpjax.solvers._derivatives import refuse_forward_mode
from lpjax.solvers._devices import Ring, distribute, manual_axes, unsplit
from lpjax.solvers._interface import Progress, Solver
from lpjax.solvers._layout import Layout, common_mesh, lay_out
from lpjax.solvers._microbatches import Split
from lpjax.solvers._pipeline import Pipeline
from lpjax.solvers._propagate import Guesses, Report, Setting, propagate
from lpjax.solvers._residual import residual_dtype
from lpjax.solvers._solution import Solution
from lpjax.solvers._state import Leaves, PyTree, is_continuous, row, rows, select_rows
from lpjax.solvers._step import Operands, Step
from lpjax.solvers._tracing import StepFunction, UserStep, check_signature
from lpjax.solvers._workload import Workload


@dataclasses.dataclass(frozen=True)
class Problem:
    step: UserStep
    layers: Leaves
    state: Leaves
    dt: Array
    workload: Workload
    layout: Layout
    mesh: Mesh | None
    axis: str
    save_states: bool
    coupling: str | None  # why the batch cannot be split, if a solver would have split it

    @staticmethod
    def pose(
        step: StepFunction,
        params: PyTree,
        u0: PyTree,
        *,
        t_final: Any,
        times: Any = None,
        solver: Solver,
        adjoint: Solver | None = None,
        save_states: bool = False,
    ) -> "Problem":
        check_signature(step)
        adjoint = solver if adjoint is None else adjoint
        for name, value in (("solver", solver), ("adjoint", adjoint)):
            if not isinstance(value, Solver):
                raise TypeError(
                    f"{name} must be a solver such as lpjax.Serial() or lpjax.MGRIT(), "
                    f"not {value!r}."
                )
        mesh, axis = common_mesh(solver, adjoint)
        layers, weight_structure = _inputs.flatten(params, "params")
        state, state_structure = _inputs.flatten(u0, "u0")
        if not state:
            raise ValueError("u0 holds no arrays, so there is nothing for the layers to act on.")
        depth = _inputs.count_layers(layers, weight_structure)
        dt = _inputs.step_size(t_final, depth)
        if times is not None:
            if t_final is not None:
                raise ValueError("Give t_final for equal steps or times for uneven ones, not both.")
            # The sizes travel as one more leaf of the weights, and `dt`, now 1, only scales them.
            layers = [*layers, _inputs.step_sizes(times, depth, state)]

        platform = jax.default_backend() if mesh is None else mesh.devices.flat[0].platform
        user_step = UserStep(step, weight_structure, state_structure, platform, times is not None)
        state = user_step.settle_types(layers, state, dt)
        traced, axes = user_step.preview(layers, state, dt)
        state = vary(state, axes)
        devices = 1 if mesh is None else mesh.shape[axis]
        workload = Workload.of(traced, layers, state, devices)
        examples, coupling = workload.examples, None
        while True:
            layout = lay_out(solver, adjoint, workload, save_states)
            count = layout.microbatches
            if count == 1 or not (coupling := user_step.coupling(layers, state, dt, count)):
                break
            # Code such as `squeeze()` treats a single example differently, but not two.
            fewer = count // 2 if count == examples else 1
            workload = dataclasses.replace(workload, examples=fewer)
        _warn_of_whole_batch((solver, adjoint), layout, workload, coupling)
        return Problem(
            user_step, layers, state, dt, workload, layout, mesh, axis, save_states, coupling
        )

    def solve(
        self,
        guess: Solution | None,
        adjoint_guess: Solution | None = None,
        probe: Report | None = None,
    ) -> Solution:
        """The forward solution. The gradient of `probe` is the adjoint pass's report."""
        guesses = Guesses(
            _warm_start.guessed_points(guess, self.layout, self.state, backward=False),
            _warm_start.guessed_points(adjoint_guess, self.layout, self.cotangent(), backward=True),
        )
        # An eager call is compiled as a whole too, since much of what is traced is never needed.
        staged = isinstance(lax.iota(jnp.int32, 1), jax.core.Tracer)
        run = self._solve if staged else jax.jit(lambda *arguments: self._solve(*arguments))
        return run(self.layers, self.state, self.dt, guesses, probe)

    def cotangent(self) -> Leaves:
        """Arrays like the state of the adjoint pass."""
        return [x for x in self.state if is_continuous(x)]

    def blank_probe(self) -> Report:
        """Zeros in the form of the adjoint pass's report, all of them floats."""
        method, state = self.layout.adjoint.method, self.cotangent()
        dtype = residual_dtype(state)
        progress = jax.tree.map(
            lambda x: jnp.zeros(x.shape, dtype), Progress.exact(dtype, method._history_length())
        )
        spacing = _warm_start.spacing(method, self.layout.depth)
        if not (spacing and state):
            return Report(None, progress)
        count = self.layout.padded_depth // spacing
        return Report([jnp.zeros((count, *x.shape), x.dtype) for x in state], progress)

    def _solve(
        self, layers: Leaves, state: Leaves, dt: Array, guesses: Guesses, probe: Report | None
    ) -> Solution:
        depth, padding = self.layout.depth, self.layout.padded_depth - self.layout.depth
        first_layer = None
        if padding:
            # Unlike a concatenation, `pad` and `slice` keep a sharded array sharded.
            first_layer = lax.stop_gradient(rows(unsplit(layers), slice(1)))
            layers = [jnp.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1)) for x in unsplit(layers)]
        probe_points, probe_progress = probe or (None, None)
        split = Split.of(state, self.layout.microbatches)
        (states, points), (final, progress) = distribute(
            self._on_device,
            self.mesh,
            self.axis,
            split=(layers, guesses, probe_points),
            shared=(split.apart(state), dt, first_layer, probe_progress),
        )
        states, points = unsplit((states, points))
        final = split.together(final)
        if states is not None:
            pairs = zip(rows(split.each_together(states), slice(depth)), final, strict=True)
            states = self.step.state.build([jnp.concatenate([xs, x[None]]) for xs, x in pairs])
        report = lax.stop_gradient(Report(points, progress))
        return assemble(self.step.state.build(final), states, report, self.layout, backward=False)

    def _on_device(self, ring: Ring, split: PyTree, shared: PyTree) -> tuple[PyTree, PyTree]:
        (layers, guesses, probe_points), (state, dt, first_layer, probe_progress) = split, shared
        if first_layer is not None:
            # Padding copies a real layer, since a step need not be finite at zero weights.
            length = len(layers[0])
            real = ring.position * length + indices(length) < self.layout.depth
            layers = select_rows(real, layers, row(first_layer, 0))
        step, operands = self._trace(layers, state, dt)
        *closure, dt = operands.shared
        operands = refuse_forward_mode(operands._replace(shared=[*ring.share(closure), dt]))
        probe = None if probe_progress is None else Report(probe_points, probe_progress)
        guesses, probe = vary((guesses, probe), varying_axes(operands.state))
        vmapped = tuple(
            (name, lax.axis_size(name)) for name in step.coupled_axes() - {*manual_axes()}
        )
        setting = Setting(step, self.layout, ring, self.save_states, vmapped)
        final, states, report = propagate(setting, operands, guesses, probe)
        if states is not None and self.layout.microbatches > 1:
            states = [x.swapaxes(0, 1) for x in states]
        return (states, report.points), (final, report.progress)

    def _trace(self, layers: Leaves, state: Leaves, dt: Array) -> tuple[Step, Operands]:
        """Traced afresh, because a program is tied to the mesh context that it was traced in."""
        if self.layout.microbatches > 1:
            step, operands = self.step.trace(layers, row(state, 0), dt)
            return step, operands._replace(state=vary(state, varying_axes(operands.state)))
        functions: dict[Hashable, StepFunction] = {
            rule: function
            for each in (self.layout.forward, self.layout.adjoint)
            for rule in each.method._coarse_rules()
            if (function := stand_in(rule, self.step.function)) is not None
        }
        return self.step.with_stand_ins(*self.step.trace(layers, state, dt), functions)


def _warn_of_whole_batch(
    solvers: tuple[Solver, Solver], layout: Layout, workload: Workload, coupling: str | None
) -> None:
    asked = any(isinstance(s, Pipeline) and s.microbatches > 1 for s in solvers)
    if (
        asked
        and layout.microbatches == 1
        and workload.devices > 1
        and (coupling or workload.examples > 1)
    ):
        reason = coupling or "the other pass is solved by MGRIT, which needs it whole"
        warnings.warn(
            f"Pipeline does not split the batch, because {reason}. The result is exact, but the "
            "devices take turns.",
            stacklevel=4,
        )


def assemble(
    final: PyTree, states: PyTree | None, report: Report, layout: Layout, backward: bool
) -> Solution:
    method = (layout.adjoint if backward else layout.forward).method
    spacing = _warm_start.spacing(method, layout.depth)
    points = _warm_start.real_points(report.points, layout.depth // max(spacing, 1), backward)
    iterations, residuals, residual, converged = report.progress
    iterations, converged = iterations.astype(jnp.int32), converged.astype(bool)
    return Solution(
        final, states, iterations, residuals, residual, converged, points, spacing, layout.depth
    )
