"""Forward mode."""

from collections.abc import Callable

import jax

from lpjax._linear import Sparse
from lpjax.solvers._autodiff.linearise import picked, present
from lpjax.solvers._autodiff.primitive import run_loop
from lpjax.solvers._autodiff.recording import Record, Recording
from lpjax.solvers._core.loop import Inputs
from lpjax.solvers._programs.body import Operands, Results, flat
from lpjax.solvers._trees import Leaves, cut, spread, zeros_like


def push(recording: Recording, record: Record, given: Sparse) -> Sparse:
    """The tangents of the loop's results, from those of the operands."""
    loop, linear = recording.loop, recording.linear
    shared, state, xs = record.operands
    # The closure of the derivative rules follows the shared operands, and the probe the tangents.
    values = flat((shared[: len(linear.moving.shared)], state, xs))
    dense = [zeros_like(x) if t is None else t for x, t in zip(values, given, strict=False)]
    tangents = picked(Operands(*cut(dense, *map(len, linear.moving[:2]))), linear.moving)
    changes = Results(*map(present, linear.changes))
    if loop.plan.spacing and loop.stride == 1 and tangents.state:
        # The tangents are a chain of their own, which the forward pass's solver solves.
        body, tape = linear.tangent(recording.tape), recording.tapes(shared, xs, record.stored)
        long_steps, shared = recording.long_steps(
            loop.plan, shared + tangents.shared, linear.moving.state, _push_forward
        )
        loop = loop.replace(body=body, long_steps=long_steps, is_affine=True)
        operands = Operands(shared, tangents.state, xs + tape + tangents.xs)
    else:
        # Repeating the steps beside their tangents needs no tape.
        inputs = Operands(*map(list.__add__, linear.inputs, linear.tangents))
        body = linear.cut(inputs, changes._replace(state=linear.outputs.state + changes.state))
        operands = Operands(*map(list.__add__, record.operands, tangents))
        plan = loop.plan.in_order()
        loop = loop.replace(body=body, plan=plan, long_steps={}, weights=len(operands.xs))
    final, ys, saved = run_loop(loop, Inputs(operands)).results
    primals = len(final) - len(changes.state)
    return spread(recording.changes, final[primals:] + ys + saved[primals:])


def _push_forward(step: Callable[[Leaves], Leaves], at: Leaves, tangent: Leaves) -> Leaves:
    return jax.jvp(step, (at,), (tangent,))[1]
