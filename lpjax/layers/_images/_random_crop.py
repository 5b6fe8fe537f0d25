"""Random changes of scale and position, to augment images."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from lpjax.layers._arguments import (
    Pair,
    as_constant,
    as_pair,
    draw_key,
    image_lengths,
    vary_alike,
    widen,
)
from lpjax.layers._images._arguments import as_images
from lpjax.layers._images._resize import interpolate
from lpjax.layers._protocols import Params, Shape


def random_scale_crop(
    x: ArrayLike, size: Pair, max_scale: float = 2.0, *, key: Array | None
) -> Array:
    """Shrink a batch of images by one random factor, and crop them all at one random place.

    Every pair of a whole-numbered size to shrink to, from `size` up to the image's own, and a crop
    of it is equally likely. Both axes shrink alike; the one with less to spare sets the sizes.

    It never enlarges an image.

    Args:
        x: Images (batch, height, width, channels).
        size: The height and width of the crop.
        max_scale: From 1 to 2. A `size` that could shrink the images by more is refused.
        key: The source of the draws. None is evaluation: the centre, without shrinking.
    """
    x = as_images("random_scale_crop", x)
    lengths = x.shape[1:3]
    targets, tight = _crop_geometry(lengths, size, max_scale)
    if key is None:
        top, left = ((n - target) // 2 for n, target in zip(lengths, targets, strict=True))
        return x[:, top : top + targets[0], left : left + targets[1]]

    y = widen(x)
    # One dtype, so that a key makes the same choices at every precision.
    chances = jax.random.uniform(key, (4,), jnp.float32)
    # Positions are integers, `unit` to a pixel. In floating point, XLA can round a position one
    # way for its pixel and another for its fraction, which moves it by a whole pixel.
    unit = 2 ** min(17, 30 - max(lengths).bit_length())
    step = 2 * _draw_scale(lengths[tight], targets[tight], chances[:2], unit // 2)
    for axis, length, target in zip((1, 2), lengths, targets, strict=True):
        resized = length * unit // step
        pixels = _draw_below(resized - target + 1, chances[1 + axis]) + lax.iota(jnp.int32, target)
        below, rest = divmod(pixels * step + (length * unit - resized * step) // 2, unit)
        y = interpolate(axis, length, 2, *vary_alike(y, below, rest.astype(y.dtype) / unit))
    return y.astype(x.dtype)


def _crop_geometry(lengths: Shape, size: Pair, max_scale: float) -> tuple[Shape, int]:
    """Return the crop's height and width, and the axis, 0 or 1, that can shrink least."""
    targets = as_pair("size", size)
    _check_max_scale(max_scale)
    if targets[0] > lengths[0] or targets[1] > lengths[1]:
        raise ValueError(f"a crop of size {size} does not fit in images of {lengths} pixels")
    tight = int(lengths[1] * targets[0] < lengths[0] * targets[1])
    if targets[tight] < math.floor(lengths[tight] / max_scale):
        raise ValueError(
            f"a crop of size {size} could shrink images of {lengths} pixels by more than "
            f"max_scale={max_scale}; raise size or max_scale"
        )
    return targets, tight


def _check_max_scale(max_scale: float) -> None:
    if not 1 <= as_constant("max_scale", max_scale) <= 2:
        raise ValueError(f"max_scale must be a number from 1 to 2, got {max_scale!r}")


def _draw_scale(length: int, target: int, chances: Array, unit: int) -> Array:
    """Draw a length to shrink to, by its number of crops; return a scale for it, times `unit`."""
    crops = np.cumsum(np.arange(1, length - target + 2) ** 2.0)
    thresholds = (crops[:-1] / crops[-1]).astype(np.float32)
    shrunk = target + jnp.sum(chances[0] >= thresholds, dtype=jnp.int32)
    most = length * unit // shrunk
    too_little = jnp.maximum(length * unit // (shrunk + 1), unit - 1)
    return most - _draw_below(most - too_little, chances[1])


def _draw_below(count: Array, chance: Array) -> Array:
    return (chance * count.astype(chance.dtype)).astype(jnp.int32)


@dataclass(frozen=True)
class RandomScaleCrop:
    """`random_scale_crop` as a layer: random in training, and the centre crop in evaluation."""

    size: Pair
    max_scale: float = 2.0

    def __post_init__(self) -> None:
        pair = as_pair("size", self.size)
        if isinstance(self.size, list):  # A list, as from a config, could not be hashed.
            object.__setattr__(self, "size", pair)
        _check_max_scale(self.max_scale)

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        self.output_shape(input_shape)
        return {}

    def init_state(self, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        lengths = image_lengths("RandomScaleCrop", input_shape)
        return (*_crop_geometry(lengths, self.size, self.max_scale)[0], input_shape[2])

    def run(
        self,
        params: Params,
        state: Params,
        x: Array,
        *,
        train: bool = False,
        key: Array | None = None,
    ) -> tuple[Array, Params]:
        key = draw_key(self, train, key)
        return random_scale_crop(x, self.size, self.max_scale, key=key), state
