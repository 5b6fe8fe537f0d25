"""Nodes on several devices, and the rounding of what passes between them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lpjax.layers import Dense, quantize_transfer
from lpjax.models import Cost, Graph, Node
from tests.layers.derivatives import hessian_products
from tests.models.networks import KEY, X, assert_same, random_like

DEVICES = jax.devices()


def half(x):
    return np.asarray(x).astype(np.float16).astype(x.dtype)


@pytest.mark.parametrize(("forward", "backward"), [("half", "none"), ("none", "half")])
def test_each_direction_is_rounded_on_its_own(forward, backward):
    x = np.float32([1 / 3, -1e-7, 1 + 2**-11, 65504, 0])
    g = np.float32([0.1, 3e-6, 1 + 3 * 2**-11, -7.7, 1])

    @jax.jit
    def both(x, g):
        y, pullback = jax.vjp(jax.vmap(lambda x: quantize_transfer(x, forward, backward)), x)
        return y, *pullback(g)

    for found, exact, precision in zip(both(x, g), (x, g), (forward, backward), strict=True):
        expected = half(exact) if precision == "half" else exact
        np.testing.assert_array_equal(found, expected, strict=True)


def test_no_derivative_differentiates_the_rounding():
    def loss(x):
        return jnp.sum(quantize_transfer(x, "half", "half") ** 2)

    x, direction = np.float32([1 / 3, -7.7]), np.float32([0.1, 1 + 2**-12])
    forward, reverse = jax.jit(lambda x: (jax.jacfwd(loss)(x), jax.jacrev(loss)(x)))(x)
    np.testing.assert_array_equal(forward, reverse)
    _, product = jax.jit(lambda x: jax.jvp(jax.grad(loss), (x,), (direction,)))(x)
    np.testing.assert_array_equal(product, 2 * direction)


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="unknown backward precision 'int8'"):
        quantize_transfer(X, backward="int8")


def branches(near=None, far=None):
    return Graph(
        Node("a", Dense(3), device=near),
        Node("b", Dense(3), share="a", device=far),
        Node("sum", jnp.add, ("b", "a")),
        Node("there", Cost(jnp.square)),
        Node("here", Cost(jnp.square, 0.5), "a"),
    )


def test_placed_nodes_give_the_same_gradient_on_their_own_devices():
    placed = branches(DEVICES[1], DEVICES[2])
    where = lambda tree: jax.tree.map(lambda x: x.device.id, tree)  # noqa: E731
    params = random_like(lambda: placed.init(KEY, (3,)))

    def gradient(graph):
        return jax.value_and_grad(lambda p: graph.objective(p, {}, X)[0])

    found = gradient(placed)(params)
    assert_same(found, jax.jit(gradient(branches()))(params))
    assert where(found[1]) == {"a": {"w": 1, "b": 1}, "b": {"b": 2}}
    assert where(placed.init(KEY, (3,))) == where(found[1])
    assert where(placed.run(params, {}, X)[0]) == 2


def test_placed_nodes_give_the_same_second_derivatives_on_their_own_devices():
    placed = branches(DEVICES[1], DEVICES[2])
    params = jax.device_put(
        random_like(lambda: placed.init(KEY, (3,))),
        jax.tree.map(lambda x: x.device, placed.init(KEY, (3,))),
    )

    def products(graph, params):
        return hessian_products(lambda p: graph.objective(p, {}, X)[0], params, params)

    found = products(placed, params)
    assert_same(found, jax.jit(lambda p: products(branches(), p))(jax.device_get(params)))
    for product in found.values():
        assert [x.device.id for x in jax.tree.leaves(product)] == [1, 1, 2]


def test_only_other_devices_see_rounded_values_and_their_gradients_are_summed_first():
    graph = Graph(
        Node("source", jnp.positive, quantize=("half", "half")),
        Node("near", jnp.positive, "source"),
        Node("far", jnp.positive, "source", device=DEVICES[1]),
        Node("also far", jnp.positive, "source", device=DEVICES[1]),
        outputs=("near", "far", "also far"),
    )
    x = X.astype(np.float32)
    g = (x / 3, x / 7, x / 11)

    def both(g):
        y, pullback = jax.vjp(lambda x: graph.run({}, {}, x)[0], x)
        return y, *pullback(g)

    expected = ((x, half(x), half(x)), g[0] + half(g[1] + g[2]))
    assert_same(both(jax.device_put(g, (DEVICES[0], DEVICES[1], DEVICES[1]))), expected)
    with pytest.warns(UserWarning, match="no effect under jit"):
        assert_same(jax.jit(both)(g), expected)
