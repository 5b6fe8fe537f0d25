"""Layers and residual steps as values."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lpjax import layers
from lpjax.layers import Classifier, Conv, ConvStep, Dense, DenseStep, ZeroPad

KEY = jax.random.key(0)
DTYPES = [jnp.float32, jnp.float64, jnp.bfloat16]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("layer", "input_shape", "output_shape"),
    [
        (Dense(4, "tanh"), (3,), (4,)),
        (Dense(4), (5, 5, 2), (4,)),
        (ZeroPad(4), (3,), (4,)),
        (ZeroPad(4), (5, 5, 1), (5, 5, 4)),
        (Conv(4, activation="relu"), (5, 6, 2), (5, 6, 4)),
        (Conv(4, size=4, stride=2), (28, 7, 1), (14, 4, 4)),
        (Classifier(3), (5, 5, 2), (3,)),
    ],
)
def test_layer_keeps_its_promises(layer, input_shape, output_shape, dtype):
    params = jax.eval_shape(lambda: layer.init(KEY, input_shape, dtype))
    y = jax.eval_shape(layer.apply, params, jax.ShapeDtypeStruct((2, *input_shape), dtype))
    assert layer.output_shape(input_shape) == output_shape
    assert y.shape == (2, *output_shape)
    assert all(leaf.dtype == dtype for leaf in jax.tree.leaves((params, y)))
    assert hash(layer) == hash(dataclasses.replace(layer))


@pytest.mark.parametrize("name", ["identity", "tanh", "relu", "smooth_relu"])
def test_activation_is_chosen_by_name(name):
    x = jnp.array([[-1.0, 0.05, 1.0]])
    y = Dense(3, name).apply({"w": np.eye(3), "b": 0}, x)
    np.testing.assert_array_equal(y, x if name == "identity" else getattr(layers, name)(x))


@pytest.mark.parametrize(
    ("step", "slope", "shape"),
    [(DenseStep(), Dense(3, "tanh"), (3,)), (ConvStep(2), Conv(3, 2, 1, "relu"), (4, 5, 3))],
)
def test_step_is_forward_euler_in_the_dtype_of_the_state(step, slope, shape):
    params = step.init(KEY, shape, jnp.float64)
    u = np.random.default_rng(0).normal(size=(2, *shape))
    np.testing.assert_allclose(step.apply(params, u, 0.25), u + 0.25 * slope.apply(params, u))
    for dtype in DTYPES:
        assert jax.eval_shape(step.apply, params, u.astype(dtype), np.float64(0.25)).dtype == dtype


def test_fresh_weights_have_variance_one_over_fan_in_whatever_the_dtype():
    params = Conv(64).init(KEY, (8, 8, 32))
    assert params["w"].dtype == jnp.float32
    np.testing.assert_allclose(np.var(params["w"]), 1 / (9 * 32), rtol=0.05)
    np.testing.assert_array_equal(params["b"], np.zeros(64))
    np.testing.assert_array_equal(params["w"], Conv(64).init(KEY, (8, 8, 32), jnp.float64)["w"])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Dense(3, "ReLU"), "'ReLU'; choose from identity, tanh, relu, smooth_relu"),
        (lambda: DenseStep("gelu"), "unknown activation 'gelu'"),
        (lambda: ConvStep("relu"), "size must be an integer"),
        (lambda: Dense(0), "features must be"),
        (lambda: ZeroPad(2.0), "features must be"),
        (lambda: Classifier(True), "classes must be"),
        (lambda: Conv(4, stride=-1), "stride must be"),
        (lambda: Dense(3).init(KEY, (2,), jnp.int32), "floating-point dtype"),
        (lambda: Dense(3).apply({}, np.ones(2)), r"expected a batch.*\(2,\)"),
        (lambda: Conv(4).output_shape((28, 28)), r"channels\), got \(28, 28\)"),
        (lambda: ZeroPad(2).init(KEY, (3,)), r"\(3,\) to 2 features"),
        (lambda: ConvStep().init(KEY, (8,)), r"channels\), got \(8,\)"),
        (lambda: DenseStep().init(KEY, (4, 4, 2)), "use ConvStep"),
        (lambda: DenseStep().apply({"w": np.ones((3, 1)), "b": 0}, np.eye(3), 1), "keep its shape"),
    ],
)
def test_misuse_names_the_cause(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()
