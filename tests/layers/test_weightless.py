"""Neurons, noise, reshaping and combining, against NumPy and SciPy."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy import special, stats

from lpjax import layers
from lpjax.layers import Dense, Dropout, Flatten, NoisyRelu, Reshape

KEY = jax.random.key(0)
X = np.array([[-800, -2, -0.5, 0, 0.25, 1, 4.5, 800]])
NAMED = {
    "identity": X,
    "sigmoid": special.expit(X),
    "scaled_tanh": np.tanh(X),
    "fast_tanh": np.tanh(X),
    "softplus": -special.log_expit(-X),
    "abs": np.abs(X),
    "square": X**2,
    "sqrt": np.where(X < 0, np.nan, np.abs(X) ** 0.5),
    "softsign": X / (1 + np.abs(X)),
    "gaussian": np.exp(-(X**2)),
}
WITH_CONSTANTS = [
    (partial(layers.scaled_tanh, a=2, b=-0.5), 2 * np.tanh(-X / 2)),
    (partial(layers.bounded_relu, a=1), np.clip(X, 0, 1)),
    (partial(layers.affine, a=3, b=np.float32(-1)), 3 * X - 1),
    (partial(layers.tanh_shrink, a=-2), X - 2 * np.tanh(X / 2)),
]


def test_neurons_alone_and_as_activations():
    cases = [*NAMED.items(), *WITH_CONSTANTS]

    @jax.jit
    def evaluate(x):
        unit = {"w": np.eye(X.size), "b": 0}
        return [(getattr(layers, str(a), a)(x), Dense(X.size, a).apply(unit, x)) for a, _ in cases]

    for found, (activation, expected) in zip(evaluate(X), cases, strict=True):
        np.testing.assert_allclose(found, [expected] * 2, rtol=1e-13, err_msg=str(activation))


def test_a_flat_scaled_tanh_has_slope_zero():
    assert jax.jit(jax.grad(partial(layers.scaled_tanh, a=0)))(0.5) == 0


def test_dropout_in_each_mode():
    x = np.full((100, 100), 3.0)
    kinds = [
        Dropout(keep=0.8),
        Dropout(keep=0.8, inverted=False),
        Dropout(keep=0.8, inverted=False, enable=False),
        Dropout(),
    ]
    inverted, plain, disabled, off = jax.jit(
        lambda x: [[d.run({}, {}, x, train=t, key=KEY)[0] for t in (True, False)] for d in kinds]
    )(x)
    kept = np.asarray(inverted[0]) != 0
    assert stats.binomtest(kept.sum(), kept.size, 0.8).pvalue > 0.01
    np.testing.assert_allclose(inverted, [kept * x / 0.8, x])
    np.testing.assert_allclose(plain, [kept * x, 0.8 * x])
    np.testing.assert_allclose(disabled, [0.8 * x] * 2)
    np.testing.assert_array_equal(off, [x] * 2)


def test_a_key_gives_one_mask_in_every_precision():
    draw = jax.jit(lambda x: layers.dropout(x, 0.5, key=KEY))
    wide = draw(np.ones(64))
    with jax.enable_x64(False):
        np.testing.assert_array_equal(draw(np.ones(64, np.float16)), np.asarray(wide))


def test_noisy_relu_has_noise_as_large_as_its_input():
    x = np.tile([-1.0, 3.0], (10_000, 1))
    noisy, quiet = jax.jit(
        lambda x: [NoisyRelu().run({}, {}, x, train=t, key=KEY)[0] for t in (True, False)]
    )(x)
    np.testing.assert_array_equal(quiet, np.maximum(x, 0))
    noisy = np.asarray(noisy)
    assert not noisy[:, 0].any()
    shares = [0.1, 0.25, 0.5, 0.9]
    expected = np.maximum(stats.norm(3, 3).ppf(shares), 0)
    np.testing.assert_allclose(np.quantile(noisy[:, 1], shares), expected, atol=0.15)


@pytest.mark.parametrize("layer", [Dropout(keep=0.5), NoisyRelu()])
def test_noise_is_a_stateful_layer_that_needs_a_key_to_train(layer):
    assert isinstance(layer, layers.StatefulLayer)
    assert (layer.init(KEY, (3,)), layer.init_state((3,)), layer.output_shape((3,))) == (
        {},
        {},
        (3,),
    )
    with pytest.raises(ValueError, match="pass key="):
        layer.run({}, {}, X, train=True)


def test_reshaping_in_both_orders():
    planes = np.arange(48).reshape(2, 4, 2, 3)  # Channels first.
    images = planes.transpose(0, 2, 3, 1)
    for layer, x, expected in [
        (Flatten(), images, images.reshape(2, 24)),
        (Flatten("chw"), images, planes.reshape(2, 24)),
        (Flatten("chw"), images[:0], np.empty((0, 24))),
        (Reshape([6, -1]), images, images.reshape(2, 6, 4)),
        (Reshape((2, 3, 4), "chw"), planes.reshape(2, 24), images),
        (Reshape((4, 3, 2), "chw"), images, planes.reshape(2, 2, 4, 3).transpose(0, 2, 3, 1)),
    ]:
        np.testing.assert_array_equal(
            jax.jit(layer.apply)(layer.init(KEY, x.shape[1:]), x), expected
        )
        assert layer.output_shape(x.shape[1:]) == expected.shape[1:]


def test_combining_takes_arrays_or_a_tuple():
    a, b, c = xs = tuple(np.random.default_rng(0).normal(size=(3, 2, 4)))
    for function, expected in [
        (layers.concat, np.hstack(xs)),
        (layers.weighted_sum, a + b + c),
        (partial(layers.weighted_sum, coeffs=np.array([2, 0, -1])), 2 * a - c),
        (layers.elementwise_max, np.max(xs, 0)),
    ]:
        found = jax.jit(lambda xs, f=function: (f(xs), f(*xs)))(xs)
        np.testing.assert_allclose(found, [expected] * 2, rtol=1e-14)


def test_softmax_survives_large_inputs():
    x = np.vstack([X, X / 400])
    np.testing.assert_allclose(jax.jit(layers.softmax)(x), special.softmax(x, -1), rtol=1e-13)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: layers.bounded_relu(X, 0), "a must be a positive"),
        (lambda: layers.tanh_shrink(X, 0), "must not be 0"),
        (lambda: jax.jit(layers.affine)(X, 1.0, 0.0), "a must be a finite number, not an array"),
        (lambda: layers.sigmoid(np.arange(3)), "floating-point"),
        (lambda: Dense(2, "bounded_relu"), "or pass a function"),
        (lambda: Dense(8, np.sum).apply({"w": np.eye(8), "b": 0}, X), "keep its input's shape"),
        (lambda: Dropout(keep=0), r"probability to keep.*\(0, 1\]"),
        (lambda: layers.dropout(X, 1.5, key=KEY), "got 1.5"),
        (lambda: Flatten("nchw"), "choose from hwc, chw"),
        (lambda: Reshape((-1, -1)), "only one length"),
        (lambda: Reshape((0, 2)), "each length of a shape"),
        (lambda: Reshape((5, -1)).output_shape((3, 4)), r"\(3, 4\) to \(5, -1\)"),
        (lambda: layers.softmax(1.0), "got a scalar"),
        (lambda: layers.concat(X, X.T), "differ only in the last axis"),
        (lambda: layers.weighted_sum(X, X[:, :1]), "of one shape"),
        (lambda: layers.weighted_sum(X, X, coeffs=(1,)), "each of 2 inputs"),
        (lambda: layers.weighted_sum((X, X), (1, 2)), "options by keyword"),
        (lambda: layers.elementwise_max(X), "at least two"),
    ],
)
def test_misuse_names_the_cause(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def test_dropout_takes_keywords_and_real_booleans():
    with pytest.raises(TypeError, match="positional"):
        Dropout(0.1)
    with pytest.raises(ValueError, match="inverted must be True or False"):
        Dropout(inverted="x")
    with pytest.raises(ValueError, match="train must be True or False"):
        Dropout().run({}, {}, np.ones(2), train="eval")
