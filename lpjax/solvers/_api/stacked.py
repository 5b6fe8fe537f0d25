"""Which of a function's arguments hold the layers of its solves."""

import dataclasses
from collections.abc import Callable
from numbers import Real
from typing import Any

import jax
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
    "convert_element_type copy name reshape rev sharding_constraint slice stop_gradient"
)


def stacked_leaves(function: Callable[[PyTree], Any], tree: PyTree) -> list[float | None]:
    """For each leaf of `tree`, the `dt` of a solve in `function(tree)` that steps along its axis 0.

    That is None without such a solve, and 1 unless its `t_final` is a plain number.
    """

    def marking(call: Call) -> Solution:
        if not isinstance(problem := call.problem, Problem):
            return call.run()
        dt = float(call.t_final) / problem.workload.depth if isinstance(call.t_final, Real) else 1.0
        marked = checkpoint_name(problem.operands.xs, f"{_MARK}{dt}")
        operands = problem.operands._replace(xs=marked)
        return dataclasses.replace(problem, operands=operands).solve(call.guess)

    def hosted(tree: PyTree) -> Any:
        with hosting(Serial(), run=marking):
            return function(tree)

    program, closure, _ = jaxprs.trace(hosted, tree)
    origins: dict[Any, int] = {x: leaf for leaf, x in enumerate(program.invars[len(closure) :])}
    found: list[float | None] = [None] * len(jax.tree.leaves(tree))
    for equation in jaxprs.inlined(program).eqns:
        name = equation.primitive.name
        if name in _ON_THE_WAY and jaxprs.among(source := equation.invars[0], origins):
            shapes: Any = source.aval, equation.outvars[0].aval
            if name == "slice" or shapes[0].shape[:1] == shapes[1].shape[:1]:
                origins[equation.outvars[0]] = origins[source]
            if name == "name" and equation.params["name"].startswith(_MARK):
                found[origins[source]] = float(equation.params["name"].removeprefix(_MARK))
    return found
