"""What training minimises on one batch, and its gradient."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lpjax.solvers import Gradient, Solution, Solver, value_and_grad
from lpjax.training._network import forward
from lpjax.training._state import State
from lpjax.training._task import measure
from lpjax.training._warm import evaluate_from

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
    classes: int = 0  # The outputs that the labels need.


class Batch(NamedTuple):
    """What stays fixed through a step, so that the objective depends on the weights alone."""

    statistics: Any
    key: Array
    inputs: Array
    labels: Array
    warm_start: Gradient | None = None


class Evaluation(NamedTuple):
    """The objective and its gradient, with what the passes left behind."""

    value: Array
    grad: Any
    statistics: Any
    metrics: Metrics
    warm_start: Gradient | None


def begin_step(recipe: Recipe, state: State) -> tuple[Any, Array]:
    """Return the statistics and the random key of the step that follows `state`.

    Resetting only now leaves results and checkpoints with the statistics that were validated.
    """
    statistics, key = state.statistics, jax.random.fold_in(state.key, state.step)
    if hasattr(recipe.model, "reset_state"):
        due = (state.step > 0) & (state.step % recipe.reset_every == 0)
        fresh = recipe.model.reset_state(statistics)
        statistics = jax.tree.map(functools.partial(jnp.where, due), fresh, statistics)
    return statistics, key


def objective(recipe: Recipe, params: Any, batch: Batch) -> Array:
    """The mean loss plus the penalties, by a forward pass alone."""
    guess = None if batch.warm_start is None else batch.warm_start.forward
    (value, _), _ = evaluate_from(guess, functools.partial(_loss, recipe, batch), params)
    return value


def differentiate(recipe: Recipe, params: Any, batch: Batch) -> Evaluation:
    """The same with its gradient, and the diagnostics of both passes."""
    loss = functools.partial(_loss, recipe, batch)
    gradient = value_and_grad(loss, has_aux=True)(params, guess=batch.warm_start)
    accuracy, statistics = gradient.aux
    metrics = {
        "loss": gradient.value,
        "accuracy": accuracy,
        **_diagnostics("forward", gradient.forward),
        **_diagnostics("adjoint", gradient.adjoint),
    }
    guess = _as_guess(gradient) if recipe.warm_start else None
    return Evaluation(gradient.value, gradient.grad, statistics, metrics, guess)


def _loss(recipe: Recipe, batch: Batch, params: Any, *, solve: Any) -> tuple[Array, Any]:
    model, solvers = recipe.model, {"solver": recipe.solver, "adjoint": recipe.adjoint}
    outputs, statistics = forward(
        model, params, batch.statistics, batch.inputs, batch.key, solve=solve, **solvers
    )
    losses, correct = measure(recipe.task, outputs, batch.labels, recipe.classes)
    penalty = model.penalty(
        params, tikhonov=recipe.tikhonov, time_derivative=recipe.time_derivative
    )
    return losses.mean() + penalty, (None if correct is None else correct.mean(), statistics)


def _as_guess(gradient: Gradient) -> Gradient:
    """Drop what the next solves do not read, above all the gradient and the saved states."""
    unread: dict[str, Any] = dict.fromkeys(
        ("states", "iterations", "residuals", "residual", "converged", "status")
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
