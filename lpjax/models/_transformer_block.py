"""One pre-norm block of GPT-2, as the step of a solve."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from lpjax.layers.internal import Params, widen


@dataclass(frozen=True)
class Block:
    """Causal self-attention, then an MLP.

    States have the shape (width, batch, tokens). With the short axis first, a CPU's vector
    instructions run along the long ones, which makes a narrow block much faster.
    """

    heads: int
    epsilon: float
    dropout: float

    def step(self, layer: tuple[Any, Array | None], u: Array, dt: ArrayLike) -> Array:
        """Add `dt` times the block's increment. `layer` holds its weights and its dropout key."""
        p, key = layer
        masks = self._masks(key, *u.shape)
        x = u.reshape(u.shape[0], -1)
        qkv = _affine(p["qkv"], self.normalise(p["attention_norm"], x))
        mixed = self._attend(qkv.reshape(3, self.heads, -1, *u.shape[1:]), masks[0])
        attention = _masked(_affine(p["attention_out"], mixed.reshape(x.shape)), masks[1])
        hidden = _affine(p["mlp_in"], self.normalise(p["mlp_norm"], x + attention))
        mlp = _masked(_affine(p["mlp_out"], jax.nn.gelu(hidden, approximate=True)), masks[2])
        return u + jnp.asarray(dt, u.dtype) * (attention + mlp).reshape(u.shape)

    def normalise(self, p: Params, x: Array) -> Array:
        """Layer normalisation of each column of `x`."""
        centred = x - x.mean(0)
        # The squares of a trained model's largest values overflow in half precision.
        variance = jnp.square(widen(centred)).mean(0)
        unit = centred * lax.rsqrt(variance + self.epsilon).astype(x.dtype)
        return unit * p["scale"][:, None] + p["shift"][:, None]

    def mask(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Dropout's factors: 0, or what keeps the mean."""
        kept = jax.random.uniform(key, shape, jnp.float32) >= self.dropout
        return jnp.where(kept, 1 / (1 - self.dropout), 0.0)

    def _masks(self, key: Array | None, width: int, batch: int, tokens: int) -> list[Array | None]:
        """For the attention weights and the two branches. One draw compiles faster than three."""
        if key is None:
            return [None] * 3
        mask = self.mask(key, (2 * width + self.heads * tokens, batch, tokens))
        attention = mask[2 * width :].reshape(self.heads, tokens, batch, tokens).swapaxes(1, 2)
        return [attention, *mask[: 2 * width].reshape(2, width, -1)]

    def _attend(self, qkv: Array, mask: Array | None) -> Array:
        q, k, v = qkv.swapaxes(2, 3)  # each (heads, batch, features, tokens)
        features, tokens = q.shape[2:]
        scores = jnp.einsum("hnfk,hnfq->hnkq", k, q / math.sqrt(features))
        scores = jnp.where(jnp.tri(tokens, dtype=bool).T, scores, -jnp.inf)
        weights = jnp.exp(scores - lax.stop_gradient(scores.max(2, keepdims=True)))
        # Dividing after the product touches fewer numbers than a softmax before it.
        mixed = jnp.einsum("hnfk,hnkq->hnfq", v, _masked(weights, mask))
        return (mixed / weights.sum(2, keepdims=True)).swapaxes(1, 2)


def init_block(key: Array, width: int, hidden: int, depth: int, dtype: DTypeLike) -> dict[str, Any]:
    """Draw one block's weights. The two that write to the state shrink with the depth."""
    reading, writing = 1 / math.sqrt(width), 1 / math.sqrt(2 * depth * width)
    matrices = {
        "qkv": ((width, 3 * width), reading),
        "attention_out": ((width, width), writing),
        "mlp_in": ((width, hidden), reading),
        "mlp_out": ((hidden, width), writing),
    }
    keys = jax.random.split(key, len(matrices))
    return {"attention_norm": init_norm(width, dtype), "mlp_norm": init_norm(width, dtype)} | {
        name: {"w": normal(key, shape, spread, dtype), "b": jnp.zeros(shape[1], dtype)}
        for key, (name, (shape, spread)) in zip(keys, matrices.items(), strict=True)
    }


def init_norm(width: int, dtype: DTypeLike) -> Params:
    return {"scale": jnp.ones(width, dtype), "shift": jnp.zeros(width, dtype)}


def normal(key: Array, shape: tuple[int, ...], spread: float, dtype: DTypeLike) -> Array:
    """Drawn in float32, so that a key gives the same network in every precision."""
    return (spread * jax.random.normal(key, shape, jnp.float32)).astype(dtype)


def _affine(p: Params, x: Array) -> Array:
    return p["w"].T @ x + p["b"][:, None]


def _masked(x: Array, mask: Array | None) -> Array:
    return x if mask is None else x * mask.astype(x.dtype)
