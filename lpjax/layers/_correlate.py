"""Cross-correlation of images, and its VJP, in the form that is fastest on each platform.

On a CPU, XLA's convolution is slow under `vmap`, and its gradients are slower still inside a loop.
There a single matrix product does the work: the kernel's columns are folded into the input
channels and its rows into the output channels. The operands are then k times the size of the
images, where whole patches would be k² times. With a stride between rows, whole patches are
small, and avoid the products for the rows that are skipped.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import widen

_LAYOUT = ("NHWC", "HWIO", "NHWC")


class Window(NamedTuple):
    """How a kernel moves along one axis of an image padded by `before` and `after` zeros.

    The last position ends exactly where the padding does, so `after` can be negative.
    """

    axis: int
    size: int
    stride: int
    before: int
    after: int

    def positions(self, length: int) -> int:
        """Return the number of places that the kernel takes on `length` pixels."""
        return (self.before + length + self.after - self.size) // self.stride + 1

    def read(self, x: Array, offset: int) -> Array:
        """Return the pixel of `x` under the kernel's entry `offset`, at each position."""
        shifted = self._pad(x, self.before - offset, self.after + offset + 1 - self.size, 0)
        return lax.slice_in_dim(shifted, 0, None, self.stride, self.axis)

    def write(self, y: Array, offset: int) -> Array:
        """The transpose of `read`."""
        low, high = offset - self.before, self.size - 1 - offset - self.after
        return self._pad(y, low, high, self.stride - 1)

    def unfold(self, x: Array) -> Array:
        """Give each position the channels of all pixels under the kernel."""
        return jnp.concatenate([self.read(x, offset) for offset in range(self.size)], -1)

    def fold(self, y: Array) -> Array:
        """The transpose of `unfold`."""
        parts = jnp.split(y, self.size, -1)
        if self.stride == 1 or self.stride > self.size:
            return reduce(jnp.add, map(self.write, parts, range(self.size)))
        # Interleaving the sums for each remainder is faster than padding between the pixels.
        extra = (self.size - 1) // self.stride
        shifted = [
            self._pad(part, i // self.stride, extra - i // self.stride, 0)
            for i, part in enumerate(parts)
        ]
        sums = [reduce(jnp.add, shifted[i :: self.stride]) for i in range(self.stride)]
        padded = lax.collapse(jnp.stack(sums, self.axis + 1), self.axis, self.axis + 2)
        return self._pad(
            padded, -self.before, self.size - (extra + 1) * self.stride - self.after, 0
        )

    def _pad(self, x: Array, low: int, high: int, between: int) -> Array:
        widths = [(low, high, between) if i == self.axis else (0, 0, 0) for i in range(x.ndim)]
        return lax.pad(x, jnp.zeros((), x.dtype), widths)


_EACH_ROW = Window(axis=1, size=1, stride=1, before=0, after=0)


@partial(custom_vjp, nondiff_argnums=(0, 1))
def correlate(rows: Window, columns: Window, x: Array, w: Array) -> Array:
    """Slide `w` (kh, kw, in / groups, out) over the images `x` (batch, height, width, in)."""
    return lax.platform_dependent(
        x, w, cpu=partial(_grouped, rows, columns), default=partial(_native, rows, columns)
    )


def _backward(
    rows: Window, columns: Window, saved: tuple[Array, Array], g: Array
) -> tuple[Array, Array]:
    return lax.platform_dependent(
        *saved,
        g,
        cpu=partial(_grouped_vjp, rows, columns),
        default=partial(_native_vjp, rows, columns),
    )


correlate.defvjp(lambda rows, columns, x, w: (correlate(rows, columns, x, w), (x, w)), _backward)


def _native(rows: Window, columns: Window, x: Array, w: Array) -> Array:
    strides = (rows.stride, columns.stride)
    padding = [(rows.before, rows.after), (columns.before, columns.after)]
    groups = x.shape[3] // w.shape[2]
    return lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=_LAYOUT, feature_group_count=groups
    )


def _native_vjp(rows: Window, columns: Window, x: Array, w: Array, g: Array) -> tuple[Array, Array]:
    if (groups := x.shape[3] // w.shape[2]) == 1:
        return jax.vjp(partial(_native, rows, columns), x, w)[1](g)
    # Inside `shard_map`, JAX cannot always `vmap` its own transposes of a grouped convolution.
    strides = (rows.stride, columns.stride)
    padding = [(window.before, window.after) for window in (rows, columns)]
    rest = [(axis.size - 1 - axis.before, axis.size - 1 - axis.after) for axis in (rows, columns)]
    blocks = jnp.flip(w, (0, 1)).reshape(*w.shape[:3], groups, w.shape[3] // groups)
    mirrored = lax.collapse(blocks.swapaxes(2, 4), 3)
    dx = lax.conv_general_dilated(g, mirrored, (1, 1), rest, strides, None, _LAYOUT, groups)
    over_batch = ("CHWN", "IHWO", "HWNC")
    return dx, lax.conv_general_dilated(x, g, (1, 1), padding, None, strides, over_batch, 1, groups)


def _grouped(rows: Window, columns: Window, x: Array, w: Array) -> Array:
    return _by_group(partial(_folded, rows, columns), x, w)


def _grouped_vjp(
    rows: Window, columns: Window, x: Array, w: Array, g: Array
) -> tuple[Array, Array]:
    return _by_group(partial(_folded_vjp, rows, columns), x, w, g)


def _by_group(function: Callable[..., Any], x: Array, w: Array, *others: Array) -> Any:
    """Apply `function` to each group's block of the last axis of every argument and result."""
    if x.shape[3] == w.shape[2]:
        return function(x, w, *others)
    groups = x.shape[3] // w.shape[2]
    blocks = (a.reshape(*a.shape[:3], groups, a.shape[3] // groups) for a in (x, w, *others))
    return jax.tree.map(lambda a: lax.collapse(a, 3), jax.vmap(function, 3, 3)(*blocks))


def _folded(rows: Window, columns: Window, x: Array, w: Array) -> Array:
    if rows.stride > 1:
        return _folded(_EACH_ROW, columns, rows.unfold(x), _as_one_row(w))
    parts = jnp.split(_product(columns.unfold(x), _matrix(w)), rows.size, -1)
    return reduce(jnp.add, map(rows.read, parts, range(rows.size))).astype(x.dtype)


def _folded_vjp(rows: Window, columns: Window, x: Array, w: Array, g: Array) -> tuple[Array, Array]:
    if rows.stride > 1:
        dx, dw = _folded_vjp(_EACH_ROW, columns, widen(rows.unfold(x)), _as_one_row(w), g)
        dw = dw.reshape(columns.size, rows.size, *w.shape[2:]).swapaxes(0, 1)
        return rows.fold(dx).astype(x.dtype), dw
    spread = jnp.concatenate([rows.write(g, i) for i in range(rows.size)], -1)
    dx = columns.fold(_product(spread, _matrix(w).T))
    # With the pixels on one axis, XLA finds a much faster product than with three.
    dw = _product(lax.collapse(columns.unfold(x), 0, 3), lax.collapse(spread, 0, 3), axis=0)
    dw = dw.reshape(columns.size, w.shape[2], rows.size, w.shape[3]).transpose(2, 0, 1, 3)
    return dx.astype(x.dtype), dw.astype(w.dtype)


def _as_one_row(w: Array) -> Array:
    return lax.collapse(w.swapaxes(0, 1), 1, 3)[None]


def _matrix(w: Array) -> Array:
    kh, kw, inputs, outputs = w.shape
    return w.transpose(1, 2, 0, 3).reshape(kw * inputs, kh * outputs)


def _product(a: Array, b: Array, axis: int = -1) -> Array:
    """Contract `axis` of `a` with axis 0 of `b`, in at least float32 so as to round only once."""
    return jnp.tensordot(widen(a), widen(b), (axis, 0))
