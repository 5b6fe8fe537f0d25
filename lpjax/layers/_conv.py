"""Two-dimensional convolutional layers."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_flags
from lpjax.layers._arguments import Pair
from lpjax.layers._correlate import correlate
from lpjax.layers._sliding import Padding, Sliding, slide
from lpjax.layers._weights import (
    Inputs,
    shapes_of,
)


def conv(
    x: Inputs, w: Inputs, b: ArrayLike, stride: Pair = 1, padding: Padding = 0, *, groups: int = 1
) -> Array:
    """Cross-correlate images with a kernel and add a bias.

    On a CPU this is one matrix product, because XLA's convolution is slow there under `vmap`, and
    so are its gradients inside loops. Other platforms use XLA's convolution.

    Args:
        x: Images (batch, height, width, in), taken as zero beyond their edges; or a tuple of such
            inputs, whose results are summed.
        w: The kernel (kh, kw, in / groups, out), or a tuple with one per input.
        b: Anything that broadcasts to the result: a scalar, or a value per channel or per pixel.
        stride: The distance between positions of the kernel, or a pair for rows and columns.
        padding: A number p of zeros on every side, which turns a height H into
            1 + ceil((H + 2p - kh) / stride), or a pair of them, or "same", which turns it into
            ceil(H / stride), or "valid", which keeps only windows that lie inside the image.
        groups: Block q of the input channels feeds only block q of the output channels.
    """
    return slide(correlate, 4, x, w, b, stride, padding, groups, None)


def sparse_conv(
    x: Inputs, w: Inputs, b: ArrayLike, table: Any, stride: Pair = 1, padding: Padding = 0
) -> Array:
    """`conv` in which group q reads the channels `table[q]`.

    `table` holds constant integers (groups, per group); several inputs need a tuple of tables.
    The kernel is (kh, kw, per group, out).
    """
    if table is None:
        raise ValueError("sparse_conv needs a table of the channels that each group reads")
    return slide(correlate, 4, x, w, b, stride, padding, 1, table)


@dataclass(frozen=True)
class Conv(Sliding):
    """A convolutional layer: activation(conv(x, w, b)).

    Args:
        channels: The number of filters in all groups together.
        size: The side of the kernel, or a pair for rows and columns.
        stride, padding, groups: As for `conv`.
        activation, weight_init, bias_init: As for `Dense`.
        connections: The `table` of `sparse_conv`, or a function from `(input channels, groups)` to
            one. It is not saved with the weights, so a function must give the same table in every
            process, and layers that share weights need the same one.
        shared_bias: Whether all positions have the same bias. If not, each has its own.
    """

    _: KW_ONLY
    shared_bias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flags(shared_bias=self.shared_bias)

    def init(self, key: Array, input_shape: Any, dtype: DTypeLike = jnp.float32) -> dict[str, Any]:
        output = self.output_shape(input_shape)
        kernels = list(map(self._kernel_shape, shapes_of(input_shape)))
        return self._draw(
            key, input_shape, kernels, output[2:] if self.shared_bias else output, dtype
        )

    def apply(self, params: Any, x: Any) -> Array:
        return self._apply(correlate, 4, params, x)
