"""Sums of slices that a fixed table picks. Going row by row keeps no array of all the terms."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import widen


@partial(custom_vjp, nondiff_argnums=(0, 1))
def gather_sums(axis: int, length: int, x: Array, table: Array) -> Array:
    """Return y[k] = Σᵢ x[table[i, k]] along `axis`, of `length`. An index past the end adds 0."""
    pick = partial(jnp.take, widen(x), axis=axis, mode="fill", fill_value=0)
    total, _ = lax.scan(lambda total, row: (total + pick(row), None), pick(table[0]), table[1:])
    return total.astype(x.dtype)


def _backward(axis: int, length: int, table: Array, g: Array) -> tuple[Array, None]:
    def scatter(dx: Array, row: Array) -> tuple[Array, None]:
        return dx.at[(*[slice(None)] * axis, row)].add(widen(g), mode="drop"), None

    zeros = jnp.zeros_like(widen(g), shape=(*g.shape[:axis], length, *g.shape[axis + 1 :]))
    return lax.scan(scatter, zeros, table)[0].astype(g.dtype), None


gather_sums.defvjp(lambda *args: (gather_sums(*args), args[-1]), _backward)
