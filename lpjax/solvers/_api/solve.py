"""`solve`: a scan with a time step, which returns a `Solution`."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from lpjax.solvers._api.auto import AUTO
from lpjax.solvers._api.hosting import hosted
from lpjax.solvers._api.posing import pose_solve
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._core.interface import Solver
from lpjax.solvers._core.options import StepFunction
from lpjax.solvers._trees import PyTree


def solve(
    step: StepFunction,
    params: PyTree,
    u0: PyTree,
    *,
    t_final: ArrayLike | None = None,
    times: ArrayLike | None = None,
    solver: Solver = AUTO,
    adjoint: Solver | None = None,
    guess: Solution | None = None,
    save_states: bool = False,
    save_layers: Sequence[int] | slice | ArrayLike | None = None,
    save_times: Sequence[float] | ArrayLike | None = None,
) -> Solution:
    """Run `u = step(params[n], u, dt)` for every layer `n`, in place of a `lax.scan`.

    Derivatives of any order reach `params`, `u0`, `t_final` and whatever `step` closes over.

    Args:
        step: one layer, `step(p, u, dt) -> u`. It keeps the structure, shapes and dtypes of `u`,
            and may be evaluated many times, so random keys must come in through `p` or `u`.
        params: a pytree whose every leaf has the layers on axis 0. Integers and keys are allowed.
        u0: the input state, a pytree.
        t_final: `dt` is `t_final / depth`, or 1 without it.
        times: in place of `t_final`, the time of each of the `depth + 1` states, for uneven steps.
            With it, `params` may be None.
        solver: `Serial`, `MGRIT`, `Pipeline`, `Auto` or an `Iterative` of your own.
        adjoint: the solver of the backward pass; by default the same. If only one of the two has a
            mesh, both use it.
        guess: an earlier solution to start from. It helps if it has saved all states or comes
            from an `MGRIT` whose finest factor divides this one's; otherwise the solve starts cold.
        save_states: return the state before every layer too.
        save_layers: return only these of the `depth + 1` states, and hold no others for them:
            0 is `u0`, and `n` the state after `n` layers. Negative numbers count from the end.
        save_times: the same by their times, each of which must be that of a state to within a
            thousandth of a step. The choice of either must be known at compile time, and for
            `save_times` so must `t_final` or `times`.
    """
    pose = functools.partial(
        pose_solve,
        step,
        params,
        u0,
        t_final=t_final,
        times=times,
        save_states=save_states,
        save_layers=save_layers,
        save_times=save_times,
    )
    return with_states(hosted(pose, solver, adjoint, guess, (t_final, times)))


def with_states(solution: Solution) -> Solution:
    """Move the saved states out of the `ys`, and add the last."""
    before, ys = solution._ys
    states = solution.states
    if before is not None:
        states = jax.tree.map(lambda xs, x: jnp.concatenate([xs, x[None]]), before, solution.final)
    return dataclasses.replace(solution, states=states, _ys=ys)
