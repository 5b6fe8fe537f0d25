"""One optimiser step, compiled for a pair of solvers."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lpjax.solvers import Gradient, Solution, Solver, value_and_grad
from lpjax.training._network import forward
from lpjax.training._placement import Placement
from lpjax.training._state import State
from lpjax.training._task import measure

Metrics = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that is fixed in an update."""

    model: Any
    optimizer: optax.GradientTransformation
    task: str
    solver: Solver
    adjoint: Solver
    warm_start: bool = False
    tikhonov: float = 0.0
    time_derivative: float = 0.0
    reset_every: int = 100


def make_update(recipe: Recipe) -> jax.stages.Wrapped:
    """Build `update(state, inputs, labels) -> (state, metrics)`.

    The new state is laid out as the first one was, so the next call compiles nothing.
    """
    model, placement = recipe.model, Placement.of(recipe.solver, recipe.adjoint)

    def loss(
        params: Any, statistics: Any, key: Array, inputs: Array, labels: Array, *, solve: Any
    ) -> tuple[Array, Any]:
        solvers = {"solver": recipe.solver, "adjoint": recipe.adjoint, "solve": solve}
        outputs, statistics = forward(model, params, statistics, inputs, key, **solvers)
        losses, correct = measure(recipe.task, outputs, labels)
        penalty = model.penalty(
            params, tikhonov=recipe.tikhonov, time_derivative=recipe.time_derivative
        )
        return losses.mean() + penalty, (None if correct is None else correct.mean(), statistics)

    def update(state: State, inputs: Array, labels: Array) -> tuple[State, Metrics]:
        key = jax.random.fold_in(state.key, state.step)
        gradient = value_and_grad(loss, has_aux=True)(
            state.params, _statistics(recipe, state), key, inputs, labels, guess=state.warm_start
        )
        accuracy, statistics = gradient.aux
        updates, opt_state = recipe.optimizer.update(gradient.grad, state.opt_state, state.params)
        params = _keep_frozen(model, state.params, optax.apply_updates(state.params, updates))
        guess = _as_guess(gradient) if recipe.warm_start else None
        state = State(params, opt_state, state.step + 1, statistics, state.key, guess)
        metrics = {
            "loss": gradient.value,
            "accuracy": accuracy,
            **_diagnostics("forward", gradient.forward),
            **_diagnostics("adjoint", gradient.adjoint),
        }
        if placement.mesh is None:
            return state, metrics
        return jax.lax.with_sharding_constraint(
            (state, metrics), (placement.layout(state), placement.layout(metrics))
        )

    return jax.jit(update)


def _statistics(recipe: Recipe, state: State) -> Any:
    """Resetting as the next step begins leaves results and checkpoints with what was validated."""
    if not hasattr(recipe.model, "reset_state"):
        return state.statistics
    due = (state.step > 0) & (state.step % recipe.reset_every == 0)
    fresh = recipe.model.reset_state(state.statistics)
    return jax.tree.map(functools.partial(jnp.where, due), fresh, state.statistics)


def _keep_frozen(model: Any, old: Any, new: Any) -> Any:
    """Weight decay and constraints would move a frozen weight even without a gradient."""
    if not hasattr(model, "trainable"):
        return new
    return jax.tree.map(lambda free, a, b: b if free else a, model.trainable(old), old, new)


def _as_guess(gradient: Gradient) -> Gradient:
    """Drop what the next solves do not read, above all the gradient and the saved states."""
    unread: dict[str, Any] = dict.fromkeys(
        ("states", "iterations", "residuals", "residual", "converged")
    )
    forward, adjoint = (
        tuple(dataclasses.replace(solution, **unread) for solution in solutions)
        for solutions in (gradient.forward, gradient.adjoint)
    )
    nothing: Any = None
    return Gradient(nothing, None, None, forward, adjoint)


def _diagnostics(name: str, solutions: tuple[Solution, ...]) -> Metrics:
    """The worst of the step's solves. Without any, a pass is as exact as a serial one."""
    cycles, residual, converged = jnp.int32(0), jnp.asarray(0.0), jnp.bool_(True)
    for solution in solutions:
        cycles = jnp.maximum(cycles, solution.iterations)
        residual = jnp.maximum(residual, solution.residual)
        converged &= solution.converged
    return {f"{name}_cycles": cycles, f"{name}_residual": residual, f"{name}_converged": converged}
