"""The loss and the accuracy of each kind of `Examples`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.data import Dataset
from lpjax.layers import sparse_cross_entropy


def measure(
    task: str, outputs: Array, labels: Array, classes: int = 0
) -> tuple[Array, Array | None]:
    """The loss of each label, and whether it is predicted; None where that has no meaning."""
    if task != "values":
        if outputs.shape[-1] < classes:
            raise ValueError(
                f"The model has {outputs.shape[-1]} outputs, but the labels need {classes}. "
                "Give its last layer one output for each class."
            )
        return sparse_cross_entropy(outputs, labels), outputs.argmax(axis=-1) == labels
    if outputs.shape != labels.shape:
        raise ValueError(
            f"The model's outputs have shape {outputs.shape}, but the values to fit {labels.shape}."
        )
    return jnp.square(outputs - labels), None


def classes_used(dataset: Dataset) -> int:
    """The fewest outputs that can predict every label."""
    if dataset.train.task == "values":
        return dataset.classes
    return int(max(dataset.train.labels.max(), dataset.validation.labels.max())) + 1


def precision(params: Any) -> Any:
    """The dtype that the weights compute in."""
    dtypes = [jax.typeof(leaf).dtype for leaf in jax.tree.leaves(params)]
    floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return jnp.result_type(*floats or [jnp.float32])


def in_precision_of(params: Any, inputs: Array) -> Array:
    """Layers compute in the dtype of their input, so the weights' dtype has to reach it."""
    is_float = jnp.issubdtype(inputs.dtype, jnp.floating)
    return inputs.astype(precision(params)) if is_float else inputs
