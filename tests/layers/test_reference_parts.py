import jax
import numpy as np

from lpjax import layers


def test_live_relu_has_slope_one_at_zero():
    value, slope = jax.vmap(jax.value_and_grad(layers.live_relu))(np.array([-1.0, 0.0, 2.0]))
    assert (value.tolist(), slope.tolist()) == ([0, 0, 2], [0, 1, 1])


def test_replicate():
    images = np.arange(16.0).reshape(2, 2, 2, 2) * 17
    for squash, pixels in (False, images), (True, 1 + np.tanh(6 * images / 255 - 3)):
        layer = layers.Replicate(3, squash)
        found = layer.apply(layer.init(jax.random.key(0), (2, 2, 2)), images)
        assert found.shape[1:] == layer.output_shape((2, 2, 2))
        np.testing.assert_allclose(found, np.concatenate([pixels] * 3, -1), rtol=1e-12)
