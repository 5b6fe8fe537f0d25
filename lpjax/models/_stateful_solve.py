"""A solve whose layers have statistics and random draws."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from lpjax.models._model import Solve
from lpjax.solvers import Solver
from lpjax.solvers.internal import WithOutputs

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

    What the layers write are the `ys` of a scan, so they come from the final states alone.
    `differentiable` lets gradients flow through them.
    """

    def with_writes(layer: Any, u: Any, dt: Any) -> tuple[Any, Any]:
        after, written = step(layer, u, dt)
        return after, (written if differentiable else lax.stop_gradient(written)) if update else {}

    options = {"t_final": t_final, "solver": solver, "adjoint": adjoint}
    solution = solve(WithOutputs(with_writes), layers, u0, **options, save_states=False)
    if not update or solution._ys is not None:
        return solution.final, solution._ys if update else {}

    # The caller's own `solve` has wrapped the step, which hides its `ys`.
    solution = solve(WithOutputs(with_writes), layers, u0, **options, save_states=True)
    inputs = jax.tree.map(lambda states: states[:-1], solution.states)
    dt = jnp.asarray(1.0 if t_final is None else t_final / len(jax.tree.leaves(inputs)[0]))
    return solution.final, jax.vmap(with_writes, (0, 0, None))(layers, inputs, dt)[1]
