"""A linen module. Its weights are the collection "params", and its state holds the others."""

from typing import Any

import jax
import jax.numpy as jnp
from flax.core.meta import is_axis_metadata
from jax import Array
from jax.typing import DTypeLike

from lpjax.flax import LinenLayer
from lpjax.training._modules._base import Module, arguments, zero_batch


class Linen(Module):
    def init(self, key: Array, example: Any, dtype: DTypeLike = jnp.float32) -> Any:
        return _Whole(self.structure).init(key, example, dtype)

    def init_state(self, example: Any, dtype: DTypeLike = jnp.float32, key: Any = None) -> Any:
        def draw(key: Array) -> Any:
            variables = _Whole(self.structure)._init(key, example, dtype)[1]
            return {name: tree for name, tree in variables.items() if name != "params"}

        return jax.jit(draw)(jax.random.key(0) if key is None else key)

    def expected(self, params: Any, example: Any) -> Any:
        is_boxed = any(map(is_axis_metadata, jax.tree.leaves(params, is_axis_metadata)))
        return params if is_boxed else jax.eval_shape(lambda: self.init(jax.random.key(0), example))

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
