"""One optimiser step, compiled for a pair of solvers."""

from typing import Any

import jax
import optax

from lpjax.training._objective import (
    Batch,
    Evaluation,
    Metrics,
    Recipe,
    begin_step,
    differentiate,
    objective,
)
from lpjax.training._optimize import optimized
from lpjax.training._placement import unpadded
from lpjax.training._state import State
from lpjax.training._task import Labels


def make_update(recipe: Recipe) -> jax.stages.Wrapped:
    """Build `update(state, inputs, labels) -> (state, metrics)`.

    The new state takes over the old one's buffers. Both are as `Placement.padded` leaves them, so
    the next call compiles nothing.
    """

    def update(state: State, inputs: Any, labels: Labels) -> tuple[State, Metrics]:
        state = unpadded(state)
        batch = Batch(*begin_step(recipe, state), inputs, labels, state.warm_start)
        here = differentiate(recipe, state.params, batch)
        params, opt_state = optimized(
            recipe.model,
            recipe.optimizer,
            state.params,
            state.opt_state,
            (here.value, here.grad),
            lambda params: objective(recipe, params, batch),
        )
        state = advanced(state, params, opt_state, here)
        return recipe.placement.padded(state), recipe.placement.padded(here.metrics)

    return jax.jit(update, donate_argnums=0)


def advanced(state: State, params: Any, opt_state: optax.OptState, here: Evaluation) -> State:
    """The state after a step that began with the evaluation `here`."""
    return State(params, opt_state, state.step + 1, here.statistics, state.key, here.warm_start)
