"""From the arguments of `solve` or `scan` to a `Problem`: the body is traced and laid out."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from lpjax._varying import vary
from lpjax.solvers._api import inputs
from lpjax.solvers._api.problem import Problem
from lpjax.solvers._api.saving import chosen_layers
from lpjax.solvers._api.step import Step, Traced
from lpjax.solvers._core.interface import Solver
from lpjax.solvers._core.options import StepFunction, check_signature
from lpjax.solvers._core.status import Status, obstacle_in
from lpjax.solvers._devices.distribute import distribute, unsplit
from lpjax.solvers._methods.pipeline.microbatches import Split
from lpjax.solvers._methods.pipeline.solver import Pipeline
from lpjax.solvers._planning.layout import Layout, common_mesh, lay_out, with_other_platform
from lpjax.solvers._planning.machines import expected_device, is_named
from lpjax.solvers._programs.body import Body, Operands
from lpjax.solvers._programs.jaxprs import among, variables
from lpjax.solvers._programs.workload import Workload, batch_size
from lpjax.solvers._trees import PyTree, is_continuous, row, row_types, types_of


@dataclasses.dataclass(frozen=True)
class WithOutputs:
    """A step for `solve` that also has `ys`, as the body of a scan does."""

    function: Callable[[PyTree, PyTree, Any], tuple[PyTree, PyTree]]

    def __call__(self, p: PyTree, u: PyTree, dt: Any) -> PyTree:
        return self.function(p, u, dt)[0]


def pose_solve(
    step: StepFunction,
    params: PyTree,
    u0: PyTree,
    *,
    t_final: Any,
    times: Any = None,
    solver: Solver,
    adjoint: Solver | None = None,
    save_states: bool = False,
    save_layers: Any = None,
    save_times: Any = None,
) -> Problem:
    """Its `ys` are a pair: the states if they are saved, and the outputs of a `WithOutputs`."""
    check_signature(step)
    solvers = checked_solvers(solver, adjoint)
    xs, weight_structure = inputs.flatten(params, "params")
    state, state_structure = inputs.flatten(u0, "u0")
    if not state:
        raise ValueError("u0 holds no arrays, so there is nothing for the layers to act on.")
    has_own_depth = xs or times is None
    depth = (
        inputs.count_layers(xs, weight_structure)
        if has_own_depth
        else jnp.size(jnp.asarray(times)) - 1
    )
    dt = inputs.step_size(t_final, max(depth, 1))
    if times is not None:
        if t_final is not None:
            raise ValueError("Give t_final for equal steps or times for uneven ones, not both.")
        # The sizes travel as one more leaf of the weights, and `dt`, now 1, only scales them.
        xs = [*xs, inputs.step_sizes(times, depth, state)]
    if bool(save_states) + (save_layers is not None) + (save_times is not None) > 1:
        raise ValueError("Give only one of save_states=True, save_layers and save_times.")
    saved_layers = chosen_layers(save_layers, save_times, depth, t_final, times)

    def function(p: PyTree, u: PyTree, dt: Any) -> tuple[PyTree, PyTree]:
        # A step may change its argument in place.
        before = jax.tree.map(lambda x: x, u) if save_states else None
        after, ys = (
            step.function(p, u, dt) if isinstance(step, WithOutputs) else (step(p, u, dt), None)
        )
        return after, (before, ys)

    flat_step = Step(function, weight_structure, state_structure, True, times is not None)
    operands = Operands([dt], state, xs)
    traced = trace_on(flat_step, operands, *common_mesh(*solvers))
    problem = pose(flat_step, operands, traced, depth, solvers)
    return dataclasses.replace(problem, saved_layers=saved_layers)


def checked_solvers(solver: Any, adjoint: Any) -> tuple[Solver, Solver]:
    solvers = solver, solver if adjoint is None else adjoint
    for name, value in zip(("solver", "adjoint"), solvers, strict=True):
        if not isinstance(value, Solver):
            raise TypeError(
                f"{name} must be a solver such as lpjax.Serial() or lpjax.MGRIT(), not {value!r}."
            )
        # Compiled programs are looked up by their solver, so it must not change afterwards.
        if not getattr(getattr(value, "__dataclass_params__", None), "frozen", False):
            raise TypeError(f"{name} could change. Declare its class @dataclass(frozen=True).")
    return solvers


def trace_on(
    step: Step, operands: Operands, mesh: Mesh | None, axis: str, split: Split | None = None
) -> Traced:
    """A program is tied to the mesh context that it was traced in, so this enters the real one."""
    found = []

    def look(_: Any, __: None, operands: Operands) -> tuple[None, None]:
        shared, state, xs = operands
        found.append(step.trace(Operands(types_of(shared), types_of(state), row_types(xs))))
        return None, None

    def enter() -> None:
        state = row(split.apart(operands.state), 0) if split else operands.state
        distribute(look, mesh, axis, None, Operands(operands.shared, state, unsplit(operands.xs)))

    if mesh is None:
        enter()
    else:
        jax.eval_shape(enter)
    return found[0]


def pose(
    step: Step,
    operands: Operands,
    traced: Traced,
    depth: int,
    solvers: tuple[Solver, Solver],
    reverse: bool = False,
    unroll: int | bool = 1,
) -> Problem:
    mesh, axis = common_mesh(*solvers)
    device = expected_device(mesh)
    obstacle = obstacle_in(traced.body)
    has_effects = obstacle is Status.EFFECTS
    if mesh is not None and (has_effects or _sums_over(axis, traced)):
        mesh, obstacle = None, obstacle or Status.TYPES
        traced = trace_on(step, operands, None, axis)
    devices = 1 if mesh is None else mesh.shape[axis]
    body = traced.body if has_effects else traced.body.inlined
    varying = [x.manual_axis_type.varying for x in body.input_types.state]
    state = list(map(inputs.typed_like, operands.state, body.input_types.state))
    state = list(map(vary, state, [x - {axis} for x in varying] if mesh else varying))
    operands = operands._replace(state=state)
    if len(set(varying)) != 1:
        obstacle = obstacle or (Status.TYPES if state else Status.TOO_SHORT)

    pairs = zip(body.inputs.state, body.outputs.state, strict=True)
    unchanged = [x is y and not has_effects for x, y in pairs]
    slim = body.sharing(unchanged) if any(unchanged) else body
    workload = Workload.of(slim if devices == 1 else body, depth, *device, devices)
    workload, layout, coupling = _lay_out(step, operands, body, solvers, workload, obstacle)
    if mesh is None and not is_named():
        layout = with_other_platform(layout, *solvers, workload, obstacle)
    split = None
    if layout.microbatches > 1:
        split = Split.of(types_of(state), body.output_types.ys, layout.microbatches)
        traced = trace_on(step, operands, mesh, axis, split)
    methods = [x.method for x in (layout.forward, layout.adjoint) if x.spacing]
    if any(method.by_example for method in methods):
        layout = dataclasses.replace(layout, examples=_independent_examples(step, operands, slim))
    if split or any(layout.stride > 1 or method._coarse_rules() for method in methods):
        unchanged = [False] * len(state)
    else:
        traced = traced._replace(body=slim)
    placement = mesh if devices > 1 else None, axis, split, coupling
    return Problem(step, operands, traced, unchanged, workload, layout, *placement, reverse, unroll)


def _lay_out(
    step: Step,
    operands: Operands,
    body: Body,
    solvers: tuple[Solver, Solver],
    workload: Workload,
    obstacle: Status | None,
) -> tuple[Workload, Layout, str | None]:
    """A layout that splits the batch only as far as the step allows, and why no further."""
    states = variables(body.inputs.state + body.outputs.state)
    saves_states = any(among(y, states) for y in body.outputs.ys)
    examples, coupling = workload.examples, None
    while True:
        layout = lay_out(*solvers, workload, saves_states, obstacle)
        count = layout.microbatches
        if count == 1 or not (coupling := step.coupling(operands, body.output_types.ys, count)):
            _warn_of_whole_batch(solvers, layout, workload, coupling)
            return workload, layout, coupling
        # Code such as `squeeze()` treats a single example differently, but not two.
        workload = dataclasses.replace(workload, examples=count // 2 if count == examples else 1)


def _independent_examples(step: Step, operands: Operands, body: Body) -> int:
    floats = [x for x in body.input_types.state if is_continuous(x)]
    size = batch_size(operands.state)
    if size == 1 or any(x.shape[:1] != (size,) for x in floats):
        return 1
    # An input as long as the batch may hold a row for each example, or be a square weight.
    readings = [x.shape[1:2] == (size,) for x in operands.xs], [False] * len(operands.xs)
    return size if any(step.keeps_apart(operands, own) for own in readings) else 1


def _sums_over(axis: str, traced: Traced) -> bool:
    """Whether the gradient of something that it closes over is summed inside every step."""
    body = traced.body
    is_typed = any(axis in x.manual_axis_type.varying for x in body.input_types.state)
    if not (is_typed and any(isinstance(x, jax.core.Tracer) for x in traced.closure)):
        return False
    shared = body.hoisted()[1].input_types.shared
    return any(is_continuous(x) and axis not in x.manual_axis_type.varying for x in shared)


def _warn_of_whole_batch(
    solvers: tuple[Solver, Solver], layout: Layout, workload: Workload, coupling: str | None
) -> None:
    asked = any(isinstance(s, Pipeline) and s.microbatches > 1 for s in solvers)
    is_whole = Status.WHOLE_BATCH in (layout.forward.status, layout.adjoint.status)
    if asked and is_whole and (coupling or workload.examples > 1):
        reason = coupling or "the other pass is solved by MGRIT, which needs it whole"
        warnings.warn(
            f"Pipeline does not split the batch, because {reason}. The result is exact, but the "
            "devices take turns.",
            stacklevel=6,
        )
