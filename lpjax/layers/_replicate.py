"""Widening an image by copies of its channels."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from lpjax._checks import check_count
from lpjax.layers._arguments import as_floats
from lpjax.layers._neurons import tanh
from lpjax.layers._protocols import Params, Shape
from lpjax.layers._sliding import check_image


@dataclass(frozen=True)
class Replicate:
    """Repeats the channels of images `copies` times.

    With `squash`, pixels from 0 to 255 first become 1 + tanh(6x / 255 - 3), between 0 and 2.
    """

    copies: int
    squash: bool = False

    def __post_init__(self) -> None:
        check_count("copies", self.copies)

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        check_image(input_shape)
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        check_image(input_shape)
        return (*input_shape[:2], input_shape[2] * self.copies)

    def apply(self, params: Params, x: Array) -> Array:
        (x,) = as_floats(x)
        check_image(x.shape[1:])
        return jnp.tile(1 + tanh(6 * x / 255 - 3) if self.squash else x, self.copies)
