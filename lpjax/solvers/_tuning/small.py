"""Small products and linear systems, written out. A call to a library costs more than they do."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from lpjax.solvers._programs.workload import element_count
from lpjax.solvers._tuning.rewrite import Kernel, is_plain

_MOST_UNKNOWNS = 3


def product_size(equation: core.JaxprEqn) -> tuple[int, int]:
    """The terms in each sum, and the number of sums; zeros if it is no product to write out."""
    if equation.primitive is not lax.dot_general_p or not is_plain(equation):
        return 0, 0
    factor: Any = equation.invars[0].aval
    result: Any = equation.outvars[0].aval
    (contracted, _), _ = equation.params["dimension_numbers"]
    return element_count(factor.shape[axis] for axis in contracted), element_count(result.shape)


def multiply_and_add(params: dict[str, Any], a: Array, b: Array) -> Array:
    def grouped(x: Array, contracted: Any, batch: Any) -> tuple[Array, tuple[int, ...]]:
        """`x` as (contracted, batch, free), and the shape of its free axes."""
        free = [axis for axis in range(x.ndim) if axis not in (*contracted, *batch)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (contracted, batch, free)]
        return x.transpose(*contracted, *batch, *free).reshape(sizes), tuple(
            x.shape[i] for i in free
        )

    contracted, batch = params["dimension_numbers"]
    batch_shape = tuple(a.shape[axis] for axis in batch[0])
    (a, a_free), (b, b_free) = map(grouped, (a, b), contracted, batch)
    return jnp.sum(a[..., None] * b[..., None, :], 0).reshape(batch_shape + a_free + b_free)


def system_kernel(equation: core.JaxprEqn) -> Kernel | None:
    kernels: dict[str, Kernel] = {"lu": _lu, "triangular_solve": _triangular_solve}
    if (kernel := kernels.get(equation.primitive.name)) is None:
        return None
    matrix: Any = equation.invars[0].aval
    rows, columns = matrix.shape[-2:]
    is_small = isinstance(rows, int) and rows == columns and 0 < rows <= _MOST_UNKNOWNS
    return (
        kernel if is_small and is_plain(equation) and not matrix.manual_axis_type.varying else None
    )


def _lu(_: dict[str, Any], matrix: Array) -> tuple[Array, Array, Array]:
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


def _triangular_solve(params: dict[str, Any], a: Array, b: Array) -> Array:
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
