"""Hands a loop to the method that its plan names."""

import dataclasses

import jax
import jax.numpy as jnp

from lpjax._varying import vary, varying_axes
from lpjax.solvers._core.chain import Chain, agreeing_axes
from lpjax.solvers._core.driver import solve_iteratively
from lpjax.solvers._core.interface import Iterative
from lpjax.solvers._core.loop import Inputs, Loop, Outputs, Pass
from lpjax.solvers._core.recompute import chain_of
from lpjax.solvers._core.residual import residual_dtype
from lpjax.solvers._core.status import Progress, Report, Status
from lpjax.solvers._core.sweep import solve_serially
from lpjax.solvers._methods.pipeline.turns import take_turns
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Operands, Results
from lpjax.solvers._programs.peeling import peeled
from lpjax.solvers._programs.stages import Stages
from lpjax.solvers._programs.summing import Summation
from lpjax.solvers._trees import (
    Leaves,
    flipped,
    indices,
    pick,
    put,
    repeated,
    select_rows,
    zeros_like,
    zeros_of,
)

_LARGEST_BLOCK_BYTES = 2**32


def run_as_planned(loop: Loop, inputs: Inputs) -> Outputs:
    is_plain = loop.stride == loop.microbatches == 1 and not loop.long_steps
    if is_plain and (loop.plan.split or loop.plan.spacing):
        outputs = _in_parts(loop, inputs)
    else:
        outputs = _as_one(loop, inputs)
    return outputs._replace(report=outputs.report or blank_outputs(loop, inputs).report)


def _in_parts(loop: Loop, inputs: Inputs) -> Outputs:
    """The solver gets only the leaves that need it. Counters, keys and sums run apart, in order."""
    (shared, start, xs), body = inputs.operands, loop.body.written_out
    unchanged = [x is y for x, y in zip(body.inputs.state, body.outputs.state, strict=True)]
    carried = [not x for x in unchanged]
    shared, body = pick(start, unchanged) + shared, body.sharing(unchanged)
    parts, places = peeled(body)
    final, blank = loop.ring.only_at(0, start), blank_outputs(loop, inputs).report
    stacks: Leaves = []
    sums = repeated(final, len(loop.saves) + 1) if loop.saves else []
    report = None
    for leaves, part, is_main in parts:
        mask = put([False] * len(start), carried, leaves)
        operands = Operands(shared, pick(start, mask), xs[: len(body.inputs.xs)] + stacks)
        if is_main:
            guess = inputs.guess and pick(inputs.guess, mask)
            results, report = _in_stages(loop.replace(body=part), Inputs(operands, guess))
            if report and blank:
                report = report._replace(points=put(blank.points, mask, report.points))
        else:
            serial = loop.replace(body=part, plan=loop.plan.in_order())
            results = _in_stages(serial, Inputs(operands)).results
        final = put(final, mask, results.state)
        stacks = stacks + results.ys
        sums = put(sums, mask, results.sums) if loop.saves else sums + results.sums
    return Outputs(Results(final, [stacks[i] for i in places], sums), report)


def _in_stages(loop: Loop, inputs: Inputs) -> Outputs:
    """A CPU wants a split body in blocks that stay in cache, and an accelerator in just one.

    The solver then gets only the core of the body, however often it sweeps.
    """
    chain = chain_of(loop, inputs.operands)
    stages = Stages.of(loop.body) if chain.splits and not loop.plan.for_cpu else None
    if stages is None or stages.row_bytes * loop.length * loop.copies > _LARGEST_BLOCK_BYTES:
        return _as_one(loop, inputs)
    once, before, core, after = stages
    shared = jaxprs.evaluate(once, *chain.shared[: len(once.invars)])
    xs = chain.xs[: len(before.inputs.xs)]
    early = jax.vmap(lambda xs: before(shared, [], xs).ys, axis_size=loop.length)(xs)
    plan = dataclasses.replace(loop.plan, split=False, in_one_block=True)
    operands = Operands(shared, chain.start, early[: len(core.inputs.xs)])
    (state, kept, saved), report = _as_one(
        loop.replace(body=core, plan=plan), Inputs(operands, inputs.guess)
    )
    real = chain.is_real(flipped(indices(loop.length), loop.ring.backward))
    ys, sums = Summation(after)(shared, [*xs, *early, *kept], real, loop.length)
    ys = select_rows(real, ys, zeros_of(after.output_types.ys))
    return Outputs(Results(state, ys, saved or sums), report)


def _as_one(loop: Loop, inputs: Inputs) -> Outputs:
    chain, solver = chain_of(loop, inputs.operands), loop.plan.method
    if not (loop.plan.spacing and isinstance(solver, Iterative)):
        return Outputs(_in_order(chain), None)
    status = solver.declines(chain) if chain.start else Status.TOO_SHORT
    if loop.outnumbers(loop.plan):
        status = Status.NOT_FASTER
    if chain.length % chain.spacing and not chain.splits:
        status = status or Status.TYPES
    if status is None:
        return solve_iteratively(solver, chain, inputs.guess)
    results = _in_order(chain_of(loop.replace(plan=loop.plan.in_order()), inputs.operands))
    return Outputs(results, declined(loop, blank_outputs(loop, inputs).report, status))


def declined(loop: Loop, blank: Report | None, status: Status) -> Report | None:
    """The report of a pass that was planned to iterate, and does not."""
    if blank is None:
        return None
    progress = blank.progress._replace(status=jnp.full_like(blank.progress.status, status))
    return Report(blank.points, loop.ring.only_at(0, progress))


def run_plainly(loop: Loop, inputs: Inputs) -> Outputs:
    """The same results by scans alone, which JAX can differentiate and which may have effects."""
    results = _in_order(chain_of(loop, inputs.operands, guarded=True))
    return Outputs(results, blank_outputs(loop, inputs).report)


def _in_order(chain: Chain) -> Results:
    if chain.loop.microbatches > 1 or (chain.guarded and chain.ring.size > 1):
        return take_turns(chain, _blank_results(chain.loop, chain.start))
    return solve_serially(chain)


def blank_outputs(loop: Loop, inputs: Inputs) -> Outputs:
    """Zeros with the types of the outputs."""
    state, report = inputs.operands.state, None
    if loop.plan.reports:
        axes = varying_axes(state) - (agreeing_axes(loop) - {loop.ring.axis})
        progress = vary(exact_progress(loop.plan, state, loop.members), axes)
        report = Report(blank_points(loop.plan, state, loop.length), progress)
    return Outputs(_blank_results(loop, state), report)


def blank_points(plan: Pass, state: Leaves, length: int) -> Leaves:
    return repeated(zeros_like(state), length // plan.spacing) if plan.spacing else []


def exact_progress(plan: Pass, state: Leaves, members: tuple[int, ...] = ()) -> Progress:
    """The progress of a pass that has not iterated."""
    slots, dtype = getattr(plan.method, "max_iterations", 0), residual_dtype(state)
    return Progress(
        jnp.zeros(members, jnp.int32),
        jnp.zeros((*members, slots), dtype),
        jnp.zeros(members, dtype),
        jnp.full(members, Status.EXACT if plan.spacing else plan.status, jnp.int32),
    )


def _blank_results(loop: Loop, state: Leaves) -> Results:
    ys, sums = zeros_of(loop.body.output_types.ys), loop.blank_sums(state)
    state = zeros_like(state)
    if loop.microbatches > 1 and loop.saves:
        sums = [x.swapaxes(0, 1) for x in sums]
    if loop.microbatches > 1 and not loop.is_adjoint:
        ys = repeated(ys, loop.microbatches)
    kept = repeated(state, loop.length // loop.stride) if loop.keeps_states else []
    return Results(state, repeated(ys, loop.length) + kept, sums)
