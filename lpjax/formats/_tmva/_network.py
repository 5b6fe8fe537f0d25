"""A network with all that TMVA keeps around it: names, scaling and the output function."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from lpjax import layers
from lpjax._checks import check_choice
from lpjax.models import Sequential

Shape = tuple[int, ...]
Ranges = Mapping[str, tuple[float, float]]

_OUTPUTS: dict[str, Any] = {
    "identity": layers.identity,
    "sigmoid": layers.sigmoid,
    "softmax": layers.softmax,
}
_VALUES_AT_ONCE = 2**22  # in the widest layer of a batch


@dataclass(frozen=True)
class TMVANormalize:
    """TMVA's Normalize transformation: a (minimum, maximum) for each name that it scales.

    With `offset` a range is mapped to [-1, 1]. Without, it is divided by its larger magnitude.
    """

    variables: Ranges
    targets: Ranges = field(default_factory=dict)
    offset: bool = True

    def __post_init__(self) -> None:
        for name, (low, high) in [*self.variables.items(), *self.targets.items()]:
            width = high - low if self.offset else abs(low) + abs(high)
            if width == 0 or not math.isfinite(width):
                raise ValueError(f"Normalize cannot scale {name!r} by the range {low} to {high}")

    def _centres_and_radii(self, ranges: Ranges, names: tuple[str, ...]) -> tuple[Any, Any]:
        low, high = np.reshape([ranges.get(name, (-1.0, 1.0)) for name in names], (-1, 2)).T
        if self.offset:
            return (low + high) / 2, (high - low) / 2
        return 0.0, np.maximum(abs(low), abs(high))


@dataclass(frozen=True, eq=False)
class TMVANetwork:
    """What a TMVA weight file holds.

    Attributes:
        model, params, state: the layers, without the scaling and the output function.
        input_shape: that of one example for `model`: (variables,) or (height, width, channels).
        variables: the inputs' names, for images in the order (channel, row, column). By default
            x0, x1, ...
        classes: by default Signal and Background for one output, and else class0, class1, ...
        targets: the outputs' names, which make the network a regression.
        output: "identity", "sigmoid" or "softmax", applied to the model's result.
        transforms: applied in order to the variables, and undone on the targets.
        spectators: the names of values that TMVA carries along, and no layer reads.
        title: the method's title.
        attributes: the file's Label, Unit and so on, by ("Variable", name) and the like.
    """

    model: Sequential
    params: Any = field(repr=False)
    state: Any = field(repr=False)
    input_shape: Shape
    _: KW_ONLY
    variables: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    output: str = "identity"
    transforms: tuple[TMVANormalize, ...] = ()
    title: str = "lpjax"
    spectators: tuple[str, ...] = ()
    attributes: Mapping[tuple[str, str], Mapping[str, str]] = field(
        default_factory=dict, repr=False
    )

    def __post_init__(self) -> None:
        if not isinstance(self.model, Sequential):
            raise TypeError(f"model must be a models.Sequential, not {type(self.model).__name__}")
        check_choice("output", self.output, _OUTPUTS)
        for name in "input_shape", "variables", "classes", "targets", "transforms", "spectators":
            if isinstance(value := getattr(self, name), str):
                raise TypeError(f"{name} must be a tuple, got {value!r}")
            vars(self)[name] = tuple(value)
        inputs = math.prod(self.input_shape)
        outputs = math.prod(self.model.output_shape(self.input_shape))
        if self.output == "softmax" and outputs == 1:
            raise ValueError("a softmax of one output is always 1; use a sigmoid")
        if not self.variables:
            vars(self)["variables"] = tuple(f"x{i}" for i in range(inputs))
        if not (self.classes or self.targets):
            numbered = tuple(f"class{i}" for i in range(outputs))
            vars(self)["classes"] = ("Signal", "Background") if outputs == 1 else numbered
        if self.classes and self.targets:
            raise ValueError("a network has classes or targets, not both")
        _check_names("variables", self.variables, inputs)
        if self.targets:
            _check_names("targets", self.targets, outputs)
        else:
            _check_names("classes", self.classes, max(outputs, 2))
        for transform in self.transforms:
            unknown = transform.variables.keys() - self.variables
            if unknown := unknown | (transform.targets.keys() - self.targets):
                raise ValueError(f"Normalize scales {min(unknown)!r}, which the network lacks")

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the columns that `predict` returns."""
        is_binary = math.prod(self.model.output_shape(self.input_shape)) == 1
        return self.targets or (("response",) if is_binary else self.classes)

    def predict(self, rows: ArrayLike) -> NDArray[np.floating]:
        """Return what `TMVA::Reader` does for each of `rows`, which hold the raw variables."""
        x = np.asarray(rows, np.float64)
        if x.ndim != 2 or x.shape[1] != len(self.variables):
            raise ValueError(f"expected rows of shape (n, {len(self.variables)}), got {x.shape}")
        _check_finite(x, "holds a value that is not finite")
        dtype = precision(self.params)
        with np.errstate(over="ignore", invalid="ignore"):  # Reported below, with the row.
            for transform in self.transforms:
                centre, radius = transform._centres_and_radii(transform.variables, self.variables)
                x = (x - centre) / radius
            y = self._run(x.astype(dtype))
            for transform in reversed(self.transforms if self.targets else ()):
                centre, radius = transform._centres_and_radii(transform.targets, self.targets)
                y = y * radius + centre
            y = y.astype(dtype)
        _check_finite(y, f"makes the network overflow {dtype}")
        return y

    def _run(self, x: NDArray[np.floating]) -> NDArray[np.floating]:
        shape, widest = self.input_shape, x.shape[1]
        for layer in self.model.layers:
            if hasattr(layer, "output_shape"):
                before, shape = shape, layer.output_shape(shape)
                widest = max(widest, working_values(layer, before, shape))
        size = max(min(len(x), _VALUES_AT_ONCE // widest), 1)
        forward = partial(_forward, self.model, self.input_shape, self.output)
        with jax.enable_x64(x.dtype == np.float64):
            weights = jax.device_put((self.params, self.state))
            # Filled up, so that all batches share one compiled program.
            full = np.pad(x, [(0, -len(x) % size if len(x) else 1), (0, 0)])
            batches = full.reshape(-1, size, x.shape[1])
            return np.concatenate([np.asarray(forward(*weights, b)) for b in batches])[: len(x)]


@partial(jax.jit, static_argnums=(0, 1, 2))
def _forward(model: Sequential, shape: Shape, output: str, params: Any, state: Any, x: Any) -> Any:
    y, _ = model.run(params, state, layers.reshape(x, shape, "chw"))
    return _OUTPUTS[output](layers.flatten(y, "chw"))


def working_values(layer: Any, before: Shape, after: Shape) -> int:
    """About how many values `layer` holds at once for one example."""
    if not isinstance(layer, layers.Conv):
        return math.prod(after)
    (rows, columns), stride = np.broadcast_to(layer.size, 2), np.broadcast_to(layer.stride, 2)
    height = int((after[0] - 1) * stride[0] + rows)
    return height * after[1] * int(columns * before[2] + rows * after[2])


def precision(params: Any) -> np.dtype:
    """float64 if any weight is, and else float32."""
    wide = any(np.asarray(leaf).dtype == np.float64 for leaf in jax.tree.leaves(params))
    return np.dtype(np.float64 if wide else np.float32)


def _check_names(kind: str, names: tuple[str, ...], count: int) -> None:
    if len(names) != count:
        raise ValueError(f"the layers need {count} {kind}, but there are {len(names)}")
    if len(set(names)) < count or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"the {kind} need names that are distinct and not empty")


def _check_finite(rows: NDArray[np.floating], problem: str) -> None:
    if (bad := np.flatnonzero(~np.isfinite(rows).all(axis=1))).size:
        raise ValueError(f"row {bad[0] + 1} of {len(rows)} {problem}")
