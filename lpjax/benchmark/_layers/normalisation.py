"""The normalisations by windows and by batches, and the cost that shares their windows."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax import layers
from lpjax.benchmark._layers._case import LayerCase

IMAGES = (64, 32, 32, 32)
SCALE, POWER = 0.5, 0.75


def _sum(x: Array, window: tuple[int, ...]) -> Array:
    padding = [(k // 2, (k - 1) // 2) for k in window]
    return lax.reduce_window(x, 0.0, lax.add, window, (1,) * x.ndim, padding)


def _spatial(x: Array, size: int) -> Array:
    return x * (1 + SCALE / size**2 * _sum(x * x, (1, size, size, 1))) ** -POWER


def _contrast(x: Array, size: int) -> Array:
    window = (1, size, size, 1)
    d = x - _sum(x, window) / _sum(jnp.ones((1, *x.shape[1:3], 1), x.dtype), window)
    return x * (1 + SCALE / size**2 * _sum(d * d, window)) ** -POWER


def _across_channels(x: Array, size: int) -> Array:
    return x * (2 + SCALE / size * _sum(x * x, (1, 1, 1, size))) ** -POWER


def _in_blocks(x: Array, size: int) -> Array:
    squares = jnp.pad(x * x, [(0, 0)] * 3 + [(0, -x.shape[3] % size)])
    sums = squares.reshape(*x.shape[:3], -1, size).sum(-1)
    return x * (1 + SCALE / size * jnp.repeat(sums, size, -1)[..., : x.shape[3]]) ** -POWER


def _window_case(function: Callable, plain: Callable, size: int) -> LayerCase:
    ours = partial(function, size=size, scale=SCALE, pow=POWER)
    return LayerCase(ours, partial(plain, size=size), (((2, 4, 5, 6),),), (IMAGES,))


def _batch_norm(x: Array, scale_shift: Array) -> Array:
    axes = tuple(range(x.ndim - 1))
    centred = x - x.mean(axes, keepdims=True)
    variance = jnp.mean(centred * centred, axes, keepdims=True)
    scale, shift = (jnp.expand_dims(row, axes) for row in scale_shift)
    return centred * (scale * lax.rsqrt(variance + 1e-5)) + shift


def _global_stats(x: Array, scale_shift: Array, mean: Array, deviation: Array) -> Array:
    return layers.batch_norm(x, scale_shift, mean=mean, variance=deviation * deviation + 1)


def _plain_global_stats(x: Array, scale_shift: Array, mean: Array, deviation: Array) -> Array:
    rows = *scale_shift, *lax.stop_gradient((mean, deviation))
    scale, shift, mean, deviation = (row[None, None, None] for row in rows)
    return (x - mean) * (scale * lax.rsqrt(deviation * deviation + 1 + 1e-5)) + shift


def _fused(x: Array, scale_shift: Array, z: Array) -> Array:
    post_ops = ("sum", 0.5), ("relu", 2.0), ("sum", -1.0)
    return layers.batch_norm(x, scale_shift, fuse_relu=True, post_ops=post_ops, z=z)


def _plain_fused(x: Array, scale_shift: Array, z: Array) -> Array:
    return 2 * jax.nn.relu(jax.nn.relu(_batch_norm(x, scale_shift)) + 0.5 * z) - z


CASES: dict[str, LayerCase] = {
    # An even size tells a window from its mirror image.
    "spatial_response_norm": _window_case(layers.spatial_response_norm, _spatial, 4),
    "local_contrast_norm": _window_case(layers.local_contrast_norm, _contrast, 4),
    "local_response_norm": _window_case(
        partial(layers.local_response_norm, min_div=2), _across_channels, 4
    ),
    "local_response_norm-blocked": _window_case(
        partial(layers.local_response_norm, blocked=True), _in_blocks, 4
    ),
    "topographic_ica_loss": LayerCase(
        partial(layers.topographic_ica_loss, size=2),
        lambda x: jnp.sqrt(1e-6 + _sum(x * x, (1, 2, 2, 1))).sum((1, 2, 3)),
        (((2, 4, 5, 2),),),
        (IMAGES,),
    ),
    "batch_norm": LayerCase(
        layers.batch_norm,
        _batch_norm,
        (((3, 2, 2, 2, 4), (2, 4)), ((7, 4), (2, 4))),
        (IMAGES, (2, 32)),
    ),
    "batch_norm-global-stats": LayerCase(
        _global_stats,
        _plain_global_stats,
        (((2, 3, 2, 4), (2, 4), (4,), (4,)),),
        (IMAGES, (2, 32), (32,), (32,)),
    ),
    # The mean of 16 values is exact, so rounding cannot move a tie off the relu's kink.
    "batch_norm-post-ops": LayerCase(
        _fused, _plain_fused, (((2, 8, 4), (2, 4), (2, 8, 4)),), (IMAGES, (2, 32), IMAGES)
    ),
}
