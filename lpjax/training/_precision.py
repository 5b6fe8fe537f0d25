"""The floating-point type that a network computes in."""

from typing import Any

import jax
import jax.numpy as jnp


def precision(params: Any) -> Any:
    """The dtype that the weights compute in."""
    dtypes = [jax.typeof(leaf).dtype for leaf in jax.tree.leaves(params)]
    floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return jnp.result_type(*floats or [jnp.float32])


def cast(tree: Any, dtype: Any) -> Any:
    """`tree` with its floating-point arrays in `dtype`."""

    def one(x: Any) -> Any:
        return jnp.asarray(x, dtype) if jnp.issubdtype(jax.typeof(x).dtype, jnp.floating) else x

    return jax.tree.map(one, tree)
