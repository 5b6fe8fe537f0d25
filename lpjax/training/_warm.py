"""Evaluating a loss, without its gradient, from the states of an earlier evaluation."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from lpjax.solvers import Solution, solve

Solutions = tuple[Solution, ...]


def evaluate_from(
    guess: Solutions | None, loss: Callable[..., Any], *args: Any
) -> tuple[Any, Solutions]:
    """Return `loss(*args, solve=...)` and the solution of each solve, which is the next guess."""
    solutions: list[Solution] = []

    def warm_solve(*args: Any, **kwargs: Any) -> Solution:
        if guess is not None and kwargs.get("guess") is None:
            kwargs["guess"] = guess[len(solutions)]
        solution = solve(*args, **kwargs)
        solutions.append(dataclasses.replace(solution, _ys=None))
        return solution

    return loss(*args, solve=warm_solve), tuple(solutions)


def zero_result(function: Callable[..., Any], *args: Any) -> Any:
    """Zeros like `function(*args)`. As a first guess, they save compiling for a call with none."""
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(function, *args))
