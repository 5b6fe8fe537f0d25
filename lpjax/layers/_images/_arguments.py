"""Checks that the image layers share."""

from jax import Array
from jax.typing import ArrayLike

from lpjax.layers._arguments import as_floats


def as_images(layer: str, x: ArrayLike) -> Array:
    """Return `x` as an array, if it is a batch of floating-point images."""
    (x,) = as_floats(x)
    if x.ndim != 4:
        raise ValueError(f"{layer} needs images (batch, height, width, channels), got {x.shape}")
    if 0 in x.shape[1:3]:
        raise ValueError(f"{layer} needs images of at least one pixel, got shape {x.shape}")
    return x
