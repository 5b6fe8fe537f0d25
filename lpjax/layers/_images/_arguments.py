"""Checks that the image layers share."""

from jax import Array
from jax.typing import ArrayLike

from lpjax.layers._arguments import as_floats
from lpjax.layers._protocols import Shape


def as_images(layer: str, x: ArrayLike) -> Array:
    """Return `x` as an array, if it is a batch of floating-point images."""
    (x,) = as_floats(x)
    if x.ndim != 4:
        raise ValueError(f"{layer} needs images (batch, height, width, channels), got {x.shape}")
    if 0 in x.shape[1:3]:
        raise ValueError(f"{layer} needs images of at least one pixel, got shape {x.shape}")
    return x


def image_lengths(layer: str, shape: Shape) -> Shape:
    """Return the height and width of one example of `shape`."""
    if len(shape) != 3:
        raise ValueError(f"{layer} needs examples of shape (height, width, channels), got {shape}")
    return tuple(shape[:2])


def draw_key(layer: object, train: bool, key: Array | None) -> Array | None:
    """Return the key to train with, or None to evaluate."""
    if train and key is None:
        raise ValueError(f"{layer} draws at random in training; pass key=jax.random.key(...)")
    return key if train else None
