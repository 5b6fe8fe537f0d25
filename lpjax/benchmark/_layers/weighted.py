"""Layers with weights."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax import layers
from lpjax.benchmark._layers._case import LayerCase, Shapes

_LAYOUT = ("NHWC", "HWIO", "NHWC")
_TABLE = np.array([[2, 0], [2, 2], [0, 3]])  # Channel 1 is not read, and channel 2 three times.


def _conv(x: Array, w: Array, b: Array, stride: Any = (1, 1), padding: Any = "SAME") -> Array:
    groups = x.shape[3] // w.shape[2]
    y = lax.conv_general_dilated(x, w, stride, padding, None, None, _LAYOUT, groups)
    return y + b


def _conv_option(stride: Any, padding: Any, lax_padding: Any, *tested: Shapes) -> LayerCase:
    plain = partial(_conv, stride=np.broadcast_to(stride, 2).tolist(), padding=lax_padding)
    return LayerCase(partial(layers.conv, stride=stride, padding=padding), plain, tested, None)


def _table(x: Array, w: Array) -> np.ndarray:
    """The small table, or for wider images one in which two groups read each channel."""
    if x.shape[3] == 4:
        return _TABLE
    return np.random.default_rng(0).permutation(2 * x.shape[3]).reshape(-1, w.shape[-2]) // 2


def _local(x: Array, w: Array, b: Array, stride: int = 1, padding: Any = ((0, 0), (0, 0))) -> Array:
    rows, columns, kh, kw, per_group, _ = w.shape
    groups = x.shape[3] // per_group
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    height, width = (rows - 1) * stride + 1, (columns - 1) * stride + 1
    shifted = [x[:, i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(kh, kw)]
    patches = jnp.stack(shifted, 3).reshape(len(x), rows, columns, kh * kw, groups, per_group)
    kernels = w.reshape(rows, columns, kh * kw, per_group, groups, -1)
    y = jnp.einsum("nhwkgc,hwkcgf->nhwgf", patches, kernels)
    return y.reshape(len(x), rows, columns, -1) + b


def _parents(w: Array) -> list[int]:
    """A binary tree, numbered from the last leaf up to the root."""
    last = w.shape[1] - 1
    return [last - (last - node - 1) // 2 for node in range(last)] + [-1]


def _tree_dense(x: Array, w: Array, b: Array) -> Array:
    parents = _parents(w)
    above = np.zeros((len(parents), len(b)))
    for leaf in range(len(b)):
        node = leaf
        while node != -1:
            above[node, leaf], node = 1, parents[node]
    return x @ (w @ above.astype(w.dtype)) + b


CASES = {
    "dense": LayerCase(
        layers.dense,
        lambda x, w, b: jnp.tensordot(x, w, 1) + b,
        (
            ((5, 3), (3, 4), (4,)),
            ((3,), (3, 1), ()),
            ((2, 5, 3), (3, 4), (5, 1)),
            ((0, 3), (3, 4), (4,)),
        ),
        ((256, 512), (512, 512), (512,)),
    ),
    "dense-two-inputs": LayerCase(
        lambda x, y, v, w, b: layers.dense((x, y), (v, w), b),
        lambda x, y, v, w, b: jnp.hstack([x, y]) @ jnp.vstack([v, w]) + b,
        (((5, 3), (5, 2), (3, 4), (2, 4), (4,)),),
        None,
    ),
    "tree_dense": LayerCase(
        lambda x, w, b: layers.tree_dense(x, w, b, _parents(w)),
        _tree_dense,
        (((5, 2), (2, 5), (3,)),),
        ((128, 256), (256, 1999), (1000,)),
    ),
    "conv": LayerCase(
        partial(layers.conv, padding="same"),
        _conv,
        (
            ((2, 5, 4, 3), (3, 3, 3, 2), (2,)),
            ((1, 4, 3, 2), (2, 4, 2, 3), (4, 3, 1)),  # An even kernel, and a bias per pixel.
            ((2, 1, 2, 2), (7, 7, 2, 1), (1,)),  # A kernel larger than the image.
        ),
        ((32, 28, 28, 16), (3, 3, 16, 16), (16,)),
    ),
    "conv-groups": LayerCase(
        partial(layers.conv, padding="same", groups=2),
        _conv,
        (((2, 4, 3, 4), (2, 2, 2, 6), (6,)),),
        ((32, 14, 14, 32), (3, 3, 16, 32), (32,)),
    ),
    "conv-strided": _conv_option(2, "same", "SAME", ((2, 6, 5, 1), (3, 3, 1, 2), ()))._replace(
        timed=((32, 28, 28, 16), (3, 3, 16, 32), (32,))
    ),
    "conv-stride-over-size": _conv_option(3, "same", "SAME", ((2, 6, 8, 2), (1, 1, 2, 2), (2,))),
    "conv-unpadded": _conv_option(1, 0, "VALID", ((2, 4, 5, 2), (4, 2, 2, 3), (3,))),
    "conv-overhang": _conv_option(2, 1, [(1, 2), (1, 1)], ((2, 6, 5, 2), (3, 3, 2, 2), (4, 3, 2))),
    "conv-padding-over-size": _conv_option(1, 3, [(3, 3)] * 2, ((1, 2, 2, 1), (2, 2, 1, 2), (2,))),
    "conv-pairs": _conv_option(
        (1, 2), (1, 0), [(1, 1), (0, 1)], ((2, 3, 5, 2), (3, 2, 2, 2), (2,))
    ),
    "conv-groups-strided": LayerCase(
        partial(layers.conv, stride=(2, 3), padding="same", groups=3),
        partial(_conv, stride=(2, 3)),
        (((2, 4, 6, 3), (3, 2, 1, 6), (6,)),),
        None,
    ),
    "sparse_conv": LayerCase(
        lambda x, w, b: layers.sparse_conv(x, w, b, _table(x, w), padding="same"),
        lambda x, w, b: _conv(x[..., _table(x, w).ravel()], w, b),
        (((2, 3, 3, 4), (2, 1, 2, 6), (6,)),),
        ((32, 14, 14, 32), (3, 3, 16, 64), (64,)),
    ),
    "locally_connected": LayerCase(
        layers.locally_connected,
        _local,
        (((2, 4, 3, 2), (3, 2, 2, 2, 2, 6), (3, 2, 6)),),
        ((64, 10, 10, 32), (8, 8, 3, 3, 32, 32), (8, 8, 32)),
    ),
    "locally_connected-sparse-overhang": LayerCase(
        partial(layers.locally_connected, stride=2, padding=(1, 0), table=_TABLE),
        lambda x, w, b: _local(x[..., _TABLE.ravel()], w, b, 2, [(1, 2), (0, 1)]),
        (((2, 4, 3, 4), (3, 2, 3, 2, 2, 6), (3, 2, 6)),),
        None,
    ),
}
