"""Fresh weights, against SciPy's distributions."""

import jax
import numpy as np
import pytest
from scipy import stats

from lpjax.layers import Conv, Dense, LocallyConnected, initialisers

KEY = jax.random.key(0)


def init(layer, input_shape, dtype="float32"):
    return jax.device_get(jax.jit(lambda key: layer.init(key, input_shape, dtype))(KEY))


def within(limit):
    return stats.uniform(-limit, 2 * limit)


def test_distributions_use_the_filters_as_fan_out():
    n, m = 3 * 3 * 16, 100
    cases = {
        initialisers.he_normal: stats.norm(0, np.sqrt(2 / n)),
        initialisers.fan_in_uniform: within(np.sqrt(2 / n)),
        initialisers.glorot_normal: stats.truncnorm(-2, 2, 0, np.sqrt(2 / (n + m))),
        initialisers.glorot_uniform: within(np.sqrt(6 / (n + m))),
        initialisers.normal(): stats.norm(0, 0.01),
    }
    kernels = init(Conv(m, weight_init=list(cases)), ((4, 4, 16),) * len(cases), "float64")["w"]
    for w, distribution in zip(kernels, cases.values(), strict=True):
        assert w.dtype == np.float64 and (w == w.astype(np.float32)).all()
        assert stats.kstest(w.ravel(), distribution.cdf).pvalue > 1e-3
        np.testing.assert_allclose(w.std(), distribution.std(), rtol=0.02)


def test_constants_and_the_identity():
    starts = initialisers.identity_init, initialisers.zeros, jax.nn.initializers.ones
    layer = Conv(7, (2, 3), weight_init=starts, bias_init=initialisers.constant(0.5))
    params = init(layer, ((4, 4, 2),) * 3)
    identity, zeros, ones = params["w"]
    np.testing.assert_array_equal(identity.transpose(3, 2, 0, 1).reshape(7, 12), np.eye(7, 12))
    assert (zeros == 0).all() and (ones == 1).all() and params["b"].tolist() == [0.5] * 7
    assert layer == Conv(7, (2, 3), weight_init=starts, bias_init=initialisers.constant(0.5))


def test_the_default_weights_are_the_keys_own_normal_draw():
    expected = jax.random.normal(KEY, (4, 3), "float32") / 2
    np.testing.assert_array_equal(Dense(3).init(KEY, (4,))["w"], expected)


def test_each_input_and_the_bias_get_their_own_key():
    params = init(Dense(4000, bias_init=initialisers.normal(0.5**0.5)), ((1,), (1,)))
    covariance = np.cov(np.vstack([*params["w"], params["b"]]))
    np.testing.assert_allclose(covariance, np.eye(3) / 2, atol=0.04)


def test_a_local_layer_draws_a_kernel_for_each_position():
    w = init(LocallyConnected(32, weight_init=initialisers.he_normal), (4, 5, 2))["w"]
    assert w.shape == (4, 5, 3, 3, 2, 32) and len(np.unique(w[..., 0, 0, 0, 0])) == 20
    np.testing.assert_allclose(w.var(), 2 / 18, rtol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_init": "he_normal"}, "weight_init must be a function"),
        ({"bias_init": 0.1}, "bias_init must be a function"),
        ({"weight_init": initialisers.normal}, r"such as normal\(0.1\)"),
        ({"weight_init": (initialisers.zeros,) * 2}, "2 entries for 1 inputs"),
        ({"weight_init": lambda k, s, d: np.ones(s[::-1], d)}, r"\(2, 3\).*gave shape \(3, 2\)"),
        ({"bias_init": lambda k, s, d: np.ones(s)}, "bias_init.*float32.*dtype float64"),
        ({"bias_init": initialisers.identity_init}, "needs a shape"),
    ],
)
def test_misuse_names_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        Dense(3, **options).init(KEY, (2,))
