"""Which of a function's arguments hold the layers of its solves."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from lpjax.solvers._api.hosting import Call, hosting
from lpjax.solvers._api.problem import Problem
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._methods.serial import Serial
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._trees import PyTree

_MARK = "lpjax layers, dt="
# What may lie between an array of layers and its solve, provided that axis 0 stays in place.
_ON_THE_WAY = jaxprs.names(
    """abs add broadcast_in_dim convert_element_type copy div exp integer_pow log logistic max min
    mul name neg reshape rev rsqrt select_n sharding_constraint slice sqrt stop_gradient sub tanh
    transpose"""
)


def stacked_leaves(function: Callable[[PyTree], Any], tree: PyTree) -> list[float | None]:
    """For each leaf of `tree`, the `dt` of a solve in `function(tree)` that steps along its axis 0.

    That is None without such a solve, and NaN if its steps are uneven or not known until it runs.
    """

    def marking(call: Call) -> Solution:
        if not isinstance(problem := call.problem, Problem):
            return call.run()
        dt = _step_size(*call.clock, problem.workload.depth)
        marked = checkpoint_name(problem.operands.xs, f"{_MARK}{dt}")
        operands = problem.operands._replace(xs=marked)
        return dataclasses.replace(problem, operands=operands).solve(call.guess)

    def hosted(tree: PyTree) -> Any:
        with hosting(Serial(), run=marking):
            return function(tree)

    program, closure, _ = jaxprs.trace(hosted, tree)
    origins: dict[Any, set[int]] = {x: {n} for n, x in enumerate(program.invars[len(closure) :])}
    found: list[float | None] = [None] * len(jax.tree.leaves(tree))
    for equation in jaxprs.inlined(program).eqns:
        if (name := equation.primitive.name) not in _ON_THE_WAY:
            continue
        sources = [x for x in jaxprs.variables(equation.invars) if _keeps_axis(equation, x)]
        leaves = origins[equation.outvars[0]] = {n for x in sources for n in origins.get(x, ())}
        if name == "name" and equation.params["name"].startswith(_MARK):
            for leaf in leaves:
                found[leaf] = float(equation.params["name"].removeprefix(_MARK))
    return found


def _keeps_axis(equation: Any, source: Any) -> bool:
    order = equation.params.get("permutation") or equation.params.get("broadcast_dimensions")
    before, after = source.aval.shape[:1], equation.outvars[0].aval.shape[:1]
    is_as_long = before == after or equation.primitive.name == "slice"
    return bool(before) and is_as_long and not (order and order[0])


def _step_size(t_final: Any, times: Any, depth: int) -> float:
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((t_final, times))):
        return np.nan
    if times is None:
        return 1.0 if t_final is None else float(t_final) / depth
    steps = np.diff(np.asarray(times, float))
    return steps.mean() if np.allclose(steps, steps.mean(), rtol=1e-2, atol=0) else np.nan
