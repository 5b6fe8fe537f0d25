"""The rounding of values that travel between devices."""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from lpjax._checks import check_choice
from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import as_floats


def quantize_transfer(x: ArrayLike, forward: str = "none", backward: str = "none") -> Array:
    """Round `x` as `forward` says, and its gradient as `backward` says: "none" or "half".

    "half" is IEEE float16, rounded to nearest, so magnitudes above 65504 overflow. The dtype is
    kept. The rounding is not differentiated: y = Q_forward(x) and dx = Q_backward(g). Forward
    mode passes a tangent on as it is.
    """
    check_choice("forward precision", forward, ("none", "half"))
    check_choice("backward precision", backward, ("none", "half"))
    return _quantize(*as_floats(x), forward, backward)


def _round(x: Array, precision: str) -> Array:
    if precision == "none":
        return x
    # Without the barrier, XLA may drop a pair of casts that only loses precision.
    return lax.optimization_barrier(x.astype(jnp.float16)).astype(x.dtype)


@functools.partial(custom_vjp, nondiff_argnums=(1, 2))
def _quantize(x: Array, forward: str, backward: str) -> Array:
    return _round(x, forward)


_quantize.defvjp(
    lambda x, forward, backward: (_quantize.again(x, forward, backward), None),
    lambda forward, backward, _, g: (_quantize(g, backward, "none"),),
    push=lambda forward, backward, _, t: t,
)
