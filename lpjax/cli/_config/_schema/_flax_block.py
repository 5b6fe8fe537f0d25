"""The block of `model=flax`, apart so that no other model loads Flax."""

import flax.linen as nn
from jax import Array


class MLP(nn.Module):
    """A pre-norm MLP with dropout."""

    dropout: float

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        hidden = nn.gelu(nn.Dense(2 * x.shape[-1])(nn.LayerNorm()(x)))
        return nn.Dense(x.shape[-1])(nn.Dropout(self.dropout, deterministic=not train)(hidden))
