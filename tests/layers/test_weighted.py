"""The options of layers with weights, against direct NumPy loops."""

import dataclasses
import math

import jax
import numpy as np
import pytest

from lpjax import layers
from lpjax.layers import Conv, Dense, LocallyConnected, TreeDense
from lpjax.layers.initialisers import random_connections

KEY = jax.random.key(0)
TABLE = [[3, 0], [1, 1], [0, 2]]
PARENTS = (4, 4, 5, 6, 5, 6, -1)  # (((0, 1), 2), 3)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def weights(layer, input_shape):
    shapes = jax.eval_shape(lambda: layer.init(KEY, input_shape))
    return jax.tree.map(lambda leaf: normal(*leaf.shape), shapes)


def by_loops(x, w, stride, padding, table):
    """Every output by itself. `w` has one kernel, or one for each position."""
    size, filters = w.shape[-4:-2], w.shape[-1]
    geometry = zip(x.shape[1:3], padding, size, stride, strict=True)
    positions = [1 + math.ceil((n + 2 * p - k) / s) for n, p, k, s in geometry]
    w = np.broadcast_to(w, (*positions, *w.shape[-4:]))
    y = np.zeros((len(x), *positions, filters))
    for i, j, u, v, f in np.ndindex(*positions, *size, filters):
        row, column = i * stride[0] - padding[0] + u, j * stride[1] - padding[1] + v
        if 0 <= row < x.shape[1] and 0 <= column < x.shape[2]:
            channels = table[f * len(table) // filters]
            y[:, i, j, f] += x[:, row, column, channels] @ w[i, j, u, v, :, f]
    return y


@pytest.mark.parametrize("kind", [Conv, LocallyConnected])
@pytest.mark.parametrize(
    ("options", "table"),
    [
        ({}, [[0, 1, 2, 3]]),
        ({"groups": 2}, [[0, 1], [2, 3]]),
        ({"groups": 3, "connections": TABLE}, TABLE),
    ],
)
def test_sliding_layers(kind, options, table):
    layer = kind(6, [3, 2], (2, 1), "relu", padding=(1, 0), **options)
    x, params = normal(2, 6, 3, 4), weights(layer, (6, 3, 4))
    expected = by_loops(x, params["w"], (2, 1), (1, 0), table) + params["b"]
    np.testing.assert_allclose(jax.jit(layer.apply)(params, x), np.maximum(expected, 0), atol=1e-13)
    assert layer.output_shape((6, 3, 4)) == (4, 2, 6)
    assert params["b"].shape == ((6,) if kind is Conv else (4, 2, 6))
    assert hash(layer) == hash(dataclasses.replace(layer))


@pytest.mark.parametrize(
    ("kind", "options"), [(Conv, {"shared_bias": False}), (LocallyConnected, {})]
)
def test_sliding_layers_sum_their_inputs(kind, options):
    rule = random_connections(2, seed=5)
    layer = kind(4, 2, padding=0, groups=2, connections=rule, **options)
    xs = normal(2, 3, 3, 4), normal(2, 3, 3, 2)
    params = weights(layer, ((3, 3, 4), (3, 3, 2)))
    pairs = zip(xs, params["w"], strict=True)
    terms = [by_loops(x, w, (1, 1), (0, 0), rule(x.shape[3], 2)) for x, w in pairs]
    assert params["b"].shape == (2, 2, 4)
    found = jax.jit(layer.apply)(params, xs)
    np.testing.assert_allclose(found, sum(terms) + params["b"], atol=1e-13)


def test_a_tiled_kernel_is_a_convolution():
    x, w = normal(2, 5, 4, 4), normal(3, 3, 2, 3)
    tiled = np.broadcast_to(w, (3, 2, *w.shape))
    local = jax.jit(lambda x: layers.locally_connected(x, tiled, 1, 2, "same", table=TABLE))(x)
    sparse = jax.jit(lambda x: layers.sparse_conv(x, w, 1, TABLE, 2, "same"))(x)
    np.testing.assert_allclose(local, sparse, atol=1e-13)


def test_random_connections_are_permutations_end_to_end():
    table = random_connections(2, seed=1)(4, 6)
    assert table.shape == (6, 2)
    assert np.sort(table.reshape(3, 4)).tolist() == [[0, 1, 2, 3]] * 3
    assert table[:2].tolist() == [[3, 2], [0, 1]]  # Saved weights rely on this very draw.
    assert not np.array_equal(table, random_connections(2, seed=2)(4, 6))


def test_a_rule_that_draws_afresh_still_gives_one_table():
    rng = np.random.default_rng(0)
    layer = Conv(8, 1, groups=8, connections=lambda n, groups: rng.integers(n, size=(groups, 1)))
    x, params = normal(1, 1, 1, 9), weights(layer, (1, 1, 9))
    first, second = jax.jit(lambda x: (layer.apply(params, x), layer.apply(params, x)))(x)
    np.testing.assert_array_equal(first, second)


def test_dense_flattens_and_sums_its_inputs():
    x, y, params = normal(2, 3), normal(2, 2, 2), weights(Dense(5), ((3,), (2, 2)))
    expected = x @ params["w"][0] + y.reshape(2, 4) @ params["w"][1] + params["b"]
    np.testing.assert_allclose(jax.jit(Dense(5).apply)(params, (x, y)), expected, rtol=1e-13)


def test_tree_dense_adds_the_weights_of_ancestors():
    layer = TreeDense(list(PARENTS), "tanh")
    x, params = normal(2, 3, 1), weights(layer, (3, 1))
    paths = [0, 4, 5, 6], [1, 4, 5, 6], [2, 5, 6], [3, 6]
    expected = x[..., 0] @ np.stack([params["w"][:, path].sum(1) for path in paths], 1)
    found = jax.jit(layer.apply)(params, x)
    np.testing.assert_allclose(found, np.tanh(expected + params["b"]), rtol=1e-13)
    assert layer.leaf_counts == (1, 1, 1, 1, 2, 3, 4)
    assert TreeDense((2, -1, -1)).leaf_counts == (1, 1, 1)
    fresh = jax.jit(layer.init, static_argnums=1)(KEY, (3,))["w"]
    assert (np.asarray(fresh) != 0).tolist() == [[True] * 4 + [False] * 3] * 3


IMAGES, KERNEL = np.ones((1, 3, 3, 4)), np.ones((2, 2, 2, 6))
TWO = {"w": (np.ones((3, 2)),) * 2, "b": 0}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Dense(2).apply(TWO, np.ones((2, 3))), "tuple of 2 arrays.*got one array"),
        (lambda: Dense(2).apply(TWO, (np.ones((2, 3)),) * 3), "got a tuple of 3"),
        (lambda: Dense(2).apply({"w": np.eye(2), "b": 0}, (np.eye(2),) * 2), "need one array"),
        (lambda: Dense(2).apply(TWO, (np.ones((2, 3)), np.ones((1, 3)))), "their shapes differ"),
        (lambda: Conv(2).output_shape(((3, 3, 1), (4, 3, 1))), "their shapes differ"),
        (lambda: Conv(3, groups=2), "groups=2 must divide channels=3"),
        (lambda: Conv(2, groups=2).output_shape((3, 3, 3)), "the input's 3 channels"),
        (lambda: Conv(2, (1, 2, 3)), "size must be"),
        (lambda: Conv(2, padding="full"), "padding.*'same'.*got 'full'"),
        (lambda: Conv(2, 5, padding=0).output_shape((4, 9, 1)), "does not fit in 4 pixels"),
        (lambda: Conv(2, connections=[0, 1]), "must be integers of shape"),
        (lambda: Conv(2, connections=[[0, 1], [2]]), "must be integers of shape"),
        (lambda: Conv(2, connections=[[-1]]), "count from 0"),
        (lambda: Conv(6, connections=TABLE).init(KEY, (3, 3, 4)), "each of groups=1, got 3"),
        (lambda: random_connections(3)(4, 4), "per_group to divide"),
        (lambda: layers.conv(IMAGES, KERNEL, 0, groups=4), "groups=4"),
        (lambda: layers.sparse_conv(IMAGES[..., :3], KERNEL, 0, TABLE), "channel 3 of only 3"),
        (lambda: layers.sparse_conv(IMAGES, KERNEL, 0, None), "needs a table"),
        (lambda: layers.sparse_conv((IMAGES,) * 2, (KERNEL,) * 2, 0, TABLE), "as many connection"),
        (lambda: layers.locally_connected(IMAGES, KERNEL, 0), "rows, columns, kh"),
        (lambda: layers.locally_connected(IMAGES, KERNEL[None, None], 0, groups=2), "positions"),
        (lambda: TreeDense((1, 2, 1)), "cycle through node 1"),
        (lambda: TreeDense((-1, 0, 0)), "leaves must be the first"),
        (lambda: TreeDense((2, 5, -1)), "names node 5"),
        (lambda: TreeDense(4), "must list the parent"),
        (lambda: TreeDense(PARENTS).init(KEY, ((2,), (2,))), "takes one input"),
        (lambda: layers.tree_dense(np.eye(2), np.eye(2, 4), 0, PARENTS), r"\(in, 7 nodes\)"),
    ],
)
def test_misuse_names_the_cause(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def test_valid_padding_drops_the_windows_that_overhang():
    rng, layer = np.random.default_rng(0), Conv(2, 3, 2, padding="valid")
    x, w = rng.normal(size=(1, 6, 7, 1)), rng.normal(size=(3, 3, 1, 2))
    axes = "NHWC", "HWIO", "NHWC"
    forms = (
        lambda x, w: layer.apply({"w": w, "b": 0.0}, x),
        lambda x, w: jax.lax.conv_general_dilated(x, w, (2, 2), "VALID", dimension_numbers=axes),
    )
    both = jax.jit(lambda *a: [(f(*a), jax.vjp(f, *a)[1](f(*a))) for f in forms])(x, w)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-12), *both)
    assert layer.output_shape((6, 7, 1)) == (2, 3, 2)
