"""New shapes for the same values.

Shapes are always channels-last. `order` says how the values are counted: "hwc" as they lie, and
"chw" one channel after another, as TMVA and cuda-convnet do.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_choice, check_count
from lpjax.layers._protocols import Params, Shape

Order = Literal["hwc", "chw"]
_ORDERS = ("hwc", "chw")


def flatten(x: ArrayLike, order: Order = "hwc") -> Array:
    """Make each example a vector.

    With `order="hwc"` the values keep their order. "chw" counts one channel after another, which
    weights from TMVA, cuda-convnet or PyTorch expect.
    """
    return reshape(x, (-1,), order)


def reshape(x: ArrayLike, shape: Shape, order: Order = "hwc") -> Array:
    """Give each example the shape `shape`, in which one length may be -1 for "the rest".

    `order` is as for `flatten`. `shape` has the channels last in either order.
    """
    x = jnp.asarray(x)
    check_choice("order", order, _ORDERS)
    if x.ndim == 0:
        raise ValueError("expected a batch of shape (examples, ...), got a scalar")
    shape = _resolve(_as_shape(shape), x.shape[1:])
    if order == "hwc":
        return x.reshape(x.shape[0], *shape)
    planes = jnp.moveaxis(x, -1, 1) if x.ndim > 2 else x
    y = planes.reshape(x.shape[0], *shape[-1:], *shape[:-1])
    return jnp.moveaxis(y, 1, -1) if y.ndim > 2 else y


def _as_shape(shape: Any) -> Shape:
    lengths: Shape = tuple(shape) if hasattr(shape, "__len__") else (shape,)
    for length in lengths:
        if length != -1:
            check_count("each length of a shape, unless -1,", length)
    if lengths.count(-1) > 1:
        raise ValueError(f"only one length can be -1, got {lengths}")
    return tuple(map(int, lengths))


def _resolve(shape: Shape, input_shape: Shape) -> Shape:
    size = math.prod(input_shape)
    full = tuple(size // -math.prod(shape) if length == -1 else length for length in shape)
    if math.prod(full) != size:
        raise ValueError(f"cannot reshape examples of shape {input_shape} to {shape}")
    return full


@dataclass(frozen=True)
class Reshape:
    """`reshape` as a layer."""

    shape: Shape
    order: Order = "hwc"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _as_shape(self.shape))
        check_choice("order", self.order, _ORDERS)

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        self.output_shape(input_shape)
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        return _resolve(self.shape, input_shape)

    def apply(self, params: Params, x: Array) -> Array:
        return reshape(x, self.shape, self.order)


@dataclass(frozen=True)
class Flatten:
    """`flatten` as a layer."""

    order: Order = "hwc"

    def __post_init__(self) -> None:
        check_choice("order", self.order, _ORDERS)

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        return (math.prod(input_shape),)

    def apply(self, params: Params, x: Array) -> Array:
        return flatten(x, self.order)
