"""One optimiser step, compiled for a pair of solvers."""

from typing import Any

import jax
import optax
from jax import Array

from lpjax.training._objective import Batch, Evaluation, Metrics, Recipe, begin_step, differentiate
from lpjax.training._placement import Placement, unpadded
from lpjax.training._state import State


def make_update(recipe: Recipe) -> jax.stages.Wrapped:
    """Build `update(state, inputs, labels) -> (state, metrics)`.

    The new state takes over the old one's buffers. Both are as `Placement.padded` leaves them, so
    the next call compiles nothing.
    """
    placement = Placement.of(recipe.solver, recipe.adjoint)

    def update(state: State, inputs: Array, labels: Array) -> tuple[State, Metrics]:
        state = unpadded(state)
        batch = Batch(*begin_step(recipe, state), inputs, labels, state.warm_start)
        here = differentiate(recipe, state.params, batch)
        updates, opt_state = recipe.optimizer.update(here.grad, state.opt_state, state.params)
        params = apply_updates(recipe.model, state.params, updates)
        state = advanced(state, params, opt_state, here)
        return placement.padded(state), placement.padded(here.metrics)

    return jax.jit(update, donate_argnums=0)


def advanced(state: State, params: Any, opt_state: optax.OptState, here: Evaluation) -> State:
    """The state after a step that began with the evaluation `here`."""
    return State(params, opt_state, state.step + 1, here.statistics, state.key, here.warm_start)


def apply_updates(model: Any, params: Any, updates: Any) -> Any:
    """Weight decay and constraints would move a frozen weight even without a gradient."""
    moved = optax.apply_updates(params, updates)
    if not hasattr(model, "trainable"):
        return moved
    return jax.tree.map(lambda free, a, b: b if free else a, model.trainable(params), params, moved)
