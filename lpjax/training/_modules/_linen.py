"""A linen module. Its weights are the collection "params", and its state holds the others."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from lpjax.flax import LinenLayer
from lpjax.training._modules._base import Module, arguments, zero_batch


class Linen(Module):
    def init(self, key: Array, example: Any, dtype: DTypeLike = jnp.float32) -> Any:
        return _Whole(self.structure).init(key, example, dtype)

    def init_state(self, example: Any, dtype: DTypeLike = jnp.float32) -> Any:
        return _Whole(self.structure).init_state(example, dtype)

    def _run(self, params: Any, state: Any, x: Any, train: bool, key: Any) -> tuple[Any, Any]:
        return _Whole(self.structure).run(params, state, x, train=train, key=key)


class _Whole(LinenLayer):
    """A layer that is the whole network, so its inputs and names are its own affair."""

    def _zeros(self, input_shape: Any, dtype: DTypeLike) -> Any:
        return zero_batch(input_shape)

    def _check_names(self, variables: Any) -> None:
        pass

    def _arguments(self, module: Any, x: Any, switches: dict[str, bool]) -> Any:
        return arguments(module.__call__, x, **switches)
