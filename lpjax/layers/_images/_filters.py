"""Fixed linear maps of an image's pixels: subsampling, blurring and mirroring."""

from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from lpjax._checks import check_positive
from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import Pair, as_pair, widen
from lpjax.layers._images._arguments import as_images
from lpjax.layers._images._windows import (
    Grid,
    Windows,
    centred_grid,
    cut,
    window_spread,
    window_sum,
)


def subsample(x: ArrayLike, stride: Pair) -> Array:
    """Keep one pixel in `stride` along each axis, on a centred grid: ceil(H / stride) of H."""
    x = as_images("subsample", x)
    grid = []
    for axis, step in enumerate(as_pair("stride", stride), 1):
        length = x.shape[axis]
        outputs = -(-length // step)
        grid.append(Windows(axis, length, 1, step, (length - step * (outputs - 1)) // 2, outputs))
    return _subsample(tuple(grid), x)


@partial(custom_vjp, nondiff_argnums=(0,))
def _subsample(grid: Grid, x: Array) -> Array:
    return window_sum(grid, x)


_subsample.defvjp(
    lambda grid, x: (_subsample(grid, x), None), lambda grid, _, g: (window_spread(grid, g),)
)


def gaussian_blur(x: ArrayLike, size: Pair, sigma: float) -> Array:
    """Blur each channel with `size` (odd) taps of a Gaussian along each axis, which sum to 1.

    Images are taken as zero beyond their edges, so borders darken.
    """
    x = as_images("gaussian_blur", x)
    check_positive("sigma", sigma)
    grid = centred_grid(x.shape[1:3], size)
    if any(windows.size % 2 == 0 for windows in grid):
        raise ValueError(f"gaussian_blur needs an odd size, got {size}")
    return _blur(grid, float(sigma), x)


@partial(custom_vjp, nondiff_argnums=(0, 1))
def _blur(grid: Grid, sigma: float, x: Array) -> Array:
    y = widen(x)
    for windows in grid:
        taps = np.exp(-0.5 * ((np.arange(windows.size) + windows.start) / sigma) ** 2)
        taps /= taps.sum()
        axis, length = windows.axis, windows.length
        padded = cut(y, axis, windows.start, length + windows.size - 1)
        views = [lax.slice_in_dim(padded, i, i + length, axis=axis) for i in range(windows.size)]
        y = reduce(jnp.add, map(jnp.multiply, taps.tolist(), views))
    return y.astype(x.dtype)


_blur.defvjp(
    lambda grid, sigma, x: (_blur(grid, sigma, x), None),
    lambda grid, sigma, _, g: (_blur(grid, sigma, g),),
)


def flip_horizontal(x: ArrayLike) -> Array:
    """Mirror every image from left to right."""
    return _flip(as_images("flip_horizontal", x))


@custom_vjp
def _flip(x: Array) -> Array:
    return lax.rev(x, (2,))


_flip.defvjp(lambda x: (_flip(x), None), lambda _, g: (_flip(g),))
