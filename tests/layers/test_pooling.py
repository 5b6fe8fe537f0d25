"""The pools against loops over their windows."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest

from lpjax import layers

KEY = jax.random.key(0)
GEOMETRIES = {
    "overhang": {"size": 3, "stride": 2},
    "pairs": {"size": (2, 4), "stride": (1, 3), "start": (1, -2)},
    "residual": {"size": 5, "stride": 1, "start": -2, "outputs": (6, 7)},
    "gaps": {"size": 2, "stride": 3, "outputs": 2},
    "over-the-image": {"size": (7, 8), "stride": 2},
}


def windows(lengths, size, stride, start=0, outputs=None):
    """Yield each output's position and the pixels of its window, in row-major order."""
    spans = []
    for axis, length in enumerate(lengths):
        k, s, first, n = (np.broadcast_to(v, 2)[axis] for v in (size, stride, start, outputs))
        n = n or int(np.ceil((length - first - k) / s)) + 1
        spans.append([range(max(a, 0), min(a + k, length)) for a in first + s * np.arange(n)])
    for i, rows in enumerate(spans[0]):
        for j, columns in enumerate(spans[1]):
            yield (i, j), [(row, column) for row in rows for column in columns]


def looped(shares, x, **geometry):
    """Return a pool's value, and the gradient of its sum, from the pixels' shares in a window."""
    placed = dict(windows(x.shape[1:3], **geometry))
    y, dx = np.zeros((len(x), *np.add(max(placed), 1), x.shape[3])), np.zeros_like(x)
    for n, c in np.ndindex(len(x), x.shape[3]):
        for (i, j), pixels in placed.items():
            rows, columns = np.transpose(pixels)
            values = x[n, rows, columns, c]
            y[n, i, j, c] = shares(values) @ values
            dx[n, rows, columns, c] += shares(values)
    return y, dx


def only(index, values):
    return 1.0 * (np.arange(len(values)) == index)


SHARES = {
    layers.avg_pool: lambda v: np.full(len(v), 1 / len(v)),
    layers.max_pool: lambda v: only(np.argmax(v), v),
    layers.max_abs_pool: lambda v: only(np.flatnonzero(abs(v) == abs(v).max())[-1], v),
}


def with_gradient(function, x):
    y, pull_back = jax.vjp(function, x)
    return y, pull_back(np.ones(y.shape))[0]


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=list(GEOMETRIES))
def test_values_and_gradients_with_many_ties(geometry):
    x = np.random.default_rng(0).integers(-2, 3, (3, 6, 7, 2)).astype(float)
    x[1], x[2] = -1 - abs(x[1]), 0  # Padding must lose to negative numbers, and to zeros.
    found = jax.jit(lambda x: [with_gradient(partial(f, **geometry), x) for f in SHARES])(x)
    for results, shares in zip(found, SHARES.values(), strict=True):
        for actual, desired in zip(results, looped(shares, x, **geometry), strict=True):
            np.testing.assert_allclose(actual, desired, atol=1e-14, strict=True)
    assert layers.MaxPool(**geometry).output_shape(x.shape[1:]) == found[1][0].shape[1:]


def test_layers_match_flax():
    x = np.random.default_rng(0).normal(size=(2, 6, 8, 3))
    options = {"window_shape": (3, 3), "strides": (2, 2), "padding": ((1, 1), (1, 1))}
    pools = [kind(3, 2, start=-1, outputs=(3, 4)) for kind in (layers.MaxPool, layers.AvgPool)]
    found = jax.jit(lambda x: [pool.apply(pool.init(KEY, x.shape[1:]), x) for pool in pools])(x)
    np.testing.assert_array_equal(found[0], nn.max_pool(x, **options))
    np.testing.assert_allclose(found[1], nn.avg_pool(x, **options, count_include_pad=False))


def test_nan_is_passed_on_and_minus_infinity_beats_padding():
    x = np.full((1, 3, 3, 2), -np.inf)
    x[0, 1, 2, 1] = np.nan
    pool = partial(layers.max_pool, size=2, stride=2, start=-1)
    y, dx = jax.jit(partial(with_gradient, pool))(x)
    np.testing.assert_array_equal(y[0, ..., 1], [[-np.inf, -np.inf], [-np.inf, np.nan]])
    np.testing.assert_array_equal(dx[0, ..., 0], [[1, 1, 0], [1, 1, 0], [0, 0, 0]])
    assert np.isnan(jax.jit(lambda x: layers.max_abs_pool(x, 3, 1))(x)[0, 0, 0, 1])


CHANCES = {
    "uniform": SHARES[layers.avg_pool],
    "activation": lambda v: v.clip(0) / v.clip(0).sum() if v.max() > 0 else 0 * v + 1 / len(v),
}


@pytest.mark.parametrize("weights", CHANCES)
def test_random_pool_draws_by_its_weights_and_evaluates_to_their_mean(weights):
    image = np.array([[-1.0, -2, 1, 3], [-3, -4, 2, 0], [4, 0.5, -5, 6]])[None, ..., None]
    draws, geometry = 4000, {"size": (2, 3), "stride": (1, 2), "start": (0, -1)}
    layer = layers.RandomPool(**geometry, weights=weights)

    @jax.jit
    def both(x):
        drawn = with_gradient(lambda x: layer.run({}, {}, x, train=True, key=KEY)[0], x)
        return *drawn, layer.run({}, {}, x[:1], key=KEY)[0]

    y, dx, mean = map(np.asarray, both(np.repeat(image, draws, 0)))
    np.testing.assert_allclose(mean, looped(CHANCES[weights], image, **geometry)[0], atol=1e-14)
    # The pixels differ, so a value tells which of them was drawn.
    np.testing.assert_array_equal(dx.reshape(draws, -1), (y == image.ravel()).sum((1, 2)))
    for (i, j), pixels in windows((3, 4), **geometry):
        values = np.array([image[0, row, column, 0] for row, column in pixels])
        chances, frequencies = CHANCES[weights](values), (y[:, i, j] == values).mean(0)
        assert np.all(abs(frequencies - chances) <= 4 * np.sqrt(chances * (1 - chances) / draws))
    # Windows that share pixels still draw independently.
    assert abs(np.corrcoef(y[:, 0, 1, 0], y[:, 1, 1, 0])[0, 1]) < 4 / np.sqrt(draws)


def test_random_pool_with_do_max_needs_no_key():
    x = np.random.default_rng(0).normal(size=(2, 4, 4, 1))
    y, _ = jax.jit(partial(layers.RandomPool(2, 2, do_max=True).run, {}, {}, train=True))(x)
    np.testing.assert_array_equal(y, x.reshape(2, 2, 2, 2, 2, 1).max((2, 4)))


def test_settings_from_lists_can_be_hashed():
    assert {layers.MaxPool([2, 3], [1, 2])} == {layers.MaxPool((2, 3), (1, 2))}
    assert layers.MaxPool(2, 2) != layers.AvgPool(2, 2)


X = np.zeros((1, 4, 6, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.max_pool(X[0], 2, 2), r"max_pool needs images .* got \(4, 6, 2\)"),
        (lambda: layers.avg_pool(X.astype(int), 2, 2), "floating-point"),
        (lambda: layers.avg_pool(X, 5, 1), "size 5 does not fit in 4 rows"),
        (lambda: layers.avg_pool(X, 2, 2, start=-2), "empty, outside the 4 rows"),
        (lambda: layers.max_abs_pool(X, 2, 2, outputs=(2, 4)), "empty, outside the 6 columns"),
        (lambda: layers.MaxPool(0, 1), "size must be an integer of at least 1"),
        (lambda: layers.MaxPool(2, (1, 2, 3)), "stride must be an integer"),
        (lambda: layers.AvgPool(2, 2, start=0.5), "start must be an integer"),
        (lambda: layers.AvgPool(2, 2).init(KEY, (8,)), r"AvgPool needs examples .* got \(8,\)"),
        (lambda: layers.RandomPool(2, 2, weights="max"), "choose from uniform, activation"),
        (lambda: layers.RandomPool(2, 2).run({}, {}, X, train=True), "pass key="),
    ],
)
def test_refuses(call, message):
    with pytest.raises(ValueError, match=message):
        call()
