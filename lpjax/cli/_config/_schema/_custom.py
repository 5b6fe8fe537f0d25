"""The options of `model` that are the user's own: a residual layer, or the whole network."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax import layers, models
from lpjax.cli._config._targets import TARGET, bind, building, locate, parameters
from lpjax.data import Dataset
from lpjax.training.internal import as_model, first_params, first_statistics

# Arguments that the data set gives, under their usual names.
_FROM_DATA = {
    **dict.fromkeys(["classes", "num_classes", "n_classes", "num_outputs"], "data.classes"),
    **dict.fromkeys(["out_features", "out_size", "output_size"], "data.classes"),
    **dict.fromkeys(["in_features", "in_size", "input_size"], "data.input_size"),
    "input_shape": "data.input_shape",
}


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
        _rehearse(model, dataset, jnp.float32, f"model.step fails on states of width {self.width}")
        return model

    def _block(self) -> Any:
        target = bind("model.step", self.step)
        if self.init is not None:
            return _Functions(target, bind("model.init", self.init))
        if not inspect.isclass(target) and hasattr(target, "init"):
            return target
        try:
            with building("model.step"):
                return target()
        except ValueError as error:
            raise ValueError(
                f"{error}. A function step(params, u, dt) also needs model.init._target_."
            ) from error


@dataclass
class OwnConfig:
    """What `model._target_` chooses."""

    name: ClassVar[str] = "own"
    _target_: str | None = None
    # The target's arguments, which a config writes beside it.
    options: dict[str, Any] = field(default_factory=dict)
    seed = 0  # No key of its own: `Config` gives it the run's.

    def build(self, dataset: Dataset) -> models.Model:
        node, shape = {TARGET: self._target_, **self.options}, dataset.train.inputs.shape[1:]
        target = locate("model", node)
        taken = list(parameters(target).values())[len(node.get("_args_", ())) :]
        needed = {p.name for p in taken if p.default is p.empty or p.default is None} - {*node}
        node |= {name: _FROM_DATA[name] for name in needed & {*_FROM_DATA}}
        sizes = {
            "classes": dataset.classes,
            "input_size": math.prod(shape),
            "input_shape": [*shape],
        }
        factory = bind("model", _filled(node, {f"data.{k}": v for k, v in sizes.items()}))
        with building("model"):
            draws = {name: self._draws(name) for name in needed & {"key", "rngs"}}
            is_made = not inspect.isclass(target) and hasattr(target, "init")
            model = as_model(factory if is_made else factory(**draws))
        dtype = jnp.int32 if dataset.train.task == "tokens" else jnp.float32
        outputs = _rehearse(model, dataset, dtype, f"{self._target_} fails on inputs of {shape}")
        if (found := getattr(outputs, "shape", ()))[-1:] != (dataset.classes,):
            raise ValueError(
                f"{self._target_} gives outputs of shape {found[1:]}, but the data need "
                f"{dataset.classes} on the last axis. Set its key for that to data.classes."
            )
        return model

    def _draws(self, name: str) -> Any:
        if name == "key":
            return jax.random.key(self.seed)
        from flax import nnx

        return nnx.Rngs(self.seed)


def _filled(node: Any, sizes: dict[str, Any]) -> Any:
    if isinstance(node, dict):
        return {key: _filled(item, sizes) for key, item in node.items()}
    if isinstance(node, list):
        return [_filled(item, sizes) for item in node]
    return sizes.get(node, node)


def _rehearse(model: Any, dataset: Dataset, dtype: DTypeLike, fault: str) -> Any:
    """The shape of one training batch's outputs."""
    shape = dataset.train.inputs.shape[1:]

    def run(x: Array) -> Any:
        key = jax.random.key(0)
        params = first_params(model, key, example := jax.ShapeDtypeStruct(shape, dtype))
        state = first_statistics(model, params, example)
        return model.run(params, state, x, train=True, key=key)[0]

    try:
        return jax.eval_shape(run, jax.ShapeDtypeStruct((2, *shape), dtype))
    except Exception as error:  # A user's code may fail in any way.
        raise ValueError(
            f"{fault}: {type(error).__name__}: {error} (LPJAX_TRACEBACK=1 shows where)"
        ) from error
