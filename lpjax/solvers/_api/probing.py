"""Getting the reports of backward passes out of a gradient.

Each solve in a loss takes marked zeros: one set is added to its start, and one is its probe. The
marks then become arguments of the traced loss, whose gradients are the adjoint and its report.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from lpjax.solvers._api.posing import pose_solve
from lpjax.solvers._api.problem import Problem
from lpjax.solvers._api.scan import PlainScan, pose_scan, scan_with_report
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._api.solve import solve, with_states
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._trees import Leaves, add, is_continuous, pick, put, spread, zeros_like, zeros_of

_MARK = "lpjax probe"
# JAX cannot reverse these, which matters only if the leaf that they read is differentiated.
_ONE_WAY = jaxprs.names("ffi_call io_callback pure_callback while")


class Probes:
    def __init__(self, guesses: list[tuple[Solution, Solution]] | None) -> None:
        self._guesses = guesses
        self._solutions: list[Solution] = []
        self._readers: list[Callable[..., Solution]] = []
        self._marks: list[Any] = []

    def stand_ins(self, names: list[str]) -> dict[str, Callable[..., Any]]:
        level = core.get_opaque_trace_state()

        def bound(function: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
            if core.get_opaque_trace_state() != level:
                raise TypeError(
                    "value_and_grad cannot report on a solve inside a jit, vmap or loop within "
                    "the loss. Put that transformation around value_and_grad, or call lpjax.solve "
                    "there."
                )
            call = inspect.signature(function).bind(*args, **kwargs)
            call.apply_defaults()
            return call.arguments

        def own_solve(*args: Any, **kwargs: Any) -> Solution:
            arguments = bound(solve, *args, **kwargs)
            guess = arguments.pop("guess")
            solution = with_states(self.solve(pose_solve(**arguments), guess))
            self._solutions[-1] = dataclasses.replace(solution, _ys=None)
            return solution

        def own_scan(*args: Any, **kwargs: Any) -> Any:
            arguments = bound(scan_with_report, *args, **kwargs)
            guess = arguments.pop("guess")
            solution = self.solve(pose_scan(**arguments), guess)
            return solution.final, solution._ys

        return {name: own_solve if name == "solve" else own_scan for name in names}

    def forward(self) -> tuple[Solution, ...]:
        made = len(self._solutions)
        if self._guesses is not None and len(self._guesses) != made:
            raise ValueError(f"guess holds {len(self._guesses)} solves, but the loss makes {made}.")
        return tuple(self._solutions)

    def as_arguments(self, jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, Leaves]:
        """`jaxpr` with the marked zeros as its last arguments, and those zeros."""
        is_mark = [e.primitive.name == "name" and e.params["name"] == _MARK for e in jaxpr.eqns]
        marked = [equation.outvars[0] for equation in pick(jaxpr.eqns, is_mark)]
        equations = pick(jaxpr.eqns, [not x for x in is_mark])
        zeros = zeros_of([x.aval for x in marked])
        return jaxpr.replace(invars=[*jaxpr.invars, *marked], eqns=equations), zeros

    def adjoint(self, gradients: Leaves) -> tuple[Solution, ...]:
        reports = jax.tree.unflatten(jax.tree.structure(self._marks), gradients)
        return tuple(read(*report) for read, report in zip(self._readers, reports, strict=True))

    def solve(self, problem: Problem | PlainScan, guess: Solution | None) -> Solution:
        solution = self._solve(problem, guess)
        self._solutions.append(dataclasses.replace(solution, _ys=None))
        return solution

    def _solve(self, problem: Problem | PlainScan, guess: Solution | None) -> Solution:
        if isinstance(problem, PlainScan):
            self._marks.append(())
            self._readers.append(problem.report)
            return problem.solve(guess)
        count, guesses = len(self._solutions), self._guesses or []
        forward, adjoint = guesses[count] if count < len(guesses) else (None, None)
        mask, state = _reversible(problem), problem.operands.state
        nudge, probe = checkpoint_name(
            (zeros_like(pick(state, mask)), problem.blank_probe()), _MARK
        )

        def read(at_start: Leaves, report: Any) -> Solution:
            final = problem.step.state.treedef.unflatten(spread(mask, at_start))
            return problem.assemble(final, report, is_adjoint=True)

        self._marks.append((nudge, probe))
        self._readers.append(read)
        nudged = _starting_from(problem, put(state, mask, add(pick(state, mask), nudge)))
        return nudged.solve(guess or forward, adjoint, probe)


def _starting_from(problem: Problem, state: Leaves) -> Problem:
    return dataclasses.replace(problem, operands=problem.operands._replace(state=state))


def _reversible(problem: Problem) -> list[bool]:
    """The leaves of the start that have a gradient."""
    state = problem.operands.state
    floats = [is_continuous(x) for x in state]
    if not any(e.primitive.name in _ONE_WAY for e in jaxprs.equations(problem.traced.body.jaxpr)):
        return floats

    def has_gradient(index: int) -> bool:
        def total(leaf: Any) -> Any:
            start = [leaf if i == index else x for i, x in enumerate(state)]
            solution = _starting_from(problem, start).solve(None)
            results = filter(is_continuous, jax.tree.leaves((solution.final, solution._ys)))
            return sum(abs(x).sum() for x in results)

        try:
            jax.eval_shape(jax.grad(total), state[index])
        except (NotImplementedError, TypeError, ValueError):
            return False
        return True

    return [is_float and has_gradient(index) for index, is_float in enumerate(floats)]
