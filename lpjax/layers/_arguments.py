"""Checks and casts that arguments pass before they reach a custom VJP."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def as_floats(x: ArrayLike, *others: ArrayLike) -> list[Array]:
    """Return all arguments in the dtype of `x`, varying over the same mesh axes."""
    x = jnp.asarray(x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise ValueError(
            f"expected a floating-point input, got {x.dtype}; convert it with .astype('float32')"
        )
    return vary_alike(x, *(jnp.asarray(other, x.dtype) for other in others))


def vary_alike(*arrays: Array) -> list[Array]:
    """Inside `shard_map`, make each array vary over every mesh axis that any of them does.

    A custom VJP must give cotangents of its arguments' types. Casting first leaves the sum over
    devices, which a replicated argument needs, to the transpose of the cast.
    """
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    union = frozenset().union(*varying)
    return [
        array if axes == union else lax.pcast(array, tuple(sorted(union - axes)), to="varying")
        for array, axes in zip(arrays, varying, strict=True)
    ]
