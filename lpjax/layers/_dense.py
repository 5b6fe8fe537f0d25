"""Fully connected layers."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_count
from lpjax._custom_vjp import custom_vjp
from lpjax.layers._activations import Activation, activate, check_activation
from lpjax.layers._protocols import Params, Shape
from lpjax.layers._reshape import flatten
from lpjax.layers._weights import (
    Inputs,
    Weighted,
    WeightInit,
    inputs_of,
    shapes_of,
    sum_over_inputs,
)
from lpjax.layers.initialisers import Initialiser


def dense(x: Inputs, w: Inputs, b: ArrayLike) -> Array:
    """Return x @ w + b, for `x` (..., in), `w` (in, out) and any `b` that broadcasts.

    With tuples of inputs and weights, the products are summed.
    """
    return sum_over_inputs(_checked_matmul, x, w, b, rank=2)


def _checked_matmul(index: int, x: Array, w: Array) -> Array:
    if w.ndim != 2 or x.shape[-1:] != w.shape[:1]:
        raise ValueError(
            f"dense needs an input (..., in) and weights (in, out), got {x.shape} and {w.shape}"
        )
    return _matmul(x, w)


@custom_vjp
def _matmul(x: Array, w: Array) -> Array:
    return x @ w


def _matmul_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, w = saved
    return jnp.einsum("...o,io->...i", g, w), jnp.einsum("...i,...o->io", x, g)


_matmul.defvjp(lambda x, w: (x @ w, (x, w)), _matmul_backward)


@dataclass(frozen=True)
class Dense(Weighted):
    """Flattens each example and maps it to `features` values: activation(x @ w + b).

    The weights are "w" (in, features) and "b". With a tuple of inputs, "w" is a tuple too, and the
    products are summed.

    Args:
        activation: The name of an activation in `lpjax.layers` that needs no constant, such as
            "relu", or any function that keeps the shape.
        weight_init: An initialiser, or a tuple with one per input. By default weights are normal
            with variance 1 / fan-in, counted over all inputs.
        bias_init: An initialiser. By default biases are zero.
    """

    features: int
    activation: Activation = "identity"
    _: KW_ONLY
    weight_init: WeightInit = None
    bias_init: Initialiser | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("features", self.features)
        check_activation(self.activation)

    def init(self, key: Array, input_shape: Any, dtype: DTypeLike = jnp.float32) -> dict[str, Any]:
        shapes = [(math.prod(shape), self.features) for shape in shapes_of(input_shape)]
        return self._draw(key, input_shape, shapes, (self.features,), dtype)

    def output_shape(self, input_shape: Any) -> Shape:
        return (self.features,)

    def apply(self, params: Any, x: Any) -> Array:
        flat = jax.tree.map(_rows, x)
        inputs_of(flat, params["w"], rank=2)
        return activate(self.activation, dense(flat, params["w"], params["b"]))


def _rows(x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError(f"expected a batch of shape (examples, features...), got {x.shape}")
    return flatten(x)


@dataclass(frozen=True)
class Classifier:
    """Flattens each example and gives one logit for each of `classes` classes."""

    classes: int

    def __post_init__(self) -> None:
        check_count("classes", self.classes)

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        return Dense(self.classes).init(key, input_shape, dtype)

    def output_shape(self, input_shape: Shape) -> Shape:
        return (self.classes,)

    def apply(self, params: Params, x: Array) -> Array:
        return Dense(self.classes).apply(params, x)
