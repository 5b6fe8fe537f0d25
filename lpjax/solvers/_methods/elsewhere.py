"""A pass that is compiled for another platform than the one it was traced for.

JAX names the platform only when it lowers a program, as in `jax.export`, and by then the types of a
pass's results are fixed. So the other platform's plan runs, and its results are fitted to them.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp

from lpjax._varying import vary, varying_axes
from lpjax.solvers._core.loop import Inputs, Loop, Outputs
from lpjax.solvers._core.recompute import ReplayingChain
from lpjax.solvers._core.status import Report, obstacle_in
from lpjax.solvers._methods.run import blank_outputs, declined, run_as_planned
from lpjax.solvers._trees import PyTree, cut, first_rows, flipped, padded, rows

Run = Callable[[Loop, Inputs], Outputs]


def run_elsewhere(loop: Loop, inputs: Inputs) -> Outputs:
    plan, blank = loop.plan.elsewhere, blank_outputs(loop, inputs).report
    assert plan is not None
    obstacle = obstacle_in(loop.body) if plan.spacing else None
    other = loop.replace(plan=plan.in_order() if obstacle else plan)
    granule = math.prod(plan.method._factors(loop.depth))
    length = -(-loop.depth // granule) * granule
    has_same_points = (plan.spacing, length) == (loop.plan.spacing, loop.length)
    inputs = Inputs(inputs.operands, inputs.guess if has_same_points else None)
    results, report = _without_stride(_with_length(length), other, inputs)
    if blank is None or report is None:
        return Outputs(results, declined(loop, blank, obstacle or plan.status))
    slots, history = blank.progress.residuals.shape[-1], report.progress.residuals
    history = jnp.pad(history, [(0, 0)] * (history.ndim - 1) + [(0, slots)])[..., :slots]
    progress = vary(report.progress._replace(residuals=history), varying_axes(blank.progress))
    return Outputs(results, Report(report.points if has_same_points else blank.points, progress))


def _with_length(length: int) -> Run:
    def run(loop: Loop, inputs: Inputs) -> Outputs:
        def resized(stacks: PyTree, count: int) -> PyTree:
            backward = loop.ring.backward
            return padded(first_rows(stacks, loop.depth, backward), count, backward)

        operands = inputs.operands._replace(xs=resized(inputs.operands.xs, length))
        results, report = run_as_planned(
            loop.replace(length=length), inputs._replace(operands=operands)
        )
        return Outputs(results._replace(ys=resized(results.ys, loop.length)), report)

    return run


def _without_stride(run: Run, loop: Loop, inputs: Inputs) -> Outputs:
    """Recomputing states spares a CPU's memory bus, but costs an accelerator kernels."""
    if loop.stride == 1:
        return run(loop, inputs)
    plain = loop.replace(stride=1, keeps_states=False, replay=None, long_steps={})
    if loop.replay:
        xs = ReplayingChain(loop, inputs.operands, guarded=False).with_tapes()
        return run(plain, inputs._replace(operands=inputs.operands._replace(xs=xs)))
    if not loop.keeps_states:
        return run(plain, inputs)
    body, backward = loop.body, loop.ring.backward
    outputs = body.outputs._replace(ys=[*body.outputs.ys, *body.inputs.state])
    results, report = run(plain.replace(body=body.section(body.inputs, outputs)), inputs)
    ys, states = cut(results.ys, len(body.outputs.ys))
    kept = rows(flipped(states, backward), slice(loop.depth % loop.stride, None, loop.stride))
    return Outputs(results._replace(ys=ys + flipped(kept, backward)), report)
