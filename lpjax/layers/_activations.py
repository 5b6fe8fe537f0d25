"""Element-wise activations, and the names by which layers choose them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

_KNEE = 0.1  # smooth_relu is a parabola within this distance of 0.


@jax.custom_vjp
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return jnp.tanh(x)


def _tanh_forward(x: Array) -> tuple[Array, Array]:
    y = tanh(x)
    return y, y


tanh.defvjp(_tanh_forward, lambda y, g: (g * (1 - y) * (1 + y),))


@jax.custom_vjp
def relu(x: Array) -> Array:
    """max(x, 0), with slope 0 at 0."""
    return jnp.maximum(x, 0)


relu.defvjp(lambda x: (relu(x), x > 0), lambda positive, g: (jnp.where(positive, g, 0),))


@jax.custom_vjp
def live_relu(x: Array) -> Array:
    """max(x, 0), with slope 1 at 0, so that weights which start at zero get a gradient."""
    return jnp.maximum(x, 0)


live_relu.defvjp(lambda x: (live_relu(x), x >= 0), lambda live, g: (jnp.where(live, g, 0),))


@jax.custom_vjp
def smooth_relu(x: Array) -> Array:
    """max(x, 0) with a rounded corner: (x + 0.1)² / 0.4 where |x| < 0.1."""
    return jnp.where(jnp.abs(x) < _KNEE, (x + _KNEE) ** 2 / (4 * _KNEE), jnp.maximum(x, 0))


smooth_relu.defvjp(
    lambda x: (smooth_relu(x), x),
    lambda x, g: (g * jnp.clip((x + _KNEE) / (2 * _KNEE), 0, 1),),
)

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "tanh": tanh,
    "relu": relu,
    "smooth_relu": smooth_relu,
    "live_relu": live_relu,
}


def check_activation(name: str) -> None:
    """Raise unless an activation is called `name`."""
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        raise ValueError(f"unknown activation {name!r}; choose from {', '.join(_ACTIVATIONS)}")


def activate(name: str, x: Array) -> Array:
    """Apply the activation called `name`."""
    return _ACTIVATIONS[name](x)
