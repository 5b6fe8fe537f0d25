"""The loss and the metrics of a batch: the caller's own, or those that suit the labels."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.layers import sparse_cross_entropy
from lpjax.training._history import Record

Measure = Callable[..., Any]
# A name becomes a column of `metrics.csv`, where no spreadsheet may take it for a formula.
_NAME = re.compile(r"(?!validation_)\w[\w ./@-]*")


class Labels(NamedTuple):
    """`mask`, if there is one, gives each label its weight."""

    values: Any
    mask: Any = None


class Mean(NamedTuple):
    """A mean that can be joined with those of other batches."""

    total: Array
    count: Array  # type: ignore[assignment]

    @property
    def value(self) -> Array:
        return self.total / jnp.where(self.count > 0, self.count, 1)


@dataclasses.dataclass(frozen=True)
class Task:
    """`classes` is the number of outputs that the labels need, if it is known."""

    loss: Measure | None = None
    metrics: tuple[tuple[str, Measure], ...] = ()
    classes: int = 0

    @staticmethod
    def of(loss: Measure | None, metrics: Mapping[str, Measure] | None) -> "Task":
        if not isinstance(metrics, Mapping | None):
            raise TypeError(f"metrics must be a dictionary of functions by name, not {metrics!r}.")
        for name, function in (metrics or {}).items():
            is_taken = name in Record._fields and name != "accuracy"
            if not isinstance(name, str) or is_taken or not _NAME.fullmatch(name):
                raise ValueError(
                    f"A metric cannot be named {name!r}. Use letters, digits and ' ./@-_', and "
                    "neither a field of Record nor the prefix 'validation_'."
                )
            _check_callable(f"The metric {name!r}", function)
        if loss is not None:
            _check_callable("loss", loss)
        return Task(loss, tuple((metrics or {}).items()))

    def measure(self, outputs: Any, labels: Labels, *, with_loss: bool = True) -> dict[str, Mean]:
        """The "loss", the "accuracy" where that has a meaning, and the caller's metrics."""
        means = {}
        if self.loss is not None:
            loss = _call("loss", self.loss, outputs, labels)
            if loss.ndim:
                raise ValueError(
                    f"loss must return a scalar, such as a mean, but its result has shape "
                    f"{loss.shape}."
                )
            means["loss"] = _mean(loss, labels)
        elif with_loss:
            means["loss"] = _mean(self._usual_loss(outputs, labels), labels)
        if _are_classes(outputs, labels.values):
            means["accuracy"] = _mean(outputs.argmax(axis=-1) == labels.values, labels)
        for name, function in self.metrics:
            means[name] = _mean(_call(f"The metric {name!r}", function, outputs, labels), labels)
        return means

    def _usual_loss(self, outputs: Any, labels: Labels) -> Array:
        """The cross-entropy of each integer label, or the squared error of each other one."""
        values, mask = labels
        if not (isinstance(outputs, Array) and isinstance(values, Array)):
            shapes = jax.tree.map(jnp.shape, (outputs, values))
            raise ValueError(
                f"The model's outputs are {shapes[0]} and the labels {shapes[1]}. Unless each is "
                "one array, give loss=."
            )
        if mask is not None:  # Padding may hold anything, and must not spoil the gradient.
            values, outputs = (jnp.where(_along(mask, x) != 0, x, 0) for x in (values, outputs))
        if jnp.issubdtype(values.dtype, jnp.inexact):
            if outputs.shape != values.shape:
                raise ValueError(
                    f"The model's outputs have shape {outputs.shape}, but the values to fit "
                    f"{values.shape}. Class numbers must be integers."
                )
            return jnp.square(outputs - values)
        if outputs.shape[-1] < self.classes:
            raise ValueError(
                f"The model has {outputs.shape[-1]} outputs, but the labels need {self.classes}. "
                "Give its last layer one output for each class."
            )
        return sparse_cross_entropy(outputs, values.astype(int))


def _are_classes(outputs: Any, labels: Any) -> bool:
    if not (isinstance(outputs, Array) and isinstance(labels, Array)):
        return False
    fits = outputs.shape[:-1] == labels.shape and outputs.shape[-1] > 1
    return fits and not jnp.issubdtype(labels.dtype, jnp.inexact)


def _mean(values: Array, labels: Labels) -> Mean:
    """A scalar is taken for the mean over the labels that count, or over the examples."""
    dtype, mask = jnp.promote_types(values.dtype, jnp.float32), labels.mask
    if not values.ndim:
        size = len(jax.tree.leaves(labels)[0]) if mask is None else mask.sum(dtype=dtype)
        return Mean(jnp.where(size > 0, values.astype(dtype) * size, 0), jnp.asarray(size, dtype))
    if mask is None:
        return Mean(values.sum(dtype=dtype), jnp.asarray(values.size, dtype))
    weights = jnp.broadcast_to(_along(mask, values), values.shape).astype(dtype)
    return Mean(jnp.where(weights != 0, values * weights, 0).sum(), weights.sum())


def _along(mask: Array, x: Array) -> Array:
    if x.shape[: mask.ndim] != mask.shape:
        raise ValueError(
            f"The mask has shape {mask.shape}, so the labels, the outputs and a metric's array "
            f"must begin with those axes, but one has shape {x.shape}."
        )
    return mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))


def _call(name: str, function: Measure, outputs: Any, labels: Labels) -> Array:
    if labels.mask is None:
        return jnp.asarray(function(outputs, labels.values))
    try:
        inspect.signature(function).bind(outputs, *labels)
    except TypeError:
        raise TypeError(
            f"{name} must take (outputs, labels, mask), since the batches have a mask."
        ) from None
    return jnp.asarray(function(outputs, *labels))


def _check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function of (outputs, labels), not {function!r}.")
