"""Windows that are clipped to the image: where they lie, and sums over them."""

import math
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax.layers._arguments import Pair, as_pair
from lpjax.layers._protocols import Shape

# Beyond this many terms, unrolling costs more compile time than it saves.
MOST_UNROLLED = 16
# Beyond this many pixels, a window is quicker to sum an axis at a time.
MOST_AT_ONCE = 4
# Pixels are numbered in 32 bits.
LEAST_START = -(2**31)


class Windows(NamedTuple):
    """`outputs` windows along an `axis` of `length` entries, the i-th from start + i stride."""

    axis: int
    length: int
    size: int
    stride: int
    start: int
    outputs: int

    @property
    def overlap(self) -> int:
        """The most windows that hold any one entry."""
        return -(-self.size // self.stride)

    def positions(self, offset: int) -> np.ndarray:
        """Return where each window's entry `offset` lies, which may be outside the image."""
        return self.start + offset + self.stride * np.arange(self.outputs)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each clipped window's first position and its number of entries."""
        first, end = (np.clip(self.positions(offset), 0, self.length) for offset in (0, self.size))
        return first, end - first

    def read(self, x: Array, offset: int, fill: float = 0) -> Array:
        """Return each window's entry `offset`, or `fill` outside the image."""
        span = (self.outputs - 1) * self.stride + 1
        shifted = cut(x, self.axis, self.start + offset, span, fill)
        return lax.slice_in_dim(shifted, 0, None, self.stride, self.axis)

    def holder(self, y: Array, back: int) -> Array:
        """For each stride of entries, return `y` of the window begun `back` strides before."""
        return cut(y, self.axis, -back, self.outputs + self.overlap - 1)

    def crop(self, strides: Array) -> Array:
        """Fit entries that are counted from the first window's start to the image."""
        return cut(strides, self.axis, -self.start, self.length)

    def mirrored(self) -> "Windows":
        """For a stride of 1, return the windows whose sums are the transpose of these."""
        return Windows(
            self.axis, self.outputs, self.size, 1, 1 - self.size - self.start, self.length
        )

    def spread(self, y: Array) -> Array:
        """Give each entry the total of `y` over the windows that hold it."""
        phases = np.arange(self.stride).reshape(along(self.axis + 1, -1, y.ndim + 1))
        total = reduce(
            jnp.add,
            (
                jnp.where(
                    phases + back * self.stride < self.size,
                    jnp.expand_dims(self.holder(y, back), self.axis + 1),
                    0,
                )
                for back in range(self.overlap)
            ),
        )
        return self.crop(lax.collapse(total, self.axis, self.axis + 2))


Grid = tuple[Windows, ...]


def along(axis: int, length: int, rank: int = 4) -> Shape:
    """Return the shape that has `length` on `axis`, and 1 elsewhere."""
    return tuple(length if i == axis else 1 for i in range(rank))


def cut(x: Array, axis: int, first: int, count: int, fill: float = 0) -> Array:
    """Return `count` entries of `axis` from `first` on, with `fill` for those that `x` lacks."""
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = (-first, first + count - x.shape[axis], 0)
    return lax.pad(x, np.array(fill, x.dtype), widths)


def pool_grid(lengths: Shape, size: Pair, stride: Pair, start: Pair, outputs: Pair | None) -> Grid:
    """Return a pool's windows along the rows and the columns of images of these `lengths`."""
    settings = zip(
        lengths,
        as_pair("size", size),
        as_pair("stride", stride),
        as_pair("start", start, LEAST_START),
        (None, None) if outputs is None else as_pair("outputs", outputs),
        strict=True,
    )
    return tuple(_pool_windows(axis, *setting) for axis, setting in enumerate(settings, 1))


def _pool_windows(
    axis: int, length: int, size: int, stride: int, start: int, outputs: int | None
) -> Windows:
    pixels = f"{length} {'rows' if axis == 1 else 'columns'}"
    if outputs is None:
        outputs = 1 - (start + size - length) // stride
        if outputs < 1:
            raise ValueError(f"a window of size {size} does not fit in {pixels} with start={start}")
    windows = Windows(axis, length, size, stride, start, outputs)
    if not windows.bounds()[1].all():
        raise ValueError(
            f"size={size}, stride={stride} and start={start} leave one of {outputs} windows empty, "
            f"outside the {pixels}; change start or outputs"
        )
    return windows


def centred(axis: int, length: int, size: int) -> Windows:
    """Return a window about each entry. One of even size reaches further back than forward."""
    return Windows(axis, length, size, 1, -(size // 2), length)


def centred_grid(lengths: Shape, size: Pair) -> Grid:
    """Return a window about each pixel of images of these `lengths`."""
    height, width = as_pair("size", size)
    if height > lengths[0] or width > lengths[1]:
        raise ValueError(f"a window of size {size} does not fit in images of {lengths} pixels")
    return centred(1, lengths[0], height), centred(2, lengths[1], width)


def window_sum(grid: Grid, x: Array) -> Array:
    """Sum `x` over each window."""
    first, entries = grid[0], math.prod(windows.size for windows in grid)
    if entries == 1 or (first.axis == x.ndim - 1 and entries <= MOST_UNROLLED):
        for windows in grid:
            x = reduce(jnp.add, [windows.read(x, offset) for offset in range(windows.size)])
        return x
    # Shifted views do not suit two axes: XLA would store each view, or fuse both sums into one.
    if entries <= MOST_AT_ONCE:
        return _reduce_windows(grid, x)
    for windows in grid:
        x = _reduce_windows((windows,), x)
    return x


def _reduce_windows(grid: Grid, x: Array) -> Array:
    sizes, strides, padding = [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
    for axis, length, size, stride, start, outputs in grid:
        end = start + (outputs - 1) * stride + size
        x = lax.slice_in_dim(x, max(start, 0), min(end, length), axis=axis)
        sizes[axis], strides[axis] = size, stride
        padding[axis] = max(-start, 0), max(end - length, 0)
    return lax.reduce_window(x, 0.0, lax.add, sizes, strides, padding)


def window_spread(grid: Grid, y: Array) -> Array:
    """The transpose of `window_sum`."""
    if all(windows.stride == 1 for windows in grid):
        return window_sum(tuple(windows.mirrored() for windows in grid), y)
    for windows in reversed(grid):
        y = windows.spread(y)
    return y


def per_pixel(grid: Grid, y: Array) -> Array:
    """Divide each window's `y` by its number of pixels inside the image."""
    counts = np.outer(*(windows.bounds()[1] for windows in grid))
    return y * (1 / counts[None, :, :, None]).astype(y.dtype)
