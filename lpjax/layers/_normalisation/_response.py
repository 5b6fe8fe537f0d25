"""Division of each value by a power of the energy in a window about it, and a cost on that energy.

A window of even size reaches one entry further back than forward. Windows are clipped at the
borders, but `scale` is always divided by the whole window's number of entries.
"""

import math
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from lpjax._checks import check_count, check_positive
from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import Pair, as_constant, as_floats, widen
from lpjax.layers._images._arguments import as_images
from lpjax.layers._images._windows import (
    Grid,
    Windows,
    centred,
    centred_grid,
    per_pixel,
    window_spread,
    window_sum,
)


def spatial_response_norm(x: ArrayLike, size: Pair, scale: float, pow: float) -> Array:
    """Return x / (1 + scale mean(x²))^pow, over a window of `size` pixels in each channel.

    The window about position i begins at `i - size // 2`, and may be no larger than the input. It
    is clipped at the borders, but the mean always divides by the size of a whole window.
    """
    x = as_images("spatial_response_norm", x)
    return _divide(_divisor(centred_grid(x.shape[1:3], size), scale, pow), x)


def local_contrast_norm(x: ArrayLike, size: Pair, scale: float, pow: float) -> Array:
    """Return x / (1 + scale mean(d²))^pow, where d is x less the mean of its own window.

    The windows have `size` pixels in each channel. The mean is not removed from the result.

    Windows are placed as in `spatial_response_norm`.
    """
    x = as_images("local_contrast_norm", x)
    divisor = _divisor(centred_grid(x.shape[1:3], size), scale, pow)
    return _divide(divisor._replace(contrast=True), x)


def local_response_norm(
    x: ArrayLike,
    size: int,
    scale: float,
    pow: float,
    *,
    min_div: float = 1.0,
    blocked: bool = False,
) -> Array:
    """Return x / (min_div + scale mean(x²))^pow, over a window of `size` channels (the last axis).

    With `blocked`, the channels are cut into blocks of `size`, and a channel's window is its block.

    `size` is at least 2, and `x` may hold vectors or images. Windows are otherwise placed as in
    `spatial_response_norm`.
    """
    (x,) = as_floats(x)
    check_count("size", size, minimum=2)
    check_positive("min_div", min_div)
    if x.ndim == 0 or size > x.shape[-1]:
        raise ValueError(f"a window of {size} channels does not fit in shape {x.shape}")
    axis, channels, size = x.ndim - 1, x.shape[-1], int(size)
    windows = centred(axis, channels, size)
    if blocked:
        windows = Windows(axis, channels, size, size, 0, -(-channels // size))
    divisor = _divisor((windows,), scale, pow)
    return _divide(divisor._replace(floor=float(min_div), blocked=bool(blocked)), x)


class _Divisor(NamedTuple):
    """(floor + gain sum(d²))^power, where d is the input, less its local mean with `contrast`."""

    grid: Grid
    gain: float
    power: float
    floor: float = 1.0
    blocked: bool = False
    contrast: bool = False

    def sum(self, x: Array) -> Array:
        sums = window_sum(self.grid, x)
        return window_spread(self.grid, sums) if self.blocked else sums

    def spread(self, y: Array) -> Array:
        return self.sum(y) if self.blocked else window_spread(self.grid, y)

    def reciprocal(self, base: Array) -> Array:
        # Unlike a general power, exp and log are vectorised on a CPU.
        return jnp.exp(-self.power * jnp.log(base))


def _divisor(grid: Grid, scale: float, power: float) -> _Divisor:
    if as_constant("scale", scale) < 0:
        raise ValueError(f"scale must be at least 0, got {scale!r}")
    gain = float(scale) / math.prod(windows.size for windows in grid)
    return _Divisor(grid, gain, as_constant("pow", power))


@partial(custom_vjp, nondiff_argnums=(0,))
def _divide(divisor: _Divisor, x: Array) -> Array:
    return _divide_forward(divisor, x)[0]


def _divide_forward(divisor: _Divisor, x: Array) -> tuple[Array, tuple[Array, ...]]:
    d = wide = widen(x)
    if divisor.contrast:
        d = wide - per_pixel(divisor.grid, divisor.sum(wide))
    base = divisor.floor + divisor.gain * divisor.sum(d * d)
    factor = divisor.reciprocal(base)
    y = wide * factor
    return y.astype(x.dtype), (d, factor, y / base)


def _divide_backward(divisor: _Divisor, saved: tuple[Array, ...], g: Array) -> tuple[Array]:
    d, factor, y_over_base = saved
    dd = (-2 * divisor.gain * divisor.power) * d * divisor.spread(widen(g) * y_over_base)
    if divisor.contrast:
        dd -= divisor.spread(per_pixel(divisor.grid, dd))
    return ((widen(g) * factor + dd).astype(g.dtype),)


_divide.defvjp(_divide_forward, _divide_backward)


def topographic_ica_loss(x: ArrayLike, size: Pair, epsilon: float = 1e-6) -> Array:
    """Return each image's total of sqrt(epsilon + sum(x²)) over a window about every value.

    Windows are placed as in `spatial_response_norm`.
    """
    x = as_images("topographic_ica_loss", x)
    check_positive("epsilon", epsilon)
    return _ica_loss(centred_grid(x.shape[1:3], size), float(epsilon), x)


@partial(custom_vjp, nondiff_argnums=(0, 1))
def _ica_loss(grid: Grid, epsilon: float, x: Array) -> Array:
    return _ica_loss_forward(grid, epsilon, x)[0]


def _ica_loss_forward(grid: Grid, epsilon: float, x: Array) -> tuple[Array, tuple[Array, Array]]:
    wide = widen(x)
    roots = lax.sqrt(epsilon + window_sum(grid, wide * wide))
    return roots.sum((1, 2, 3)).astype(x.dtype), (x, roots)


def _ica_loss_backward(
    grid: Grid, epsilon: float, saved: tuple[Array, Array], g: Array
) -> tuple[Array]:
    x, roots = saved
    slopes = window_spread(grid, widen(g)[:, None, None, None] / roots)
    return ((widen(x) * slopes).astype(x.dtype),)


_ica_loss.defvjp(_ica_loss_forward, _ica_loss_backward)
