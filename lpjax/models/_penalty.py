"""The terms of a model's `penalty`. A weight of Python's 0 costs nothing."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lpjax import layers
from lpjax.models._model import Model


def weighted(name: str, weight: ArrayLike, term: Callable[[], Array]) -> Array:
    """Return `weight * term()`, in the precision of the term."""
    if isinstance(weight, int | float):
        if not 0 <= weight < math.inf:
            raise ValueError(f"{name} must be a finite number of at least 0, got {weight!r}")
        if weight == 0:
            return jnp.asarray(0.0)
    value = term()
    return jnp.asarray(weight, value.dtype) * value


def penalty_of(part: Any, params: Any, tikhonov: ArrayLike, time_derivative: ArrayLike) -> Array:
    """Return a model's own penalty, or that on the size of a layer's weights."""
    if isinstance(part, Model):
        return part.penalty(params, tikhonov=tikhonov, time_derivative=time_derivative)
    return weighted("tikhonov", tikhonov, lambda: layers.tikhonov(params))
