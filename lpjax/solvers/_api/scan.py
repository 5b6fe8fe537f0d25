"""`scan`: what `lax.scan` computes, by any solver."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from lpjax.solvers._api import inputs
from lpjax.solvers._api.auto import AUTO, Auto
from lpjax.solvers._api.hosting import hosted
from lpjax.solvers._api.posing import checked_solvers, pose, trace_on
from lpjax.solvers._api.problem import Problem, solution_of
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._api.step import Step
from lpjax.solvers._core.interface import Iterative, Solver
from lpjax.solvers._core.loop import Pass
from lpjax.solvers._core.status import Status
from lpjax.solvers._devices.distribute import distribute
from lpjax.solvers._methods.run import exact_progress
from lpjax.solvers._methods.serial import Serial
from lpjax.solvers._planning.cost import is_best_left_to_xla
from lpjax.solvers._planning.layout import common_mesh
from lpjax.solvers._programs.body import Operands
from lpjax.solvers._trees import PyTree

ScanBody = Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]


def scan(
    f: ScanBody,
    init: PyTree,
    xs: PyTree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    solver: Solver = AUTO,
    adjoint: Solver | None = None,
    _split_transpose: bool = False,  # This hint to `lax.scan` changes no value.
) -> tuple[PyTree, PyTree]:
    """`jax.lax.scan`, with the same arguments, values and derivatives. It returns `(carry, ys)`.

    What a solver cannot run in parallel it runs in order, and `scan_with_report` says why.

    Args:
        f: one step, `f(carry, x) -> (carry, y)`.
        init: the first carry, a pytree.
        xs: a pytree whose every leaf has the steps on axis 0, or None.
        length: the number of steps, which is needed without `xs`.
        reverse: go from the last `x` to the first.
        unroll: the steps in each trip of a serial loop.
        solver: any `Solver`. By default `Auto` chooses one.
        adjoint: the solver of the backward pass; by default the same.
    """
    return scan_with_report(f, init, xs, length, reverse, unroll, solver=solver, adjoint=adjoint)[0]


def scan_with_report(
    f: ScanBody,
    init: PyTree,
    xs: PyTree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    solver: Solver = AUTO,
    adjoint: Solver | None = None,
    guess: Solution | None = None,
) -> tuple[tuple[PyTree, PyTree], Solution]:
    """`scan`, and a `Solution` that says how it went: `(carry, ys), solution`.

    `guess` is such a solution from an earlier call, for an iterative solver to start from. For a
    report on the backward pass too, see `value_and_grad`.
    """
    pose = functools.partial(pose_scan, f, init, xs, length, reverse, unroll)
    solution = hosted(pose, solver, adjoint, guess)
    return (solution.final, solution._ys), dataclasses.replace(solution, _ys=None)


class PlainScan(NamedTuple):
    """A call that is left to `lax.scan`, in the place of a `Problem`."""

    arguments: tuple[Any, ...]
    plan: Pass

    def solve(self, guess: Solution | None) -> Solution:
        final, ys = lax.scan(*self.arguments)
        return dataclasses.replace(self.report(final), _ys=ys)

    def report(self, final: PyTree = None) -> Solution:
        return solution_of(final, exact_progress(self.plan, []), None, self.plan, 0)


def pose_scan(
    f: ScanBody,
    init: PyTree,
    xs: PyTree,
    length: Any,
    reverse: bool,
    unroll: int | bool,
    solver: Solver,
    adjoint: Solver | None,
) -> Problem | PlainScan:
    solvers = checked_solvers(solver, adjoint)
    mesh, axis = common_mesh(*solvers)
    if mesh is not None:  # A mesh that cannot be used here is an error, not a reason to fall back.
        jax.eval_shape(lambda: distribute(lambda *_: (None, None), mesh, axis, None, None))
    status, traced = Status.TYPES, None
    # Whatever is wrong with a call, `lax.scan` gives the verdict, in the words that users know.
    with contextlib.suppress(TypeError, ValueError):
        leaves, xs_structure = inputs.flatten(xs, "xs")
        state, state_structure = inputs.flatten(init, "init")
        lengths = {
            x.shape[0] if x.ndim else None for x in jax.tree.leaves(xs_structure.build(leaves))
        }
        depth: Any
        (depth,) = lengths if length is None else lengths | {int(length)}
        if operator.index(unroll) < 0:
            raise ValueError(unroll)
        if depth == 0:
            status = Status.TOO_SHORT
        elif isinstance(depth, int) and depth > 0 and not jax.config.values["jax_disable_jit"]:
            step = Step(lambda x, u, _: _pair(f(u, x)), xs_structure, state_structure, timed=False)
            operands = Operands([jnp.asarray(1.0)], state, leaves)
            traced = trace_on(step, operands, mesh, axis)
    if traced and not traced.body.hazards.effects:
        problem = pose(step, operands, traced, depth, solvers, bool(reverse), unroll)
        is_our_choice = mesh is None and all(isinstance(x, Auto) for x in solvers)
        if not (is_our_choice and is_best_left_to_xla(problem.workload)):
            return problem
        status = Status.NOT_FASTER
    elif traced:
        status = Status.EFFECTS
    status = Status.EXACT if isinstance(solver, Serial) else status
    method = solver if isinstance(solver, Iterative) else Serial()
    return PlainScan((f, init, xs, length, reverse, unroll), Pass(method, False, 0, status))


def _pair(result: Any) -> tuple[PyTree, PyTree]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("The body of a scan returns a pair.")
    return result[0], result[1]
