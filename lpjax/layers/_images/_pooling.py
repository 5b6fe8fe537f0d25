"""Average and maximum pooling."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import Pair, as_pair, image_lengths, widen
from lpjax.layers._images._arguments import as_images
from lpjax.layers._images._windows import (
    LEAST_START,
    Grid,
    per_pixel,
    pool_grid,
    window_spread,
    window_sum,
)
from lpjax.layers._images._winners import largest
from lpjax.layers._protocols import Params, Shape


def avg_pool(
    x: ArrayLike, size: Pair, stride: Pair, *, start: Pair = 0, outputs: Pair | None = None
) -> Array:
    """Average each window of the images `x` over those of its pixels that are in the image.

    Every setting is an integer, or one for the rows and one for the columns.

    Window i begins at `start + i * stride`, and an empty window is an error. To keep the shape of
    an image, as a residual layer must, use `stride=1, start=-(size // 2), outputs=(H, W)`.

    Args:
        x: Images (batch, height, width, channels).
        size: The length of a window.
        stride: The distance between windows.
        start: Where the first window begins. A negative number acts as padding.
        outputs: The number of windows. By default a height H gets
            1 + ceil((H - start - size) / stride), so that the last window may overhang.
    """
    x = as_images("avg_pool", x)
    return average(pool_grid(x.shape[1:3], size, stride, start, outputs), x)


def max_pool(
    x: ArrayLike, size: Pair, stride: Pair, *, start: Pair = 0, outputs: Pair | None = None
) -> Array:
    """Take the maximum of each window, placed as in `avg_pool`.

    Among equals, the first in row-major order gets the whole gradient.

    A window that holds a NaN gives NaN.
    """
    x = as_images("max_pool", x)
    return largest(pool_grid(x.shape[1:3], size, stride, start, outputs), False, x)


def max_abs_pool(
    x: ArrayLike, size: Pair, stride: Pair, *, start: Pair = 0, outputs: Pair | None = None
) -> Array:
    """Take the pixel of largest magnitude, with its sign, from windows placed as in `avg_pool`.

    Among equal magnitudes, the last in row-major order wins.
    """
    x = as_images("max_abs_pool", x)
    return largest(pool_grid(x.shape[1:3], size, stride, start, outputs), True, x)


@partial(custom_vjp, nondiff_argnums=(0,))
def average(grid: Grid, x: Array) -> Array:
    """Return the mean of each clipped window."""
    return per_pixel(grid, window_sum(grid, widen(x))).astype(x.dtype)


average.defvjp(
    lambda grid, x: (average(grid, x), None),
    lambda grid, _, g: (window_spread(grid, per_pixel(grid, widen(g))).astype(g.dtype),),
)


@dataclass(frozen=True)
class Pool:
    """The settings and shapes that all pooling layers share."""

    size: Pair
    stride: Pair
    _: KW_ONLY
    start: Pair = 0
    outputs: Pair | None = None

    def __post_init__(self) -> None:
        for name, minimum in ("size", 1), ("stride", 1), ("start", LEAST_START), ("outputs", 1):
            value = getattr(self, name)
            if name != "outputs" or value is not None:
                pair = as_pair(name, value, minimum)
                if isinstance(value, list):  # A list, as from a config, could not be hashed.
                    object.__setattr__(self, name, pair)

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        self.output_shape(input_shape)
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        lengths = image_lengths(type(self).__name__, input_shape)
        grid = pool_grid(lengths, self.size, self.stride, self.start, self.outputs)
        return (*(windows.outputs for windows in grid), input_shape[2])


@dataclass(frozen=True)
class MaxPool(Pool):
    """`max_pool` as a layer."""

    def apply(self, params: Params, x: Array) -> Array:
        return max_pool(x, self.size, self.stride, start=self.start, outputs=self.outputs)


@dataclass(frozen=True)
class AvgPool(Pool):
    """`avg_pool` as a layer."""

    def apply(self, params: Params, x: Array) -> Array:
        return avg_pool(x, self.size, self.stride, start=self.start, outputs=self.outputs)
