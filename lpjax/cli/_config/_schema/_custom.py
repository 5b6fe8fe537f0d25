"""The option of `model` whose residual layer is the user's own."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax import layers, models
from lpjax.cli._config._targets import bind, call
from lpjax.data import Dataset


@dataclass(frozen=True)
class _Functions:
    """A `layers.Step` from `step(params, u, dt)` and `draw(key, state_shape)`."""

    step: Callable[..., Array]
    draw: Callable[..., Any]

    def init(self, key: Array, state_shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Any:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), self.draw(key, state_shape))

    def apply(self, params: Any, u: Array, dt: ArrayLike) -> Array:
        return self.step(params, u, dt)


@dataclass
class CustomConfig:
    name: ClassVar[str] = "custom"
    depth: int = 64
    width: int = 16
    t_final: float = 5.0
    step: Any = None
    init: Any = None
    opening_activation: str = "tanh"

    def build(self, dataset: Dataset) -> models.Model:
        model = models.Sequential(
            layers.Dense(self.width, self.opening_activation),
            models.Stack(self._block(), self.depth, self.t_final),
            layers.Classifier(dataset.classes),
        )
        shape = dataset.train.inputs.shape[1:]

        def rehearse(x: Array) -> Any:
            return model.run(model.init(jax.random.key(0), shape), model.init_state(shape), x)

        try:
            jax.eval_shape(rehearse, jax.ShapeDtypeStruct((1, *shape), jnp.float32))
        except Exception as error:  # A user's code may fail in any way.
            raise ValueError(
                f"model.step fails on states of width {self.width}: {type(error).__name__}: "
                f"{error} (LPJAX_TRACEBACK=1 shows where)"
            ) from error
        return model

    def _block(self) -> Any:
        target = bind("model.step", self.step)
        if self.init is not None:
            return _Functions(target, bind("model.init", self.init))
        if not inspect.isclass(target) and hasattr(target, "init"):
            return target
        try:
            return call("model.step", target)
        except ValueError as error:
            raise ValueError(
                f"{error}. A function step(params, u, dt) also needs model.init._target_."
            ) from error
