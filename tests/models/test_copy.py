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


def test_integers_are_never_wrapped():
    like = {"n": jax.ShapeDtypeStruct((), np.uint16)}
    assert copy_parameters({"n": np.int32(65_535)}, like)["n"] == 65_535
    for n in 70_000, -1:
        with pytest.raises(ValueError, match=r"\['n'\] has values outside the range of uint16"):
            copy_parameters({"n": np.int32(n)}, like)
    with pytest.raises(ValueError, match="under jit its values cannot be checked"):
        jax.jit(lambda source: copy_parameters(source, like))({"n": np.int32(70_000)})


def test_keys_are_copied():
    key, device = jax.random.key(7), jax.devices()[1]
    like = jax.device_put(KEY, device)
    placed = copy_parameters(key, like)
    traced = jax.jit(copy_parameters)(key, KEY), jax.jit(lambda k: copy_parameters(key, k))(KEY)
    for found in placed, *traced, copy_parameters(key, jax.eval_shape(lambda: KEY)):
        np.testing.assert_array_equal(jax.random.key_data(found), [0, 7])
    assert placed.device == device
    with pytest.raises(ValueError, match="is uint32 in source, which cannot be key"):
        copy_parameters(np.uint32(7), like)
