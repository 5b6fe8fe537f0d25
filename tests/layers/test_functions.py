"""Forward values against NumPy and SciPy, edge cases and misuse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, special

from lpjax import layers


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_activation_values():
    x = np.array([-np.inf, -2, -0.1, -0.05, 0, 0.05, 0.1, 2, np.inf, np.nan])
    np.testing.assert_allclose(layers.tanh(x), np.tanh(x), rtol=1e-14)
    np.testing.assert_array_equal(layers.relu(x), np.maximum(x, 0))
    smooth = [0, 0, 0, 0.00625, 0.025, 0.05625, 0.1, 2, np.inf, np.nan]
    np.testing.assert_allclose(layers.smooth_relu(x), smooth, rtol=1e-14)


def test_dense_value():
    x, w, b = normal(4, 3), normal(3, 2), normal(2)
    np.testing.assert_allclose(layers.dense(x, w, b), x @ w + b, rtol=1e-13)


@pytest.mark.parametrize(
    ("stride", "padding", "rows", "columns"),
    [
        (1, 0, (0, 0), (0, 0)),
        (1, "same", (1, 1), (0, 1)),
        (2, "same", (0, 1), (0, 1)),
        (2, 1, (1, 2), (1, 2)),
    ],
)
def test_conv_is_a_cross_correlation(stride, padding, rows, columns):
    x, w, b = normal(2, 6, 5, 3), normal(3, 2, 3, 4), normal(4)
    padded = np.pad(x, [(0, 0), rows, columns, (0, 0)])
    planes = [signal.correlate(padded, w[None, ..., i], "valid") for i in range(4)]
    expected = np.concatenate(planes, -1)[:, ::stride, ::stride] + b
    np.testing.assert_allclose(layers.conv(x, w, b, stride, padding), expected, atol=1e-13)


def test_weights_follow_the_dtype_of_the_input():
    x = jnp.ones((1, 2, 2, 3), jnp.bfloat16)
    assert layers.dense(x, normal(3, 2), 1.0).dtype == jnp.bfloat16
    assert layers.conv(x, normal(1, 1, 3, 2), normal(2)).dtype == jnp.bfloat16


def test_cross_entropies_survive_large_logits():
    logits, targets, labels = 1e3 * normal(3, 4), special.softmax(normal(3, 4), -1), [0, 3, 1]
    log_p = special.log_softmax(logits, -1)
    np.testing.assert_allclose(layers.cross_entropy(logits, targets), -(targets * log_p).sum(-1))
    sparse = layers.sparse_cross_entropy(logits, np.uint8(labels))
    np.testing.assert_allclose(sparse, -log_p[range(3), labels], atol=1e-13)


def test_a_masked_class_is_ignored():
    logits = jnp.array([0, -jnp.inf, 0])
    loss, gradient = jax.value_and_grad(layers.sparse_cross_entropy)(logits, 0)
    np.testing.assert_allclose(loss, np.log(2))
    np.testing.assert_allclose(gradient, [-0.5, 0, 0.5])


def test_a_label_out_of_range_poisons_only_its_example():
    labels = jnp.array([-1, 2, 3])
    loss, pull_back = jax.vjp(lambda z: layers.sparse_cross_entropy(z, labels), normal(3, 3))
    assert np.isnan(loss).tolist() == [True, False, True]
    assert np.isnan(pull_back(np.ones(3))[0]).sum(-1).tolist() == [3, 0, 3]


def test_regularisers_pass_over_integers_and_keys():
    keys = jax.random.split(jax.random.key(0), 3)
    tree = {"w": jnp.array([1.0, 2.0, 4.0]), "index": jnp.arange(3), "key": keys}
    assert layers.tikhonov(tree) == (1 + 4 + 16) / 2
    assert layers.time_derivative(tree, 0.5) == (1 + 4) / 2 / 0.25
    assert layers.tikhonov({}) == layers.time_derivative({}, 0.5) == 0


IMAGES, KERNEL = np.ones((1, 2, 2, 3)), np.ones((3, 3, 3, 4))


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (layers.dense, (normal(4, 3), normal(2, 2), 0), r"got \(4, 3\) and \(2, 2\)"),
        (layers.dense, (normal(1, 3), normal(3, 2), normal(4, 2)), r"bias of shape \(4, 2\)"),
        (layers.dense, (normal(3), normal(3, 2), normal(1, 2)), r"bias of shape \(1, 2\)"),
        (layers.dense, (np.ones((4, 3), np.uint8), normal(3, 2), 0), "floating-point.*uint8"),
        (layers.conv, (IMAGES[0], KERNEL, 0), r"got \(2, 2, 3\)"),
        (layers.conv, (IMAGES, KERNEL[:, :, :2], 0), r"and \(3, 3, 2, 4\)"),
        (layers.conv, (IMAGES, KERNEL, 0), "size 3 does not fit in 2 pixels"),
        (layers.conv, (IMAGES, KERNEL, 0, 0), "stride must be"),
        (layers.conv, (IMAGES, KERNEL, 0, 1, "full"), "padding.*got 'full'"),
        (layers.zero_pad, (normal(2, 3), 2), r"\(2, 3\) to 2 features"),
        (layers.cross_entropy, (normal(3, 3), np.arange(3)), "use sparse_cross_entropy"),
        (layers.sparse_cross_entropy, (normal(3, 3), np.eye(3)), "use cross_entropy"),
        (layers.sparse_cross_entropy, (normal(3, 3), np.ones((3, 1), int)), r"and \(3, 1\)"),
        (layers.time_derivative, ({"b": 1.0}, 0.1), r"tree\['b'\] is a scalar"),
    ],
)
def test_misuse_names_the_cause(function, args, message):
    with pytest.raises(ValueError, match=message):
        function(*args)
