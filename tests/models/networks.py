"""Weights and comparisons for the tests of graphs and stacks."""

import jax
import jax.numpy as jnp
import numpy as np

KEY = jax.random.key(0)
X = np.random.default_rng(7).normal(size=(6, 3))


def random_like(make, seed=0):
    """Normal float64 values in the shapes that `make()` has, and 1 for counts."""
    rng = np.random.default_rng(seed)

    def draw(x):
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return rng.normal(size=x.shape) if is_float else np.ones(x.shape, x.dtype)

    return jax.tree.map(draw, jax.eval_shape(make))


def layer_of(tree, n):
    """The weights or state of a stack's layer `n`."""
    return jax.tree.map(lambda x: x[n], tree["layers"])


def stacked(trees):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def assert_same(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, e, rtol=1e-10, atol=1e-10, equal_nan=False)
