"""Widening without weights."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_count
from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import as_floats
from lpjax.layers._protocols import Params, Shape


def zero_pad(x: ArrayLike, features: int) -> Array:
    """Append zeros to the last axis of `x` until it has length `features`."""
    (x,) = as_floats(x)
    _check_fits(x.shape, features)
    return _append_zeros(features - x.shape[-1], x)


def _check_fits(shape: Shape, features: int) -> None:
    if not shape or shape[-1] > features:
        raise ValueError(
            f"cannot zero-pad shape {shape} to {features} features: "
            "features must be at least the length of the last axis"
        )


@partial(custom_vjp, nondiff_argnums=(0,))
def _append_zeros(count: int, x: Array) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count)])


_append_zeros.defvjp(
    lambda count, x: (_append_zeros(count, x), None),
    lambda count, _, g: (g[..., : g.shape[-1] - count],),
)


@dataclass(frozen=True)
class ZeroPad:
    """Widens vectors, or the channels of images, to `features` with zeros."""

    features: int

    def __post_init__(self) -> None:
        check_count("features", self.features)

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        _check_fits(input_shape, self.features)
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        _check_fits(input_shape, self.features)
        return (*input_shape[:-1], self.features)

    def apply(self, params: Params, x: Array) -> Array:
        return zero_pad(x, self.features)
