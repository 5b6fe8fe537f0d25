"""Weights as B-splines in time, on equally spaced knots."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import Polynomial


def coefficient_count(knots: int, degree: int) -> int:
    """Return how many B-splines of `degree` are non-zero between the first knot and the last."""
    return knots + degree - 1


def spline_at(coefficients: Any, time: Array, knots: int, degree: int) -> Any:
    """Evaluate the spline of each leaf, whose coefficients are on axis 0, at `time`.

    The knots run from time 0 to time 1, and go on at the same spacing outside. Beyond either end,
    where a coarse step may reach, the spline keeps its value at that end.
    """
    position = jnp.clip(time, 0, 1) * (knots - 1)
    piece = jnp.minimum(position.astype(jnp.int32), knots - 2)
    x = position - piece
    shares = functools.reduce(lambda total, row: total * x + row, _basis(degree)[::-1])

    def evaluate(leaf: Array) -> Array:
        active = lax.dynamic_slice_in_dim(leaf, piece, degree + 1, allow_negative_indices=False)
        if not jnp.issubdtype(leaf.dtype, jnp.inexact):
            return active[degree // 2]
        return (jnp.asarray(shares, leaf.dtype).reshape(-1, *[1] * (leaf.ndim - 1)) * active).sum(0)

    return jax.tree.map(evaluate, coefficients)


@functools.cache
def _basis(degree: int) -> np.ndarray:
    """The B-splines that are non-zero on [0, 1], one a column, in rising powers: Cox-de Boor."""
    x = Polynomial([0, 1])
    splines = [Polynomial([1])]
    for d in range(1, degree + 1):
        lower = [Polynomial([0]), *splines, Polynomial([0])]
        splines = [((x + d - j) * lower[j] + (j + 1 - x) * lower[j + 1]) / d for j in range(d + 1)]
    return np.stack([spline.coef for spline in splines], axis=1)
