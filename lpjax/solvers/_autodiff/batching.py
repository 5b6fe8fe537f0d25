"""A loop under `vmap`."""

import dataclasses
from typing import Any

import jax
from jax import Array
from jax.extend import core

from lpjax.solvers._autodiff.primitive import Call, Map, run_loop
from lpjax.solvers._core.loop import Inputs, Loop, Outputs, Pass
from lpjax.solvers._core.status import Report, Status
from lpjax.solvers._methods.run import declined, run_plainly
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body, Operands, Results
from lpjax.solvers._trees import Leaves, PyTree, row_types, types_of, zeros_of

Axes = list[Any]  # an integer or None for each leaf


def batch(axis: Any, leaves: Leaves, dims: Axes, *, call: Call, **_: Any) -> tuple[Leaves, Axes]:
    if all(dim is None for dim in dims) and axis.name not in call.loop.body.hazards.axes:
        return call.bind(*leaves), [None] * len(call.types)
    if call.loop.adjoint is None:
        return _deferred(axis, leaves, dims, call)
    loop, (inputs, in_dims) = call.loop, map(call.inputs.unflatten, (leaves, dims))
    # An iteration would batch every leaf, such as the covariance that all members share.
    plan, adjoint = (
        _mapped(x, loop.outnumbers(x, axis.size)) for x in (loop.plan, call.loop.adjoint)
    )
    if plan is not loop.plan:
        inputs, in_dims = inputs._replace(guess=None), in_dims._replace(guess=None)
    loop = loop.replace(plan=plan, adjoint=adjoint)
    outputs, out_dims = _of_batched_body(axis, loop, inputs, in_dims)
    if plan is not call.loop.plan:
        blank = call.outputs.unflatten(zeros_of(call.types)).report
        outputs = outputs._replace(report=declined(loop, blank, Status.NOT_FASTER))
        out_dims = out_dims._replace(report=_everywhere(None, blank))
    return jax.tree.leaves(outputs), call.outputs.flatten_up_to(out_dims)


def _mapped(plan: Pass, is_outnumbered: bool) -> Pass:
    if plan.spacing:
        return plan.in_order() if is_outnumbered else plan
    if plan.elsewhere and plan.elsewhere.spacing:
        # The body is batched for this plan, and then no longer suits one that iterates.
        return dataclasses.replace(plan, elsewhere=plan.elsewhere.in_order())
    return plan


def _batched_axes(axis: Any, function: Any, in_axes: PyTree, *types: PyTree) -> PyTree:
    """The axis that `vmap` leaves each result with, or None."""
    found = []

    def look(*arguments: PyTree) -> None:
        found.append(jax.tree.map(lambda x: getattr(x, "batch_dim", None), function(*arguments)))

    jaxprs.trace(jax.vmap(look, in_axes, 0, axis.name, axis.size, axis.spmd_name), *types)
    return found[0]


def _deferred(axis: Any, leaves: Leaves, dims: Axes, call: Call) -> tuple[Leaves, Axes]:
    """Part of a derivative is mapped as it is, which gives each member its own."""
    out_dims = _batched_axes(axis, call.by(run_plainly), tuple(dims), *leaves)
    if call.loop.plan.reports:
        results, report = call.outputs.unflatten(out_dims)
        if any(dim is not None for dim in jax.tree.leaves(call.inputs.unflatten(dims).guess)):
            results = jax.tree.map(lambda dim: dim or 0, results, is_leaf=lambda x: x is None)
        report = jax.tree.map(lambda _: 0, report, is_leaf=lambda x: x is None)
        out_dims = call.outputs.flatten_up_to(Outputs(results, report))
    types = tuple(
        x if dim is None else core.unmapped_aval(axis.size, dim, x, axis.explicit_mesh_axis)
        for x, dim in zip(call.types, out_dims, strict=True)
    )
    name = axis.name if axis.name in call.loop.body.hazards.axes else f"lpjax {len(call.maps)}"
    mapping = Map(tuple(dims), tuple(out_dims), axis.size, name, axis.spmd_name)
    return call._replace(types=types, maps=(*call.maps, mapping)).bind(*leaves), out_dims


def _of_batched_body(
    axis: Any, loop: Loop, inputs: Inputs, dims: Inputs
) -> tuple[Outputs, Outputs]:
    """As in `lax.scan` the body is batched, so a shared weight gets a single gradient."""
    stacked = int(loop.microbatches > 1)
    assert loop.adjoint is not None
    iterates = bool(loop.plan.spacing or loop.adjoint.spacing)
    shared, state, xs = ([None if dim is None else 0 for dim in group] for group in dims.operands)
    if jax.tree.leaves(dims.guess):
        state = [0] * len(state)

    def move(leaves: Leaves, sources: Axes, wanted: Axes, place: int) -> Leaves:
        def one(x: Array, source: int | None, axis_wanted: int | None) -> Array:
            if axis_wanted is None or source == place:
                return x
            return jax.vmap(lambda x: x, source, place, axis_size=axis.size)(x)

        return list(map(one, leaves, sources, wanted))

    def every_member(tree: PyTree, sources: PyTree, place: int) -> PyTree:
        return jax.vmap(lambda x: x, (sources,), place, axis_size=axis.size)(tree)

    def operands_with(state: Axes) -> tuple[Operands, Operands]:
        wanted, places = (shared, state, xs), (0, stacked, 1)
        operands = Operands(*map(move, inputs.operands, dims.operands, wanted, places))
        state_types = (row_types if stacked else types_of)(operands.state)
        return operands, Operands(types_of(operands.shared), state_types, row_types(operands.xs))

    while True:
        found = _batched_axes(axis, loop.body, (shared, state, xs), *operands_with(state)[1])
        after, ys, _ = _everywhere(0, found)
        if (reached := [a if b is None else b for a, b in zip(state, after, strict=True)]) == state:
            break
        state = reached

    # An iteration judges each member by its whole state.
    inner_state, inner_ys = ([0] * len(axes) if iterates else axes for axes in (state, ys))
    operands, types = operands_with(inner_state)

    def batched(body: Body, ys: Axes, *span: Any) -> Body:
        in_axes = shared, inner_state, [None] * len(span) + xs
        mapped = jax.vmap(
            body, in_axes, Results(inner_state, ys, []), axis.name, axis.size, axis.spmd_name
        )
        return Body.trace(mapped, types._replace(xs=[*span, *types.xs]))[0]

    loop = loop.replace(
        body=batched(loop.body, inner_ys),
        long_steps={k: batched(x, [], x.input_types.xs[0]) for k, x in loop.long_steps.items()},
        members=(axis.size, *loop.members) if iterates else (),
    )
    guess = inputs.guess and move(inputs.guess, dims.guess or [], inner_state, 1)
    probe = None
    if inputs.probe and dims.probe and loop.adjoint and loop.adjoint.spacing:
        probe = Report(*map(every_member, inputs.probe, dims.probe, (1, 0)))
    results, report = run_loop(loop, Inputs(operands, guess, None, probe))

    def settle(leaves: Leaves, wanted: Axes, place: int) -> tuple[Leaves, Axes]:
        pairs = zip(leaves, wanted, strict=True)
        leaves = [
            jax.lax.index_in_dim(x, 0, place, False) if iterates and a is None else x
            for x, a in pairs
        ]
        return leaves, [None if a is None else place for a in wanted]

    final, final_dims = settle(results.state, state, stacked)
    outputs, output_dims = settle(results.ys, ys, 1 + stacked)
    saved, saved_dims = settle(results.sums, state if loop.saves else [], 1 + stacked)
    report_dims = report and Report(*jax.tree.map(_everywhere, (1, 0), tuple(report)))
    out_dims = Outputs(Results(final_dims, output_dims, saved_dims), report_dims)
    return Outputs(Results(final, outputs, saved), report), out_dims


def _everywhere(axis: int | None, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda _: axis, tree)
