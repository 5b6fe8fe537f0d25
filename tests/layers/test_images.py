"""The layers that resample, blur or recolour images, against SciPy and NumPy."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy import ndimage, stats

from lpjax import layers

X = np.random.default_rng(0).normal(size=(2, 7, 10, 3))


def jitted(function, x, *args, **options):
    return np.asarray(jax.jit(lambda x: function(x, *args, **options))(x))


def sampled(x, rows, columns):
    axes = np.arange(len(x)), rows, columns, np.arange(x.shape[3])
    return ndimage.map_coordinates(x, np.meshgrid(*axes, indexing="ij"), order=1, mode="nearest")


def with_adjoint_gap(function, x):
    """Return f(x), and <f(x), g> - <x, vjp(g)>, which is 0 if the VJP transposes a linear f."""
    y, pull_back = jax.vjp(function, x)
    g = np.random.default_rng(1).normal(size=y.shape)
    return y, (y * g).sum() - (x * pull_back(g)[0]).sum()


@pytest.mark.parametrize(
    ("stride", "kept"),
    [(2, np.s_[:, ::2, 1::2]), (4, np.s_[:, 1::4, 1::4]), ((9, 1), np.s_[:, 3:4])],
)
def test_subsample_is_centred(stride, kept):
    y, gap = jax.jit(partial(with_adjoint_gap, partial(layers.subsample, stride=stride)))(X)
    np.testing.assert_array_equal(y, X[kept])
    assert abs(gap) < 1e-12


@pytest.mark.parametrize(("size", "radius"), [(5, 2), ((1, 9), (0, 4))])
def test_gaussian_blur(size, radius):
    expected = ndimage.gaussian_filter(X, 1.3, mode="constant", radius=radius, axes=(1, 2))
    np.testing.assert_allclose(jitted(layers.gaussian_blur, X, size, 1.3), expected, atol=1e-14)


def test_flip_horizontal():
    np.testing.assert_array_equal(jitted(layers.flip_horizontal, X), X[:, :, ::-1])


@pytest.mark.parametrize(
    ("scale", "outputs"), [(1, (7, 10)), (0.3, (23, 33)), (1.3, (5, 7)), (3.5, (2, 2))]
)
def test_resize_bilinear(scale, outputs):
    positions = [
        np.arange(n) * scale + (length - n * scale) / 2
        for n, length in zip(outputs, X.shape[1:3], strict=True)
    ]
    y, gap = jax.jit(partial(with_adjoint_gap, partial(layers.resize_bilinear, scale=scale)))(X)
    np.testing.assert_allclose(y, sampled(X, *positions), atol=1e-13)
    assert abs(gap) < 1e-12


def test_resize_bilinear_loses_no_row_to_rounding():
    resize = partial(layers.resize_bilinear, scale=1.1)
    assert jax.eval_shape(resize, np.zeros((1, 33, 55, 1))).shape == (1, 30, 50, 1)


@pytest.mark.parametrize(("lengths", "size"), [((8, 8), (5, 5)), ((13, 8), (4, 5))])
def test_random_scale_crop_draws_every_size_and_crop_alike(lengths, size):
    # The first two channels hold each pixel's position, which interpolation then reports.
    x = np.stack([*np.indices(lengths), np.random.default_rng(0).normal(size=lengths)], -1)
    x, layer = np.stack([x, x]), layers.RandomScaleCrop(size, max_scale=1.6)

    def crop(key):
        return with_adjoint_gap(lambda x: layer.run({}, {}, x, train=True, key=key)[0], x)

    y, gaps = map(np.asarray, jax.jit(jax.vmap(crop))(jax.random.split(jax.random.key(0), 3000)))
    assert y.shape[2:] == layer.output_shape(x.shape[1:]) == (*size, 3)
    assert abs(gaps).max() < 1e-11
    np.testing.assert_array_equal(y[:, 0], y[:, 1])
    rows, columns = y[:, 0, :, 0, 0], y[:, 0, 0, :, 1]
    for i in range(10):
        np.testing.assert_allclose(y[i], sampled(x, rows[i], columns[i]), atol=1e-13)

    scale = columns[:, 1] - columns[:, 0]
    offsets = []
    for positions, length in (rows, lengths[0]), (columns, lengths[1]):
        assert abs(np.diff(positions) - scale[:, None]).max() < 1e-13
        resized = np.floor(length / scale + 1e-9)
        offset = (positions[:, 0] - (length - resized * scale) / 2) / scale
        np.testing.assert_allclose(offset, offset.round(), atol=1e-9)
        offsets.append(offset.round())
        spare = resized - positions.shape[1] - offsets[-1]
        assert offsets[-1].min() == spare.min() == 0
    sizes = [np.sum(resized == r) for r in (5, 6, 7, 8)]
    assert stats.chisquare(sizes, 100 * np.array([1, 4, 9, 16])).pvalue > 1e-3
    assert stats.kstest(scale[resized == 6], stats.uniform(8 / 7, 8 / 6 - 8 / 7).cdf).pvalue > 1e-3
    if lengths == (8, 8):
        _, counts = np.unique(np.stack([resized, *offsets], 1), axis=0, return_counts=True)
        assert len(counts) == 30
        assert stats.chisquare(counts).pvalue > 1e-3


def test_random_scale_crop_evaluates_to_the_centre():
    y, _ = layers.RandomScaleCrop((4, 7)).run({}, {}, X, key=jax.random.key(0))
    np.testing.assert_array_equal(y, X[:, 1:5, 1:8])


def test_rgb_to_yuv_is_bt709():
    red, green, blue = np.moveaxis(X, -1, 0)
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    expected = [luma, 0.436 * (blue - luma) / (1 - 0.0722), 0.615 * (red - luma) / (1 - 0.2126)]
    # The matrix is published to five decimals.
    np.testing.assert_allclose(jitted(layers.rgb_to_yuv, X), np.stack(expected, -1), atol=3e-5)


def test_rgb_to_lab():
    rgb = np.concatenate([[[1, 1, 1], [0, 0, 0]], np.random.default_rng(0).random((40, 3)) ** 6])
    r, g, b = rgb.T
    xyz = 0.49 * r + 0.31 * g + 0.2 * b, 0.17697 * r + 0.8124 * g + 0.01063 * b, 0.01 * g + 0.99 * b
    x, y, z = (np.where(t > (6 / 29) ** 3, np.cbrt(t), t * 841 / 108 + 4 / 29) for t in xyz)
    lab = jitted(layers.rgb_to_lab, rgb)
    expected = np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], -1)
    np.testing.assert_allclose(lab, expected, atol=1e-12)
    np.testing.assert_allclose(lab[:2], [[100, 0, 0], [0, 0, 0]], atol=1e-12)
    centred = jitted(layers.rgb_to_lab, rgb, center=True)
    np.testing.assert_allclose(centred, expected - [50, 0, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.flip_horizontal(X[0]), "flip_horizontal needs images"),
        (lambda: layers.subsample(X, 0), "stride must be an integer of at least 1"),
        (lambda: layers.subsample(X[:, :0], 2), "at least one pixel"),
        (lambda: layers.gaussian_blur(X, 4, 1.0), "odd size, got 4"),
        (lambda: layers.gaussian_blur(X, 9, 1.0), r"size 9 does not fit in images of \(7, 10\)"),
        (lambda: layers.gaussian_blur(X, 3, 0), "sigma must be a positive"),
        (lambda: layers.resize_bilinear(X, -1), "scale must be a positive"),
        (lambda: layers.resize_bilinear(X, 8), "leaves nothing"),
        (lambda: layers.random_scale_crop(X, 8, key=None), "size 8 does not fit"),
        (lambda: layers.random_scale_crop(X, 5, 1.1, key=None), "raise size or max_scale"),
        (lambda: layers.RandomScaleCrop(4, 3), "max_scale must be a number from 1 to 2"),
        (lambda: layers.RandomScaleCrop(5).run({}, {}, X, train=True), "pass key="),
        (lambda: layers.rgb_to_yuv(X[..., :2]), "rgb_to_yuv needs 3 channels"),
        (lambda: layers.rgb_to_lab(np.zeros((2, 3), "uint8")), "floating-point"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(ValueError, match=message):
        call()
