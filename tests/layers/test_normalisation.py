"""The normalisations by a window's energy, and the ICA cost, against SciPy's filters."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from lpjax import layers

X = np.random.default_rng(0).normal(size=(2, 5, 6, 7))
SCALE, POWER = 1.7, 0.6


def padded_mean(x, size, axes):
    return ndimage.uniform_filter(x, size, mode="constant", axes=axes)


@pytest.mark.parametrize("size", [1, 3, (4, 6)])
def test_spatial_windows(size):
    def mean(x):
        return padded_mean(x, size, (1, 2))

    response, contrast, loss = jax.jit(
        lambda x: (
            layers.spatial_response_norm(x, size, SCALE, POWER),
            layers.local_contrast_norm(x, size, SCALE, POWER),
            layers.topographic_ica_loss(x, size, epsilon=0.01),
        )
    )(X)
    np.testing.assert_allclose(response, X / (1 + SCALE * mean(X**2)) ** POWER, rtol=1e-12)
    d = X - mean(X) / mean(np.ones_like(X))
    np.testing.assert_allclose(contrast, X / (1 + SCALE * mean(d**2)) ** POWER, rtol=1e-12)
    roots = np.sqrt(0.01 + np.broadcast_to(size, 2).prod() * mean(X**2))
    np.testing.assert_allclose(loss, roots.sum((1, 2, 3)), rtol=1e-12)


@pytest.mark.parametrize(("shape", "size"), [((2, 3, 2, 7), 2), ((3, 7), 5), ((2, 41), 18)])
def test_channel_windows(shape, size):
    x = np.random.default_rng(0).normal(size=shape)
    sliding, blocked = jax.jit(
        lambda x: (
            layers.local_response_norm(x, size, SCALE, POWER, min_div=2),
            layers.local_response_norm(x, size, SCALE, POWER, blocked=True),
        )
    )(x)
    expected = x / (2 + SCALE * padded_mean(x**2, size, (-1,))) ** POWER
    np.testing.assert_allclose(sliding, expected, rtol=1e-12)
    blocks = np.split(x, range(size, shape[-1], size), -1)
    parts = [b / (1 + SCALE / size * (b**2).sum(-1, keepdims=True)) ** POWER for b in blocks]
    np.testing.assert_allclose(blocked, np.concatenate(parts, -1), rtol=1e-12)


def test_squares_do_not_overflow_half_precision():
    x = np.full((1, 4), 1000, np.float16)
    y = jax.jit(lambda x: layers.local_response_norm(x, 4, 1.0, 0.5, blocked=True))(x)
    np.testing.assert_array_equal(y, np.ones_like(x), strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.spatial_response_norm(X, 6, 1, 1), "size 6 does not fit"),
        (lambda: layers.spatial_response_norm(X, 3, -1, 1), "scale must be at least 0"),
        (lambda: layers.local_contrast_norm(X[0], 3, 1, 1), "local_contrast_norm needs images"),
        (lambda: layers.local_contrast_norm(X, 3, 1, np.nan), "pow must be a finite number"),
        (lambda: layers.local_response_norm(X, 8, 1, 1), "8 channels does not fit"),
        (lambda: layers.local_response_norm(X, 1, 1, 1), "size must be an integer of at least 2"),
        (lambda: layers.local_response_norm(X, 3, 1, 1, min_div=0), "min_div must be a positive"),
        (lambda: layers.topographic_ica_loss(X, 3, epsilon=0), "epsilon must be a positive"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(ValueError, match=message):
        call()
