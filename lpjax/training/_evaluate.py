"""Validation by an exact forward pass."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lpjax.data import Examples
from lpjax.layers import sparse_cross_entropy
from lpjax.models import ResNet
from lpjax.solvers import Serial


class Score(NamedTuple):
    """The mean cross-entropy, without penalties, and the accuracy from 0 to 1."""

    loss: float
    accuracy: float


def evaluate(model: ResNet, params: Any, examples: Examples, batch_size: int = 500) -> Score:
    """Score `params` on every example by the serial sweep, `batch_size` examples at a time."""
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}.")
    inputs, labels = examples.inputs, examples.labels
    sums = [
        _sums(model, params, inputs[i : i + batch_size], labels[i : i + batch_size])
        for i in range(0, len(labels), batch_size)
    ]
    loss, correct = np.array(sums, dtype=float).sum(axis=0).tolist()
    return Score(loss / len(labels), correct / len(labels))


def in_precision_of(params: Any, inputs: jax.Array) -> jax.Array:
    """Layers compute in the dtype of their input, so the weights' dtype has to reach it."""
    return inputs.astype(jnp.result_type(*jax.tree.leaves(params)))


@partial(jax.jit, static_argnames="model")
def _sums(
    model: ResNet, params: Any, inputs: jax.Array, labels: jax.Array
) -> tuple[jax.Array, jax.Array]:
    logits = model.apply(params, in_precision_of(params, inputs), solver=Serial())
    return sparse_cross_entropy(logits, labels).sum(), (logits.argmax(axis=-1) == labels).sum()
