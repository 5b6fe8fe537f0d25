"""Copies of weights and state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from lpjax.layers import BatchNorm, Dense
from lpjax.models import Sequential, copy_parameters
from tests.models.networks import KEY, X, random_like
from tests.solvers.problems import layer_mesh


def test_weights_and_state_are_cast_to_the_target():
    network = Sequential(Dense(2), BatchNorm())

    def start(dtype=jnp.bfloat16):
        return network.init(KEY, (3,), dtype), network.init_state((3,), dtype)

    source, like = random_like(start), jax.eval_shape(start)
    for found in copy_parameters(source, like), jax.jit(lambda s: copy_parameters(s, like))(source):
        assert jax.tree.structure(found) == jax.tree.structure(like)
        for a, s, t in zip(*map(jax.tree.leaves, (found, source, like)), strict=True):
            np.testing.assert_array_equal(a, s.astype(t.dtype), strict=True)


def test_copies_lie_where_the_target_does_and_outlive_the_source():
    devices, split = jax.devices(), NamedSharding(layer_mesh(2), PartitionSpec("layers"))
    source = jax.device_put(X, devices[1])
    like = [*(jax.device_put(0 * X, at) for at in (devices[1], split)), jnp.asarray(X), X]
    same, sharded, free, host = copy_parameters([source] * 4, like)
    assert same.unsafe_buffer_pointer() != source.unsafe_buffer_pointer()
    source.delete()
    assert (same.device, sharded.sharding, free.committed) == (devices[1], split, False)
    assert isinstance(host, np.ndarray)
    np.testing.assert_array_equal([same, sharded, free, host], [X] * 4)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"w": X.T}, r"\['a'\]\['w'\] has shape \(3, 6\) in source, but must have \(6, 3\)"),
        ({"v": X}, r"lacks \['a'\]\['w'\]; the target has no place for \['a'\]\['v'\]"),
        ({"w": X.astype(int)}, r"\['w'\] is int64 in source"),
        ({"w": 1e6 * X}, r"\['w'\] has values too large for float16"),
    ],
)
def test_a_mismatch_names_the_leaf(layer, message):
    with pytest.raises(ValueError, match=message):
        copy_parameters({"a": layer}, {"a": {"w": X.astype(np.float16)}})
