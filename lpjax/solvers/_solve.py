"""The front door."""

from jax.typing import ArrayLike

from lpjax.solvers._auto import Auto
from lpjax.solvers._interface import Solver
from lpjax.solvers._problem import Problem
from lpjax.solvers._solution import Solution
from lpjax.solvers._state import PyTree
from lpjax.solvers._tracing import StepFunction


def solve(
    step: StepFunction,
    params: PyTree,
    u0: PyTree,
    *,
    t_final: ArrayLike | None = None,
    times: ArrayLike | None = None,
    solver: Solver = Auto(),
    adjoint: Solver | None = None,
    guess: Solution | None = None,
    save_states: bool = False,
) -> Solution:
    """Run `u = step(params[n], u, dt)` for every layer `n`, in place of a `lax.scan`.

    Reverse-mode gradients reach `params`, `u0`, `t_final` and whatever `step` closes over. Call
    it under `jax.jit`; outside, every call compiles anew.

    Args:
        step: one layer, `step(p, u, dt) -> u`. It keeps the structure, shapes and dtypes of `u`,
            and may be evaluated many times, so random keys must come in through `p` or `u`.
        params: a pytree whose every leaf has the layers on axis 0. Integers and keys are allowed.
        u0: the input state, a pytree.
        t_final: `dt` is `t_final / depth`, or 1 without it.
        times: in place of `t_final`, the time of each of the `depth + 1` states, for uneven steps.
        solver: `Serial`, `MGRIT`, `Pipeline` or `Auto`.
        adjoint: the solver of the backward pass; by default the same.
        guess: an earlier solution to start from. It helps if it has saved states or comes from
            an `MGRIT` whose finest factor divides this one's; otherwise the solve starts cold.
        save_states: return the state before every layer too.
    """
    problem = Problem.pose(
        step,
        params,
        u0,
        t_final=t_final,
        times=times,
        solver=solver,
        adjoint=adjoint,
        save_states=save_states,
    )
    return problem.solve(guess)
