"""Widening an image by copies of its channels."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from lpjax._checks import check_count
from lpjax.layers._arguments import as_floats, image_lengths
from lpjax.layers._neurons import tanh
from lpjax.layers._protocols import Params, Shape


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
        self.output_shape(input_shape)
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        return (*image_lengths("Replicate", input_shape), input_shape[2] * self.copies)

    def apply(self, params: Params, x: Array) -> Array:
        (x,) = as_floats(x)
        self.output_shape(x.shape[1:])
        return jnp.tile(1 + tanh(6 * x / 255 - 3) if self.squash else x, self.copies)
