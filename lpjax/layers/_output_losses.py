"""Costs with a term for each output. Axis 0 counts the examples, and all others are summed."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import as_floats, widen
from lpjax.layers._losses import with_targets
from lpjax.layers._neurons import square


def binary_cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Array:
    """Return -Σ t log y + (1 - t) log(1 - y), for y = sigmoid(logits). Targets get no gradient."""
    return _per_example(_binary_cross_entropy(*with_targets(logits, targets)))


@custom_vjp
def _binary_cross_entropy(z: Array, t: Array) -> Array:
    return _binary_forward(z, t)[0]


def _binary_forward(z: Array, t: Array) -> tuple[Array, Array]:
    # Not `abs`: at 0 its slope belongs to the other branch, which flips the second derivative.
    small = jnp.exp(jnp.where(z > 0, -z, z))
    wrong = jnp.where(z > 0, 1 - t, -t)
    # An infinite logit on the side of its target adds nothing, rather than 0 * inf.
    loss = jnp.where(wrong == 0, 0, wrong * z) + jnp.log1p(small)
    return loss, wrong + jnp.where(z > 0, -small, small) / (1 + small)


_binary_cross_entropy.defvjp(_binary_forward, lambda slope, g: (g * slope, None))


def cauchy_loss(outputs: ArrayLike, targets: ArrayLike) -> Array:
    """Return Σ log(1 + (outputs - targets)²). Targets get no gradient."""
    (outputs,) = as_floats(outputs)
    return _per_example(_cauchy(_wide_errors(outputs, targets))).astype(outputs.dtype)


@custom_vjp
def _cauchy(d: Array) -> Array:
    return jnp.log1p(d * d)


_cauchy.defvjp(lambda d: (_cauchy(d), d), lambda d, g: (2 * g * d / (1 + d * d),))


def sum_of_squares(x: ArrayLike) -> Array:
    """Return Σ x², with no factor ½."""
    (x,) = as_floats(x)
    return _per_example(square(widen(x))).astype(x.dtype)


def mean_squared_error(outputs: ArrayLike, targets: ArrayLike) -> Array:
    """Return the mean of (outputs - targets)² over the outputs. Targets get no gradient."""
    (outputs,) = as_floats(outputs)
    errors = _wide_errors(outputs, targets)
    return (sum_of_squares(errors) / math.prod(errors.shape[1:])).astype(outputs.dtype)


def gated_sum_of_squares(gate: ArrayLike, x: ArrayLike) -> Array:
    """Return gate * Σ x², for a `gate` (examples,) or (examples, 1). Both get gradients."""
    (x,) = as_floats(x)
    squares, gate = as_floats(sum_of_squares(widen(x)), gate)
    if gate.shape not in (squares.shape, (*squares.shape, 1)):
        raise ValueError(
            f"the gate comes first and needs one value for each of {len(squares)} examples, "
            f"got shape {gate.shape}"
        )
    return (gate.reshape(squares.shape) * squares).astype(x.dtype)


def _wide_errors(outputs: Array, targets: ArrayLike) -> Array:
    """In float16 an error of 256 has no square."""
    outputs, targets = with_targets(widen(outputs), targets)
    return outputs - targets


def _per_example(terms: Array) -> Array:
    if terms.ndim == 0:
        raise ValueError("a cost needs a batch of shape (examples, ...), got a scalar")
    return jnp.sum(terms, tuple(range(1, terms.ndim)))
