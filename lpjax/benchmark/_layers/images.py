"""The layers that resample, blur or recolour images."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax import layers
from lpjax.benchmark._layers._case import LayerCase

SEED = 3
FEATURES = ((64, 32, 32, 32),)
PHOTOS = ((64, 64, 64, 3),)


def _subsample(x: Array) -> Array:
    top, left = (1 - n % 2 for n in x.shape[1:3])
    return x[:, top::2, left::2]


def _blur(x: Array) -> Array:
    taps = np.exp(-(np.arange(-2, 3) ** 2) / (2 * 1.5**2))
    taps = (taps / taps.sum()).tolist()
    height, width = x.shape[1:3]
    x = jnp.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)])
    x = reduce(jnp.add, [tap * x[:, i : i + height] for i, tap in enumerate(taps)])
    return reduce(jnp.add, [tap * x[:, :, i : i + width] for i, tap in enumerate(taps)])


def _sample(x: Array, axis: int, positions: Array) -> Array:
    positions = jnp.clip(positions, 0, x.shape[axis] - 1)
    low, high = (
        jnp.take(x, rounded(positions).astype(jnp.int32), axis, mode="clip")
        for rounded in (jnp.floor, jnp.ceil)
    )
    fraction = jnp.expand_dims(positions % 1, [i for i in range(4) if i != axis])
    return low * (1 - fraction) + high * fraction


def _resize(x: Array, scale: float) -> Array:
    for axis in (1, 2):
        outputs = int(x.shape[axis] / scale)
        margin = (x.shape[axis] - outputs * scale) / 2
        x = _sample(x, axis, jnp.asarray(np.arange(outputs) * scale + margin, x.dtype))
    return x


def _scale_crop(x: Array) -> Array:
    """Crop square images to three quarters of their side."""
    side, target = x.shape[1], 3 * x.shape[1] // 4
    draws = jax.random.uniform(jax.random.key(SEED), (4,), jnp.float32).astype(x.dtype)
    crops = jnp.cumsum(jnp.arange(1, side - target + 2, dtype=x.dtype) ** 2)
    spare = jnp.sum(crops <= draws[0] * crops[-1]).astype(x.dtype)
    resized = target + spare
    # Scales are multiples of 2^-16.
    high, low = side * 2**16 // resized, jnp.maximum(side * 2**16 // (resized + 1), 2**16 - 1)
    scale = (high - jnp.floor(draws[1] * (high - low))) / 2**16
    for axis in (1, 2):
        pixels = jnp.floor(draws[1 + axis] * (spare + 1)) + jnp.arange(target, dtype=x.dtype)
        x = _sample(x, axis, pixels * scale + (side - resized * scale) / 2)
    return x


def _yuv(x: Array) -> Array:
    matrix = [[0.2126, -0.09991, 0.615], [0.7152, -0.33609, -0.55861], [0.0722, 0.436, -0.05639]]
    return jnp.matmul(x, jnp.array(matrix, x.dtype), precision=lax.Precision.HIGHEST)


def _lab(x: Array) -> Array:
    matrix = [[0.49, 0.17697, 0], [0.31, 0.8124, 0.01], [0.2, 0.01063, 0.99]]
    t = jnp.matmul(x, jnp.array(matrix, x.dtype), precision=lax.Precision.HIGHEST)
    curved = t > (6 / 29) ** 3
    f = jnp.where(curved, jnp.cbrt(jnp.where(curved, t, 1)), t * (841 / 108) + 4 / 29)
    fx, fy, fz = jnp.unstack(f, axis=-1)
    return jnp.stack([116 * fy - 16, 500 * (fx - fy), 200 * (fy - fz)], -1)


def _resize_case(scale: float) -> LayerCase:
    ours, plain = (partial(f, scale=scale) for f in (layers.resize_bilinear, _resize))
    return LayerCase(ours, plain, (((2, 6, 7, 2),),), PHOTOS)


CASES: dict[str, LayerCase] = {
    "subsample": LayerCase(
        partial(layers.subsample, stride=2), _subsample, (((2, 6, 5, 2),),), FEATURES
    ),
    "gaussian_blur": LayerCase(
        partial(layers.gaussian_blur, size=5, sigma=1.5), _blur, (((2, 5, 6, 2),),), PHOTOS
    ),
    "flip_horizontal": LayerCase(
        layers.flip_horizontal, partial(jnp.flip, axis=2), (((2, 3, 4, 2),),), PHOTOS
    ),
    "resize_bilinear": _resize_case(1.5),
    "resize_bilinear-enlarge": _resize_case(0.625),
    "random_scale_crop": LayerCase(
        lambda x: layers.random_scale_crop(x, 3 * x.shape[1] // 4, key=jax.random.key(SEED)),
        _scale_crop,
        (((2, 9, 9, 2),),),
        PHOTOS,
    ),
    "rgb_to_yuv": LayerCase(layers.rgb_to_yuv, _yuv, (((2, 3, 2, 3),),), PHOTOS),
    "rgb_to_lab": LayerCase(layers.rgb_to_lab, _lab, (((2, 3, 2, 3),),), PHOTOS),
}
