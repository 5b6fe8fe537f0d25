"""Layers that join, widen or normalise their inputs, with no weights."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from lpjax import layers
from lpjax.benchmark._layers._case import LayerCase

_LARGE = (512, 1024)


def _first_largest(a: Array, b: Array, c: Array) -> Array:
    return jnp.where((a >= b) & (a >= c), a, jnp.where(b >= c, b, c))


CASES = {
    "softmax": LayerCase(layers.softmax, jax.nn.softmax, (((2, 3, 4),), ((3, 1),)), (_LARGE,)),
    "concat": LayerCase(
        layers.concat,
        lambda a, b: jnp.concatenate([a, b], -1),
        (((2, 3, 2), (2, 3, 1)), ((2, 0), (2, 3))),
        (_LARGE, (512, 256)),
    ),
    "weighted_sum": LayerCase(
        partial(layers.weighted_sum, coeffs=(1, -0.3)),
        lambda a, b: a - 0.3 * b,
        (((3, 4),) * 2,),
        (_LARGE,) * 2,
    ),
    "weighted_sum-traced": LayerCase(
        lambda u, slope, dt: layers.weighted_sum((u, slope), coeffs=(1, dt)),
        lambda u, slope, dt: u + dt * slope,
        (((3, 4), (3, 4), ()),),
        None,
    ),
    "elementwise_max": LayerCase(
        layers.elementwise_max, _first_largest, (((5, 7),) * 3,), (_LARGE,) * 3
    ),
    "zero_pad": LayerCase(
        lambda x: layers.zero_pad(x, 2 * x.shape[-1] - 1),
        lambda x: jnp.concatenate([x, jnp.zeros_like(x[..., 1:])], -1),
        (((2, 4, 3),), ((2, 1),)),
        (_LARGE,),
    ),
}
