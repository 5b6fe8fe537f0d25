"""Blocks, solvers and comparisons for the tests of lpjax.flax."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import lpjax

DEPTH = 8
SERIAL = lpjax.Serial()
F64 = {"param_dtype": jnp.float64}


def mgrit(**options):
    return lpjax.MGRIT(factor=2, levels=2, on_failure="raise", **options)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_close(found, expected, tolerance=1e-10):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    assert jax.tree.leaves(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        if jnp.issubdtype(a.dtype, jax.dtypes.prng_key):
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(np.float64(a), np.float64(b), rtol=tolerance, atol=tolerance)


def filled(shapes):
    """Positive values in place of `init`, whose random draws are slow to compile."""
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda x: rng.uniform(0.05, 0.4, x.shape), shapes)


class ConvBlock(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        h = nn.Conv(x.shape[-1], (3, 3), **F64)(x)
        h = nn.BatchNorm(not train, momentum=0.9, force_float32_reductions=False, **F64)(h)
        return x + 0.3 * nn.Dropout(0.3, deterministic=not train)(jnp.tanh(h)), None


class AttentionBlock(nn.Module):
    def setup(self):
        self.attention = nn.MultiHeadAttention(2, **F64)

    def __call__(self, x, mask, bias):
        return x + 0.2 * jnp.tanh(self.attention(x + bias, mask=mask)), None


class DenseBlock(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x + jnp.tanh(nn.Dense(x.shape[-1], dtype=x.dtype, **F64)(x)), None
