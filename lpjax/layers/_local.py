"""Locally connected layers: convolutions with a kernel of their own at each position."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import Pair, widen
from lpjax.layers._correlate import Window
from lpjax.layers._sliding import Padding, Sliding, slide
from lpjax.layers._weights import Inputs, shapes_of


def locally_connected(
    x: Inputs,
    w: Inputs,
    b: ArrayLike,
    stride: Pair = 1,
    padding: Padding = 0,
    *,
    groups: int = 1,
    table: Any = None,
) -> Array:
    """`conv`, or with a `table` `sparse_conv`, with a kernel for each output position.

    The weights are (rows, columns, kh, kw, in / groups, out).
    """
    return slide(_checked_product, 6, x, w, b, stride, padding, groups, table)


def _checked_product(rows: Window, columns: Window, x: Array, w: Array) -> Array:
    positions = rows.positions(x.shape[1]), columns.positions(x.shape[2])
    if w.shape[:2] != positions:
        raise ValueError(
            f"images {x.shape} give {positions} positions, but the weights {w.shape} have kernels "
            f"for {w.shape[:2]}"
        )
    # Positions and groups lead, because they are the batch axes of the matrix products.
    groups = x.shape[3] // w.shape[4]
    x = x.reshape(*x.shape[:3], groups, w.shape[4]).transpose(1, 2, 3, 0, 4)
    w = lax.collapse(w, 2, 5).reshape(*positions, -1, groups, w.shape[5] // groups)
    y = _product(rows._replace(axis=0), columns._replace(axis=1), x, w.swapaxes(2, 3))
    return lax.collapse(y.transpose(3, 0, 1, 2, 4), 3)


@partial(custom_vjp, nondiff_argnums=(0, 1))
def _product(rows: Window, columns: Window, x: Array, w: Array) -> Array:
    """Map `x` (height, width, groups, batch, in) by `w` (rows, columns, groups, patch, out)."""
    return rows.unfold(columns.unfold(x)) @ w


def _backward(
    rows: Window, columns: Window, saved: tuple[Array, Array], g: Array
) -> tuple[Array, Array]:
    x, w = saved
    dx = columns.fold(rows.fold(jnp.einsum("...no,...po->...np", widen(g), widen(w))))
    patches = rows.unfold(columns.unfold(x))
    return dx.astype(x.dtype), jnp.einsum("...np,...no->...po", patches, g)


_product.defvjp(lambda rows, columns, x, w: (_product(rows, columns, x, w), (x, w)), _backward)


@dataclass(frozen=True)
class LocallyConnected(Sliding):
    """activation(locally_connected(x, w, b)), with a bias for each position and channel.

    `weight_init` draws one kernel (kh, kw, in / groups, out), with a new key at each position.

    The arguments are otherwise those of `Conv`.
    """

    def init(self, key: Array, input_shape: Any, dtype: DTypeLike = jnp.float32) -> dict[str, Any]:
        output = self.output_shape(input_shape)
        kernels = list(map(self._kernel_shape, shapes_of(input_shape)))
        return self._draw(key, input_shape, kernels, output, dtype, positions=output[:2])

    def apply(self, params: Any, x: Any) -> Array:
        return self._apply(_checked_product, 6, params, x)
