"""Hands a loop to the method that its plan names."""

import jax.numpy as jnp

from lpjax._varying import vary, varying_axes
from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.driver import solve_iteratively
from lpjax.solvers._core.interface import Iterative
from lpjax.solvers._core.loop import Inputs, Loop, Outputs, Pass
from lpjax.solvers._core.recompute import chain_of
from lpjax.solvers._core.residual import agreeing_axes, residual_dtype
from lpjax.solvers._core.status import Progress, Report, Status
from lpjax.solvers._core.sweep import solve_serially
from lpjax.solvers._methods.pipeline.turns import take_turns
from lpjax.solvers._programs.body import Results
from lpjax.solvers._trees import Leaves, repeated, zeros_like, zeros_of


def run_as_planned(loop: Loop, inputs: Inputs) -> Outputs:
    chain = chain_of(loop, inputs.operands)
    if loop.plan.spacing and isinstance(loop.plan.method, Iterative):
        return solve_iteratively(loop.plan.method, chain, inputs.guess)
    return Outputs(_in_order(chain), None)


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
    if loop.plan.spacing:
        axes = varying_axes(state) - (agreeing_axes(loop) - {loop.ring.axis})
        progress = vary(exact_progress(loop.plan, state, loop.members), axes)
        report = Report(repeated(zeros_like(state), loop.length // loop.plan.spacing), progress)
    return Outputs(_blank_results(loop, state), report)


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
    _, ys, sums = zeros_of(loop.body.output_types)
    state = zeros_like(state)
    if loop.microbatches > 1 and not loop.is_adjoint:
        ys = repeated(ys, loop.microbatches)
    kept = repeated(state, loop.length // loop.stride) if loop.keeps_states else []
    return Results(state, repeated(ys, loop.length) + kept, sums)
