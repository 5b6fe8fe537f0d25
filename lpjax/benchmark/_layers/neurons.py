"""Element-wise layers."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from lpjax import layers
from lpjax.benchmark._layers._case import LayerCase

Function = Callable[[Array], Array]


def _neuron(function: Function, plain: Function, positive: bool = False) -> LayerCase:
    return LayerCase(function, plain, (((5, 7),),), ((512, 1024),), positive)


def _smooth_relu(x: Array) -> Array:
    return jnp.where(x <= -0.1, 0, jnp.where(x >= 0.1, x, 2.5 * x * x + x / 2 + 0.025))


def _kept(x: Array) -> Array:
    return jax.random.bernoulli(jax.random.key(0), jnp.float32(0.75), x.shape)


def _noisy_relu(x: Array) -> Array:
    noise = jax.random.normal(jax.random.key(0), x.shape, jnp.float32)
    return jax.nn.relu(jax.nn.relu(x) * (1 + noise).astype(x.dtype))


CASES = {
    "tanh": _neuron(layers.tanh, jnp.tanh),
    "relu": _neuron(layers.relu, lambda x: jnp.where(x > 0, x, 0)),
    "live_relu": _neuron(layers.live_relu, lambda x: jnp.where(x >= 0, x, 0)),
    "smooth_relu": _neuron(layers.smooth_relu, _smooth_relu),
    "sigmoid": _neuron(layers.sigmoid, jax.nn.sigmoid),
    "scaled_tanh": _neuron(
        partial(layers.scaled_tanh, a=1.7, b=0.6), lambda x: 1.7 * jnp.tanh(0.6 * x)
    ),
    "bounded_relu": _neuron(
        partial(layers.bounded_relu, a=0.5),
        lambda x: jnp.where(x <= 0, 0, jnp.where(x >= 0.5, 0.5, x)),
    ),
    "softplus": _neuron(layers.softplus, lambda x: jnp.logaddexp(x, 0)),
    "abs": _neuron(layers.abs, lambda x: jnp.where(x >= 0, x, -x)),
    "square": _neuron(layers.square, lambda x: x**2),
    "sqrt": _neuron(layers.sqrt, jnp.sqrt, positive=True),
    "affine": _neuron(partial(layers.affine, a=-1.5, b=0.3), lambda x: 0.3 - 1.5 * x),
    "tanh_shrink": _neuron(
        partial(layers.tanh_shrink, a=0.5), lambda x: x - 0.5 * jnp.tanh(x / 0.5)
    ),
    "softsign": _neuron(layers.softsign, lambda x: x / (1 + jnp.abs(x))),
    "gaussian": _neuron(layers.gaussian, lambda x: jnp.exp(-(x**2))),
    "noisy_relu": _neuron(lambda x: layers.noisy_relu(x, key=jax.random.key(0)), _noisy_relu),
    "dropout": _neuron(
        lambda x: layers.dropout(x, 0.75, key=jax.random.key(0)),
        lambda x: jnp.where(_kept(x), x / 0.75, 0),
    ),
}
