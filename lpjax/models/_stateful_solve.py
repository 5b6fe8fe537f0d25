"""A solve whose layers have statistics and random draws."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.models._model import Solve, has_mesh
from lpjax.solvers import Solution, Solver

# (weights, statistics, u, dt) -> (next u, next statistics). Keys come in with the weights.
StatefulStep = Callable[[Any, Any, Any, Array], tuple[Any, Any]]


def solve_stateful(
    step: StatefulStep,
    params: Any,
    state: Any,
    u0: Any,
    *,
    update: bool,
    t_final: Any,
    solver: Solver,
    adjoint: Solver | None,
    solve: Solve,
) -> tuple[Solution, Any]:
    """Solve with every layer's `state` held fixed; with `update`, then advance each one once.

    A solver evaluates a layer many times, mostly at states that are not yet right, so the new
    statistics come from one more evaluation at the final ones.
    """
    update = update and bool(jax.tree.leaves(state))
    layers = params, lax.stop_gradient(state)
    solution = solve(
        lambda layer, u, dt: step(layer[0], layer[1], u, dt)[0],
        layers,
        u0,
        t_final=t_final,
        solver=solver,
        adjoint=adjoint,
        save_states=update,
    )
    if not update:
        return solution, state

    inputs = jax.tree.map(lambda states: states[:-1], solution.states)
    depth = len(jax.tree.leaves(inputs)[0])
    dt = jnp.asarray(1.0 if t_final is None else t_final / depth)

    def next_state(arguments: Any) -> Any:
        layer, u = arguments
        return step(layer[0], layer[1], u, dt)[1]

    # A loop stays in a CPU's cache, but could not be split over devices.
    looped = jax.default_backend() == "cpu" and not has_mesh(solver, adjoint)
    each = functools.partial(lax.map, next_state) if looped else jax.vmap(next_state)
    return solution, lax.stop_gradient(each(lax.stop_gradient((layers, inputs))))
