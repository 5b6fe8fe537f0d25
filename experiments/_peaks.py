"""The network that most studies look at: dense tanh layers that classify the peaks data."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lpjax import Gradient, Serial, Solver, data, layers, value_and_grad
from lpjax.models import ResNet

Params = dict[str, Any]

_KNOTS = 4
_BATCH_SIZE = 100
_ADAM = optax.adam(1e-2)


def network(depth: int, width: int) -> ResNet:
    opening, step = layers.Dense(width, "tanh"), layers.DenseStep("tanh")
    return ResNet(opening, step, layers.Classifier(5), depth, t_final=5.0)


@partial(jax.jit, static_argnames=("model", "dtype"))
def independent_weights(model: ResNet, seed: int = 0, dtype: str = "float32") -> Params:
    return model.init(jax.random.key(seed), (2,), dtype)


def smooth_weights(model: ResNet, seed: int = 0, dtype: str = "float32") -> Params:
    """Straight lines between a few random layers, which are the same at every depth."""
    knots = ResNet(model.opening, model.step, model.head, _KNOTS, model.t_final)
    return resample(independent_weights(knots, seed, dtype), model.depth)


@partial(jax.jit, static_argnames="depth")
def resample(params: Params, depth: int) -> Params:
    """Interpolate the residual layers' weights linearly to another depth."""

    def stretch(stack: Array) -> Array:
        return jax.image.resize(stack, (depth, *stack.shape[1:]), "linear")

    return params | {"layers": jax.tree.map(stretch, params["layers"])}


@partial(jax.jit, static_argnames=("model", "solver"))
def gradient(
    model: ResNet, solver: Solver, params: Params, inputs: Array, labels: Array
) -> Gradient:
    """The gradient of the mean cross-entropy. Its `aux` is the accuracy."""

    def loss(params: Params, solve: Any) -> tuple[Array, Array]:
        x = inputs.astype(params["head"]["w"].dtype)
        logits = model.apply(params, x, solver=solver, solve=solve)
        accuracy = jnp.mean(logits.argmax(axis=-1) == labels)
        return layers.sparse_cross_entropy(logits, labels).mean(), accuracy

    return value_and_grad(loss, has_aux=True)(params)


def trajectory(model: ResNet, params: Params, seed: int = 0) -> Iterator[Params]:
    """The weights after 0, 1, 2, ... steps of Adam with exact gradients."""
    state = _ADAM.init(params)
    for batch in data.batches(data.peaks().train, _BATCH_SIZE, seed):
        yield params
        params, state = _update(model, params, state, batch.inputs, batch.labels)


def trained(model: ResNet, params: Params, steps: int) -> Params:
    return next(weights for step, weights in enumerate(trajectory(model, params)) if step == steps)


@partial(jax.jit, static_argnames="model")
def _update(
    model: ResNet, params: Params, state: optax.OptState, inputs: Array, labels: Array
) -> tuple[Params, optax.OptState]:
    updates, state = _ADAM.update(gradient(model, Serial(), params, inputs, labels).grad, state)
    return optax.apply_updates(params, updates), state
