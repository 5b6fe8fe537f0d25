"""Whether a step treats the examples of a batch independently, so that the batch can be split.

The step and its VJP are traced at a batch size that is an unusual prime, which marks the batch
axis of every value. That program must leave the axis alone, and be the same at the real sizes.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from lpjax.solvers._batch_axis import BatchAxis
from lpjax.solvers._state import Leaves, is_continuous, pick, put
from lpjax.solvers._step import equations

_PRIMES = (1013, 1019, 1021, 1031, 1033)
# Whether JAX needs these depends on which axes have length 1.
_OPTIONAL = ("broadcast_in_dim", "reduce_sum", "reshape", "squeeze")


def coupling(
    step: Callable[[Leaves], Leaves], state: Leaves, batched: list[bool], part: int
) -> str | None:
    """Why axis 0 of the `batched` leaves cannot be split into parts of this size, if it cannot."""

    def at_size(size: int, function: Callable[..., Any] = _both_passes) -> core.ClosedJaxpr:
        shapes = [
            jax.ShapeDtypeStruct((size, *x.shape[1:]) if split else x.shape, x.dtype)
            for x, split in zip(state, batched, strict=True)
        ]
        return jax.make_jaxpr(functools.partial(function, step))(shapes)

    try:
        whole = at_size(len(pick(state, batched)[0]))
        prime = next(p for p in _PRIMES if not BatchAxis(p).is_in(whole.jaxpr))
        marked, small = at_size(prime), at_size(part)
    except Exception as error:  # Whatever the step raises, it is only a reason not to split.
        return (
            "the step or its VJP fails at another batch size (the examples must be on axis 0, and "
            f"arrays with a value for each belong in u0): {str(error).partition(chr(10))[0]}"
        )

    # Gradients of values with no batch axis are sums over it, and are checked by linearity instead.
    used = [True] * len(state) + pick(batched, [is_continuous(x) for x in state])
    used += [False] * (len(marked.out_avals) - len(used))
    per_example, axis = dce_jaxpr(marked.jaxpr, used, instantiate=True)[0], BatchAxis(prime)
    for equation in equations(per_example):
        if not axis.is_left_alone(equation):
            return f"the step or its VJP may mix the examples, in {equation.primitive.name!r}"
    if not _outline(whole) == _outline(marked) == _outline(small):
        return "the step or its VJP depends on the number of examples"
    try:
        at_size(prime, _transposed_pullback)
    except Exception:
        return "a backward rule in the step may not be linear in its cotangent"
    return None


def _linearised(step: Callable[[Leaves], Leaves], state: Leaves) -> tuple[Leaves, Leaves, Any]:
    """The next state, its floats, and their pullback to those of the state and the closure."""
    program = jax.make_jaxpr(step)(state)
    if [x.shape for x in program.out_avals] != [x.shape for x in state]:
        raise ValueError("it changes the state's shape")
    operands = [*state, *map(jax.numpy.asarray, program.consts)]
    floats = [is_continuous(x) for x in operands]

    def evaluate(picked: Leaves) -> tuple[Leaves, Leaves]:
        given = put(operands, floats, picked)
        after = jax.core.eval_jaxpr(program.jaxpr, given[len(state) :], *given[: len(state)])
        return [x for x in after if is_continuous(x)], after

    moving, pullback, after = jax.vjp(evaluate, pick(operands, floats), has_aux=True)
    return after, moving, pullback


def _both_passes(step: Callable[[Leaves], Leaves], state: Leaves) -> Leaves:
    after, cotangent, pullback = _linearised(step, state)
    return [*after, *pullback(cotangent)[0]]


def _transposed_pullback(step: Callable[[Leaves], Leaves], state: Leaves) -> Any:
    _, cotangent, pullback = _linearised(step, state)
    return jax.linear_transpose(pullback, cotangent)(pullback(cotangent))


def _outline(program: core.ClosedJaxpr) -> list[Any]:
    """What must not change with the batch size: the operations, and the constants in them."""
    outline: list[Any] = [np.shape(x) for x in program.consts]
    for equation in equations(program.jaxpr):
        if equation.primitive.name not in _OPTIONAL:
            outline.append((equation.primitive.name, _literals(equation.invars)))
    return outline


def _literals(variables: Sequence[Any]) -> list[bytes]:
    return [np.asarray(x.val).tobytes() for x in variables if isinstance(x, core.Literal)]
