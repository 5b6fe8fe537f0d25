"""Bilinear resizing."""

import math
from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from lpjax._checks import check_positive
from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import widen
from lpjax.layers._images._arguments import as_images
from lpjax.layers._images._windows import along


def resize_bilinear(x: ArrayLike, scale: float) -> Array:
    """Shrink images by the factor `scale`, or enlarge them if it is below 1, without anti-aliasing.

    A height H becomes H' = floor(H / scale), and row i is interpolated at the position
    i scale + (H - H' scale) / 2, or at the last row if that lies beyond it.
    """
    x = as_images("resize_bilinear", x)
    check_positive("scale", scale)
    y = widen(x)
    for axis in (1, 2):
        length = x.shape[axis]
        # A quotient such as 33 / 1.1 falls just short of its whole number in floating point.
        outputs = math.floor(length / float(scale) * (1 + 1e-12))
        if outputs < 1:
            raise ValueError(f"scale={scale} leaves nothing of images of {x.shape[1:3]} pixels")
        positions = np.arange(outputs) * float(scale) + (length - outputs * float(scale)) / 2
        positions = np.clip(positions, 0, length - 1)
        below = positions.astype(np.int32)
        fraction = (positions - below).astype(y.dtype)
        readers = np.bincount(np.concatenate([below, below[fraction > 0] + 1])).max()
        y = interpolate(axis, length, int(readers), y, below, fraction)
    return y.astype(x.dtype)


@partial(custom_vjp, nondiff_argnums=(0, 1, 2))
def interpolate(
    axis: int, length: int, readers: int, x: Array, below: ArrayLike, fraction: ArrayLike
) -> Array:
    """Sample `axis` at the rising positions below + fraction.

    At most `readers` of them lie within less than a pixel of any of its `length` pixels.
    """
    above = below + jnp.astype(jnp.greater(fraction, 0), jnp.int32)
    return _weighted(axis, x, below, 1 - fraction) + _weighted(axis, x, above, fraction)


def _interpolate_backward(
    axis: int, length: int, readers: int, saved: tuple[Array, Array], g: Array
) -> tuple[Array, None, None]:
    # The readers of a pixel are consecutive, so it can gather from them: no scatter is needed.
    below, fraction = map(jnp.asarray, saved)
    above = below + (fraction > 0).astype(jnp.int32)
    pixels = lax.iota(jnp.int32, length)
    first = jnp.searchsorted(above, pixels, method="compare_all")

    def share(reader: Array) -> Array:
        i = jnp.minimum(reader, len(below) - 1)
        weight = jnp.where(below[i] == pixels, 1 - fraction[i], fraction[i])
        reads = (reader == i) & (below[i] <= pixels)
        return jnp.where(reads.reshape(along(axis, -1)), _weighted(axis, g, i, weight), 0)

    return reduce(jnp.add, [share(first + n) for n in range(readers)]), None, None


interpolate.defvjp(
    lambda axis, length, readers, x, *samples: (
        interpolate(axis, length, readers, x, *samples),
        samples,
    ),
    _interpolate_backward,
)


def _weighted(axis: int, x: Array, indices: ArrayLike, weights: ArrayLike) -> Array:
    return jnp.take(x, indices, axis, mode="clip") * jnp.reshape(weights, along(axis, -1))
