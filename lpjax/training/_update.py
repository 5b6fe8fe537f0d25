"""One optimiser step, compiled for a pair of solvers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from lpjax.layers import sparse_cross_entropy
from lpjax.models import ResNet
from lpjax.solvers import Gradient, Solution, Solver, value_and_grad
from lpjax.training._evaluate import in_precision_of
from lpjax.training._state import State

Metrics = dict[str, Array]
Stepped = tuple[State, Metrics, Gradient | None]
Update = Callable[[State, ArrayLike, ArrayLike, Gradient | None], Stepped]


def make_update(
    model: ResNet,
    optimizer: optax.GradientTransformation,
    like: State,
    *,
    solver: Solver,
    adjoint: Solver,
    warm_start: bool,
    tikhonov: float,
    time_derivative: float,
) -> Update:
    """Build `update(state, inputs, labels, guess) -> (state, metrics, guess)`.

    The new state is laid out over the devices as `like` is, so the next call compiles nothing.
    The guess is None at first, and stays None unless `warm_start`.
    """
    layout = jax.tree.map(lambda leaf: leaf.sharding, like)

    def loss(params: Any, inputs: Array, labels: Array, *, solve: Any) -> tuple[Array, Array]:
        inputs = in_precision_of(params, inputs)
        logits = model.apply(params, inputs, solver=solver, adjoint=adjoint, solve=solve)
        penalty = model.penalty(params, tikhonov=tikhonov, time_derivative=time_derivative)
        accuracy = jnp.mean(logits.argmax(axis=-1) == labels)
        return sparse_cross_entropy(logits, labels).mean() + penalty, accuracy

    def update(state: State, inputs: Array, labels: Array, guess: Gradient | None) -> Stepped:
        gradient = value_and_grad(loss, has_aux=True)(state.params, inputs, labels, guess=guess)
        updates, opt_state = optimizer.update(gradient.grad, state.opt_state, state.params)
        state = State(optax.apply_updates(state.params, updates), opt_state, state.step + 1)
        metrics = {
            "step": state.step,
            "loss": gradient.value,
            "accuracy": gradient.aux,
            **_diagnostics("forward", *gradient.forward),
            **_diagnostics("adjoint", *gradient.adjoint),
        }
        return state, metrics, gradient if warm_start else None

    return jax.jit(update, out_shardings=(layout, None, None))


def _diagnostics(name: str, solution: Solution) -> Metrics:
    return {
        f"{name}_cycles": solution.iterations,
        f"{name}_residual": solution.residual,
        f"{name}_converged": solution.converged,
    }
