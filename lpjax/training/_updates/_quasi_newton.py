"""Transformations that multiply the gradient by an estimate of the inverse Hessian.

Optax's L-BFGS shortens its first step and never rejects a pair, so it gives other iterates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

_LEAST_BFGS_CURVATURE = 1e-12


class QuasiNewtonState(NamedTuple):
    """The steps taken, the last weights and gradient as vectors, and the method's estimate."""

    steps: Array
    weights: Array
    slope: Array
    estimate: Any


def scale_by_lbfgs(memory: int, keep_negative_curvature: bool) -> optax.GradientTransformation:
    def begin(x: Array) -> tuple[Array, Array]:
        # Pairs of zeros change nothing in the recursion, so they stand for an empty memory.
        return jnp.zeros((memory, x.size), x.dtype), jnp.zeros((memory, x.size), x.dtype)

    def learn(pairs: tuple[Array, Array], s: Array, y: Array, steps: Array) -> tuple[Array, Array]:
        rounding = jnp.finfo(s.dtype).eps * jnp.linalg.norm(s) * jnp.linalg.norm(y)
        keep = keep_negative_curvature | (y @ s > rounding)
        return jax.tree.map(
            lambda old, new: jnp.where(keep, jnp.vstack([old[1:], new]), old), pairs, (s, y)
        )

    return _quasi_newton(begin, learn, _two_loops)


def _two_loops(pairs: tuple[Array, Array], g: Array) -> Array:
    s, y = pairs
    curvatures = _one_if_zero(jnp.sum(s * y, axis=1))

    def back(q: Array, i: Array) -> tuple[Array, Array]:
        alpha = s[i] @ q / curvatures[i]
        return q - alpha * y[i], alpha

    def forth(r: Array, i: Array) -> tuple[Array, None]:
        return r + (alphas[i] - y[i] @ r / curvatures[i]) * s[i], None

    q, alphas = lax.scan(back, g, jnp.arange(len(s)), reverse=True)
    scale = curvatures[-1] / _one_if_zero(y[-1] @ y[-1])
    return lax.scan(forth, scale * q, jnp.arange(len(s)))[0]


def _one_if_zero(x: Array) -> Array:
    return jnp.where(x == 0, 1, x)


def scale_by_bfgs() -> optax.GradientTransformation:
    def begin(x: Array) -> Array:
        return jnp.eye(x.size, dtype=x.dtype)

    def learn(h: Array, s: Array, y: Array, steps: Array) -> Array:
        curvature = y @ s
        h = h * jnp.where(steps == 1, curvature / (y @ y), 1)
        # (I - s yᵀ / sᵀy) H (I - y sᵀ / sᵀy) + s sᵀ / sᵀy, without a product of matrices.
        hy = h @ y
        v = ((1 + y @ hy / curvature) * s / 2 - hy) / curvature
        h = h + jnp.outer(s, v) + jnp.outer(v, s)
        return jnp.where(curvature < _LEAST_BFGS_CURVATURE, begin(s), h)

    return _quasi_newton(begin, learn, jnp.matmul)


def _quasi_newton(
    begin: Callable[[Array], Any],
    learn: Callable[[Any, Array, Array, Array], Any],
    multiply: Callable[[Any, Array], Array],
) -> optax.GradientTransformation:
    """`learn(estimate, s, y, steps)` is given the changes of the weights and of the gradient."""

    def init(params: Any) -> QuasiNewtonState:
        x, _ = ravel_pytree(params)
        return QuasiNewtonState(jnp.int32(0), x, jnp.zeros_like(x), begin(x))

    def update(grad: Any, state: QuasiNewtonState, params: Any = None) -> tuple[Any, Any]:
        if params is None:
            raise ValueError("BFGS and L-BFGS need the weights: update(grad, state, params).")
        (x, _), (g, unravel) = ravel_pytree(params), ravel_pytree(grad)
        s, y = (jnp.where(state.steps > 0, d, 0) for d in (x - state.weights, g - state.slope))
        estimate = learn(state.estimate, s, y, state.steps)
        return unravel(multiply(estimate, g)), QuasiNewtonState(state.steps + 1, x, g, estimate)

    return optax.GradientTransformation(init, update)
