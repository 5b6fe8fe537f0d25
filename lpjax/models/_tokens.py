"""The input of a language model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def checked_tokens(x: ArrayLike, vocabulary: int) -> Array:
    """A token outside the vocabulary is an error, or under `jit` one that `embed` makes NaN."""
    tokens: Any = x if isinstance(x, jax.core.Tracer) else np.asarray(x)
    if not jnp.issubdtype(tokens.dtype, jnp.integer) or tokens.ndim != 2 or not tokens.size:
        raise ValueError(
            "expected integer tokens of a non-empty shape (batch, tokens), "
            f"got {tokens.dtype} of shape {tokens.shape}"
        )
    if isinstance(tokens, np.ndarray):
        unknown = tokens[(tokens < 0) | (tokens >= vocabulary)]
        if unknown.size:
            raise ValueError(f"tokens must be from 0 to {vocabulary - 1}, got {unknown[0]}")
    # Narrowing comes last, so that no huge token wraps round to a valid one.
    tokens = jnp.asarray(tokens).astype(int)
    return jnp.where((tokens >= 0) & (tokens < vocabulary), tokens, vocabulary)


def embed(table: ArrayLike, tokens: Array) -> Array:
    return jnp.asarray(table).at[tokens].get(mode="fill", wrap_negative_indices=False)
