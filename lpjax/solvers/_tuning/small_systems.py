"""Linear systems of a few unknowns, written out. A call to LAPACK costs more than they do."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

MOST_UNKNOWNS = 3


def lu(_: dict[str, Any], matrix: Array) -> tuple[Array, Array, Array]:
    """What `lax.linalg.lu` returns for a square matrix."""
    size = matrix.shape[-1]
    places = lax.broadcasted_iota(jnp.int32, matrix.shape[:-1], matrix.ndim - 2)
    order, pivots = places, places
    for k in range(size - 1):
        sizes = jnp.where(places >= k, abs(matrix[..., k]), -1)
        pivot = lax.argmax(sizes, sizes.ndim - 1, jnp.int32)[..., None]
        pivots = jnp.where(places == k, pivot, pivots)
        source = jnp.where(places == k, pivot, jnp.where(places == pivot, k, places))
        order = _rows(order[..., None], source)[..., 0]
        matrix = _rows(matrix, source)
        head, below, columns = matrix[..., k : k + 1, :], (places > k)[..., None], jnp.arange(size)
        factors = matrix[..., k : k + 1] / jnp.where(head == 0, 1, head)[..., k : k + 1]
        reduced = jnp.where(columns == k, factors, matrix - factors * head)
        matrix = jnp.where(below & (columns >= k), reduced, matrix)
    return matrix, pivots, order


def _rows(matrix: Array, which: Array) -> Array:
    rows = jnp.broadcast_arrays(which[..., None], matrix, *jnp.split(matrix, which.shape[-1], -2))
    return lax.select_n(rows[0], *rows[2:])


def triangular_solve(params: dict[str, Any], a: Array, b: Array) -> Array:
    """What `lax.linalg.triangular_solve` returns for real numbers."""
    transposed = params["transpose_a"] == params["left_side"]
    a, b = a.mT if transposed else a, b if params["left_side"] else b.mT
    order = range(a.shape[-1])
    solved: dict[int, Array] = {}
    for i in order if params["lower"] != transposed else reversed(order):
        rest = b[..., i, :]
        for j, x in solved.items():
            rest -= a[..., i, j, None] * x
        solved[i] = rest if params["unit_diagonal"] else rest / a[..., i, i, None]
    return jnp.stack([solved[i] for i in order], -2 if params["left_side"] else -1)
