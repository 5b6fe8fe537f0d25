"""Two-dimensional convolutional layers."""

from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_count
from lpjax.layers._activations import activate, check_activation
from lpjax.layers._arguments import as_floats
from lpjax.layers._bias import add_bias
from lpjax.layers._correlate import Window, correlate
from lpjax.layers._initialisers import init_affine
from lpjax.layers._protocols import Params, Shape

Padding = int | Literal["same"]


def conv(x: ArrayLike, w: ArrayLike, b: ArrayLike, stride: int = 1, padding: Padding = 0) -> Array:
    """Cross-correlate images with a kernel and add a bias.

    Args:
        x: Images (batch, height, width, in), taken as zero beyond their edges.
        w: The kernel (kh, kw, in, out).
        b: Anything that broadcasts to the result: a scalar, or a value per channel or per pixel.
        stride: The distance between positions of the kernel.
        padding: A number p of zeros on every side, which turns a height H into
            1 + ceil((H + 2p - kh) / stride), or "same", which turns it into ceil(H / stride).
    """
    x, w, b = as_floats(x, w, b)
    if x.ndim != 4 or w.ndim != 4 or x.shape[3] != w.shape[2]:
        raise ValueError(
            "conv needs images (batch, height, width, in) and a kernel (kh, kw, in, out), "
            f"got {x.shape} and {w.shape}"
        )
    check_count("stride", stride)
    if padding != "same":
        check_count("padding, unless 'same',", padding, minimum=0)
    rows, columns = (_window(i, x.shape[i], w.shape[i - 1], stride, padding) for i in (1, 2))
    return add_bias(correlate(rows, columns, x, w), b)


def _window(axis: int, length: int, size: int, stride: int, padding: Padding) -> Window:
    if padding == "same":
        total = (_ceil_divide(length, stride) - 1) * stride + size - length
        before = max(total, 0) // 2
    elif size <= length + 2 * padding:
        total = _ceil_divide(length + 2 * padding - size, stride) * stride + size - length
        before = padding
    else:
        raise ValueError(
            f"a kernel of size {size} does not fit in {length} pixels with padding={padding}"
        )
    return Window(axis, size, stride, before, total - before)


def _ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def check_image(shape: Shape) -> None:
    """Raise unless `shape` is that of one image."""
    if len(shape) != 3:
        raise ValueError(
            f"a convolution needs examples of shape (height, width, channels), got {shape}"
        )


@dataclass(frozen=True)
class Conv:
    """activation(conv(x, w, b)) with a square kernel, "same" padding and a bias per channel."""

    channels: int
    size: int = 3
    stride: int = 1
    activation: str = "identity"

    def __post_init__(self) -> None:
        check_count("channels", self.channels)
        check_count("size", self.size)
        check_count("stride", self.stride)
        check_activation(self.activation)

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        check_image(input_shape)
        return init_affine(key, (self.size, self.size, input_shape[2], self.channels), dtype)

    def output_shape(self, input_shape: Shape) -> Shape:
        check_image(input_shape)
        return (*(_ceil_divide(length, self.stride) for length in input_shape[:2]), self.channels)

    def apply(self, params: Params, x: Array) -> Array:
        return activate(self.activation, conv(x, params["w"], params["b"], self.stride, "same"))
