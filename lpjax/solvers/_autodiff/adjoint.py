"""Reverse mode: the adjoint is a chain that runs through the steps backwards.

Its step is the transpose of a step's tangent. The gradients of the inputs are its `ys`, and those
of the shared operands are its sums.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from lpjax._linear import Sparse
from lpjax._varying import vary, varying_axes
from lpjax.solvers._autodiff.linearise import has, of_each_step, picked, present
from lpjax.solvers._autodiff.primitive import run_loop
from lpjax.solvers._autodiff.recording import Record, Recording
from lpjax.solvers._core.loop import Inputs, Loop
from lpjax.solvers._core.status import Report, Status, obstacle_in
from lpjax.solvers._methods.run import exact_progress
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body, Operands, Results, flat
from lpjax.solvers._trees import (
    Leaves,
    add,
    cut,
    flipped,
    indices,
    is_continuous,
    merge_leading,
    pick,
    put,
    row,
    select_rows,
    spread,
    zeros_like,
    zeros_of,
)


def pull(recording: Recording, record: Record, cotangents: Sparse) -> Sparse:
    """The cotangents of the operands and the probe, from those of the loop's results."""
    forward, linear = recording.loop, recording.linear
    shared, start, weights = record.operands
    at_end, on_ys, on_saved = cut(cotangents, len(start), len(linear.outputs.ys))
    wanted = of_each_step(Results(has(at_end), has(on_ys), has(on_saved)))
    tangent, read = linear.pruned(linear.tangent(recording.tape), wanted)
    body, closure = _transposed(recording, tangent, read)
    if present(on_saved):
        body, stacks, slots = _with_sources(forward, body, pick(on_saved, read.state))
        closure, on_ys = closure + stacks, [*on_ys, slots]
    plan, live = recording.adjoint, read.state
    if plan.spacing and (obstacle := obstacle_in(body) if any(live) else Status.TOO_SHORT):
        plan = dataclasses.replace(plan, spacing=0, status=obstacle)
    long_steps, everything = recording.long_steps(plan, shared + closure, live, _pull_back)
    loop = forward.replace(
        body=body,
        ring=forward.ring.reversed(),
        plan=plan,
        long_steps=long_steps,
        replay=recording.step if forward.stride > 1 else None,
        is_adjoint=True,
        saves=(),
        # A backward rule of the caller's own need not be linear.
        is_affine=all(e.primitive.name != "custom_lin" for e in jaxprs.equations(tangent.jaxpr)),
    )

    # Padding must come last in this chain too, which is before the first step.
    weights, on_ys = forward.ring.roll((weights, present(on_ys)), forward.padding)
    tapes = recording.tapes(shared, weights, _rolled(forward, record.stored, start))
    seeds = [zeros_like(x) if ct is None else ct for x, ct in zip(start, at_end, strict=True)]
    floats = [is_continuous(x) for x in start]
    guess = record.guess and pick(record.guess, pick(live, floats))
    operands = Operands(everything, pick(seeds, live), weights + tapes + on_ys)
    results, report = run_loop(loop, Inputs(operands, guess if plan.spacing else None))

    gradients = results.sums, results.state, forward.ring.roll(results.ys, -forward.padding)
    pulled = flat(tuple(map(spread, read, gradients)))
    if record.probe is None:
        return pulled
    report = report or Report([], loop.ring.only_at(0, exact_progress(plan, start)))
    points, solved = record.probe.points, pick(live, floats)
    points = put(points, solved, report.points) if report.points else points
    report = jax.tree.map(
        lambda x, like: x.astype(like.dtype), Report(points, report.progress), record.probe
    )
    return pulled + jax.tree.leaves(vary(report, varying_axes(record.probe)))


def _transposed(recording: Recording, tangent: Body, read: Operands) -> tuple[Body, Leaves]:
    """The adjoint's body. Its inputs are the weights, the tape and the cotangents of the `ys`."""
    linear = recording.linear
    chosen = picked(read, linear.moving)
    zeros = Operands(*([x.aval for x in group] for group in linear.tangents))
    known = len(linear.inputs.xs) + len(recording.tape)

    def back(shared: Leaves, cotangent: Leaves, xs: Leaves) -> Results:
        xs, on_ys = cut(xs, known)
        blank = zeros_of(zeros)

        def of_read(values: Operands) -> Any:
            tangents = Operands(*map(put, blank, chosen, values))
            return jaxprs.evaluate(
                tangent.jaxpr, *shared, *tangents.shared, *tangents.state, *xs, *tangents.xs
            )

        (pulled,) = jax.linear_transpose(of_read, picked(blank, chosen))(cotangent + on_ys)
        return Results(pulled.state, pulled.xs, pulled.shared)

    state = pick(zeros.state, chosen.state)
    on_ys = [x.aval for x in tangent.jaxpr.outvars[len(state) :]]
    shared = [x.aval for x in linear.inputs.shared]
    return Body.trace(back, Operands(shared, state, tangent.input_types.xs[:known] + on_ys))


def _with_sources(forward: Loop, body: Body, on_saved: Sparse) -> tuple[Body, Leaves, Array]:
    """An adjoint's `body` that adds the cotangent of each saved state where it was saved.

    Also returns what that closes over, and its new last input: the row that each step adds. The
    spare row is never read, so its cotangent is zero.
    """
    stacks, slots, mask = present(on_saved), forward.slots(), has(on_saved)
    slot_type = jax.typeof(slots[0])
    if forward.microbatches > 1:
        stacks = merge_leading(stacks)
        slots = slots[:, None] + indices(forward.microbatches) * (len(forward.saves) + 1)

    def back(shared: Leaves, cotangent: Leaves, xs: Leaves) -> Results:
        pulled = body(shared, cotangent, xs)
        total = add(pick(pulled.state, mask), row(stacks, xs[-1]))
        return pulled._replace(state=put(pulled.state, mask, total))

    types = body.input_types
    return *Body.trace(back, types._replace(xs=[*types.xs, slot_type])), slots


def _pull_back(step: Callable[[Leaves], Leaves], at: Leaves, cotangent: Leaves) -> Leaves:
    return jax.vjp(step, at)[1](cotangent)[0]


def _rolled(forward: Loop, stored: Leaves, start: Leaves) -> Leaves:
    ring, shift = forward.ring, -(-forward.padding // forward.stride)
    stored = ring.roll(stored, shift)
    if forward.stride == 1 or not shift:
        return stored
    # The run that holds the first steps is replayed from the start.
    count = forward.length // forward.stride
    places = ring.position * count + flipped(indices(count), ring.backward)
    return select_rows(places >= shift, stored, start)
