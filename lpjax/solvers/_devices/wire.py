"""States in fewer bits, for the way from one device to the next."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._trees import PyTree

FORMATS = ("bfloat16", "int8")
_LARGEST_INT8 = 127


def transmit(tree: PyTree, wire: str | None, send: Callable[[PyTree], PyTree]) -> PyTree:
    """What arrives when `send` carries the real floats of `tree` in the format `wire`."""
    if wire is None:
        return send(tree)
    through = _as_bfloat16 if wire == "bfloat16" else _as_int8
    return jax.tree.map(
        lambda x: through(x, send) if jnp.issubdtype(x.dtype, jnp.floating) else send(x), tree
    )


def rounded(tree: PyTree, wire: str | None) -> PyTree:
    """What would arrive. The barrier keeps the compiler from cancelling the two conversions."""
    return tree if wire is None else transmit(tree, wire, lax.optimization_barrier)


def _as_bfloat16(x: Array, send: Callable[[PyTree], PyTree]) -> Array:
    # Sent as integers, since some back ends widen half-precision collectives again.
    bits = lax.bitcast_convert_type(x.astype(jnp.bfloat16), jnp.uint16)
    return lax.bitcast_convert_type(send(bits), jnp.bfloat16).astype(x.dtype)


def _as_int8(x: Array, send: Callable[[PyTree], PyTree]) -> Array:
    # A value that is not finite reaches the other side through the scale.
    scale = jnp.max(abs(x), initial=0) / _LARGEST_INT8
    levels = jnp.clip(jnp.round(x / jnp.where(scale > 0, scale, 1)), -_LARGEST_INT8, _LARGEST_INT8)
    levels, scale = send((levels.astype(jnp.int8), scale))
    return levels.astype(x.dtype) * scale
