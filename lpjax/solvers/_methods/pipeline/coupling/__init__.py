"""Whether a step treats the examples of a batch independently, so that the batch can be split.

The step and its VJP are traced at a batch size that is an unusual prime, which marks the batch
axis of every value. That program must leave the axis alone, and be the same at the real sizes.
"""

import functools
from collections.abc import Callable

import jax
from jax.extend import core

from lpjax.solvers._methods.pipeline.coupling.batch_axis import BatchAxis
from lpjax.solvers._methods.pipeline.coupling.flow import fault
from lpjax.solvers._methods.pipeline.coupling.sameness import is_same
from lpjax.solvers._trees import Leaves, is_continuous, pick, put

_PRIMES = (1013, 1019, 1021, 1031, 1033)


def coupling(
    step: Callable[[Leaves], Leaves], state: Leaves, batched: list[bool], part: int
) -> str | None:
    """Why axis 0 of the `batched` leaves cannot be split into parts of this size, if it cannot."""

    def at_size(size: int) -> core.ClosedJaxpr:
        shapes = [
            jax.ShapeDtypeStruct((size, *x.shape[1:]) if split else x.shape, x.dtype)
            for x, split in zip(state, batched, strict=True)
        ]
        cotangent = pick(shapes, [is_continuous(x) for x in state])
        return jax.make_jaxpr(functools.partial(_both_passes, step))(shapes, cotangent)

    size = len(pick(state, batched)[0])
    try:
        whole = at_size(size)
    except Exception as error:  # Whatever the step raises, it is only a reason not to split.
        return f"the step's VJP, which the check needs, cannot be formed: {_first_line(error)}"
    try:
        prime = next(p for p in _PRIMES if not BatchAxis(p).is_in(whole.jaxpr))
        marked, small = at_size(prime), at_size(part)
    except Exception as error:
        return (
            "the step or its VJP fails at another batch size (the examples must be on axis 0, and "
            f"arrays with a value for each belong in u0): {_first_line(error)}"
        )

    axis = BatchAxis(prime)
    if reason := fault(marked, axis, len(state)):
        return reason
    if not (is_same(marked, axis, whole, size) and is_same(marked, axis, small, part)):
        return "the step or its VJP depends on the number of examples"
    return None


def _both_passes(step: Callable[[Leaves], Leaves], state: Leaves, cotangent: Leaves) -> Leaves:
    """The next state, then the gradients of the floats in the state and in the closure."""
    program = jax.make_jaxpr(step)(state)
    if [x.shape for x in program.out_avals] != [x.shape for x in state]:
        raise ValueError("it changes the state's shape")
    operands = [*state, *program.consts]
    # NumPy's constants never get a gradient, and a custom VJP that holds one would refuse to.
    moving = [isinstance(x, jax.Array) and is_continuous(x) for x in operands]

    def evaluate(picked: Leaves) -> tuple[Leaves, Leaves]:
        given = put(operands, moving, picked)
        after = jax.core.eval_jaxpr(program.jaxpr, given[len(state) :], *given[: len(state)])
        return [x for x in after if is_continuous(x)], after

    _, pullback, after = jax.vjp(evaluate, pick(operands, moving), has_aux=True)
    return [*after, *pullback(cotangent)[0]]


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
