"""The state of training, and its first value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from lpjax.solvers import Gradient
from lpjax.training._modules._base import Module
from lpjax.training._network import first_params, first_statistics
from lpjax.training._optimize import first_opt_state
from lpjax.training._placement import Placement

# Far from the numbers of the keys that `init` splits off the same seed.
_TRAINING_STREAM = 2**31 - 1


class State(NamedTuple):
    """The arrays that an update needs and a checkpoint stores."""

    params: Any
    opt_state: optax.OptState
    step: jax.Array
    statistics: Any
    key: jax.Array  # With the step folded in, it gives that step's random draws.
    warm_start: Gradient | None = None


def training_key(root: jax.Array) -> jax.Array:
    return jax.random.fold_in(root, _TRAINING_STREAM)


class Start(NamedTuple):
    """What decides the first state. Weights and statistics that are None are made afresh."""

    model: Any
    optimizer: optax.GradientTransformation
    example: Any
    seed: int = 0
    params: Any = None
    statistics: Any = None

    def shapes(self) -> State:
        return jax.eval_shape(self._builder(), jax.random.key(self.seed), self._given())

    def build(self, placement: Placement) -> State:
        """Each device makes only its own part, so the whole need not fit on one."""
        build, key = self._builder(), jax.random.key(self.seed)
        given = placement.put(self._given())
        layout = placement.layout(jax.eval_shape(build, key, given))
        return jax.jit(build, out_shardings=layout)(key, given)

    def _given(self) -> dict[str, Any]:
        # A module's own weights go in as arguments too, or they would be compiled in.
        own = (
            (self.model.params, self.model.state)
            if isinstance(self.model, Module)
            else (None, None)
        )
        return {
            "params": own[0] if self.params is None else self.params,
            "statistics": own[1] if self.statistics is None else self.statistics,
        }

    def _builder(self) -> Callable[[jax.Array, dict[str, Any]], State]:
        def first_state(key: jax.Array, given: dict[str, Any]) -> State:
            params, statistics = given["params"], given["statistics"]
            if params is None:
                params = first_params(self.model, key, self.example)
            if statistics is None:
                statistics = first_statistics(self.model, params, self.example)
            opt_state = first_opt_state(self.optimizer, params)
            return State(params, opt_state, jnp.int32(0), statistics, training_key(key))

        return first_state
