"""Fully connected layers."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_count
from lpjax.layers._activations import activate, check_activation
from lpjax.layers._arguments import as_floats
from lpjax.layers._bias import add_bias
from lpjax.layers._initialisers import init_affine
from lpjax.layers._protocols import Params, Shape


def dense(x: ArrayLike, w: ArrayLike, b: ArrayLike) -> Array:
    """Return x @ w + b, for `x` (..., in), `w` (in, out) and any `b` that broadcasts."""
    x, w, b = as_floats(x, w, b)
    if w.ndim != 2 or x.shape[-1:] != w.shape[:1]:
        raise ValueError(
            f"dense needs an input (..., in) and weights (in, out), got {x.shape} and {w.shape}"
        )
    return add_bias(_matmul(x, w), b)


@jax.custom_vjp
def _matmul(x: Array, w: Array) -> Array:
    return x @ w


def _matmul_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, w = saved
    return jnp.einsum("...o,io->...i", g, w), jnp.einsum("...i,...o->io", x, g)


_matmul.defvjp(lambda x, w: (x @ w, (x, w)), _matmul_backward)


@dataclass(frozen=True)
class Dense:
    """Flattens each example and maps it to `features` values: activation(x @ w + b)."""

    features: int
    activation: str = "identity"

    def __post_init__(self) -> None:
        check_count("features", self.features)
        check_activation(self.activation)

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        return init_affine(key, (math.prod(input_shape), self.features), dtype)

    def output_shape(self, input_shape: Shape) -> Shape:
        return (self.features,)

    def apply(self, params: Params, x: Array) -> Array:
        if x.ndim < 2:
            raise ValueError(f"expected a batch of shape (examples, features...), got {x.shape}")
        flat = x.reshape(x.shape[0], math.prod(x.shape[1:]))
        return activate(self.activation, dense(flat, params["w"], params["b"]))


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
