"""A solve whose layers have statistics and random draws."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from lpjax.models._model import Solve, has_mesh
from lpjax.solvers import Solver

# (layer, u, dt) -> (next u, what the layer writes). Statistics and keys come in with the weights.
StatefulStep = Callable[[Any, Any, Any], tuple[Any, Any]]


def solve_stateful(
    step: StatefulStep,
    layers: Any,
    u0: Any,
    *,
    update: bool,
    differentiable: bool,
    t_final: Any,
    solver: Solver,
    adjoint: Solver | None,
    solve: Solve,
) -> tuple[Any, Any]:
    """Return the last state, and with `update` what every layer writes; without it, `{}`.

    A solver evaluates a layer many times, mostly at states that are not yet right, so what it
    writes comes from one more evaluation at the final ones. `differentiable` lets gradients flow
    through that.
    """
    solution = solve(
        lambda layer, u, dt: step(layer, u, dt)[0],
        layers,
        u0,
        t_final=t_final,
        solver=solver,
        adjoint=adjoint,
        save_states=update,
    )
    if not update:
        return solution.final, {}

    inputs = jax.tree.map(lambda states: states[:-1], solution.states)
    depth = len(jax.tree.leaves(inputs)[0])
    dt = jnp.asarray(1.0 if t_final is None else t_final / depth)

    def written(arguments: Any) -> Any:
        layer, u = arguments
        return step(layer, u, dt)[1]

    # A loop stays in a CPU's cache, but could not be split over devices.
    looped = jax.default_backend() == "cpu" and not has_mesh(solver, adjoint)
    each = functools.partial(lax.map, written) if looped else jax.vmap(written)
    arguments = layers, inputs
    return solution.final, each(arguments if differentiable else lax.stop_gradient(arguments))
