"""Residual layers: forward Euler steps u + dt * f(u)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_count
from lpjax.layers._activations import Activation, activate, check_activation
from lpjax.layers._arguments import image_lengths
from lpjax.layers._conv import Conv, conv
from lpjax.layers._dense import Dense, dense
from lpjax.layers._protocols import Params, Shape


@dataclass(frozen=True)
class DenseStep:
    """u + dt * activation(u @ w + b), on vectors."""

    activation: Activation = "tanh"

    def __post_init__(self) -> None:
        check_activation(self.activation)

    def init(self, key: Array, state_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        if len(state_shape) != 1:
            raise ValueError(
                f"DenseStep needs a vector as its state, got shape {state_shape}; "
                "open the network with Dense, which flattens, or use ConvStep"
            )
        return Dense(state_shape[0]).init(key, state_shape, dtype)

    def apply(self, params: Params, u: Array, dt: ArrayLike) -> Array:
        return _advance(u, dt, activate(self.activation, dense(u, params["w"], params["b"])))


@dataclass(frozen=True)
class ConvStep:
    """u + dt * activation(conv(u, w, b)), on images, with a square kernel of side `size`."""

    size: int = 3
    activation: Activation = "relu"

    def __post_init__(self) -> None:
        check_count("size", self.size)
        check_activation(self.activation)

    def init(self, key: Array, state_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        image_lengths("a convolution", state_shape)
        return Conv(state_shape[2], self.size).init(key, state_shape, dtype)

    def apply(self, params: Params, u: Array, dt: ArrayLike) -> Array:
        z = conv(u, params["w"], params["b"], padding="same")
        return _advance(u, dt, activate(self.activation, z))


def _advance(u: Array, dt: ArrayLike, slope: Array) -> Array:
    if slope.shape != u.shape:
        raise ValueError(
            f"a residual step must keep its shape, but the weights map {u.shape} to {slope.shape}"
        )
    return u + jnp.asarray(dt, slope.dtype) * slope
