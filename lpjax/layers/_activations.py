"""How layers choose the neuron that follows them: by its name, or as a function."""

from collections.abc import Callable

from jax import Array

from lpjax.layers._neurons import (
    abs,
    fast_tanh,
    gaussian,
    identity,
    live_relu,
    relu,
    scaled_tanh,
    sigmoid,
    smooth_relu,
    softplus,
    softsign,
    sqrt,
    square,
    tanh,
)

Activation = str | Callable[[Array], Array]

_BY_NAME: dict[str, Callable[[Array], Array]] = {
    "identity": identity,
    "tanh": tanh,
    "relu": relu,
    "smooth_relu": smooth_relu,
    "live_relu": live_relu,
    "sigmoid": sigmoid,
    "scaled_tanh": scaled_tanh,
    "fast_tanh": fast_tanh,
    "softplus": softplus,
    "abs": abs,
    "square": square,
    "sqrt": sqrt,
    "softsign": softsign,
    "gaussian": gaussian,
}


def check_activation(activation: Activation) -> None:
    """Raise unless `activation` is a function or the name of one."""
    if not callable(activation) and not (isinstance(activation, str) and activation in _BY_NAME):
        raise ValueError(
            f"unknown activation {activation!r}; choose from {', '.join(_BY_NAME)}, "
            "or pass a function such as functools.partial(layers.bounded_relu, a=6)"
        )


def activate(activation: Activation, x: Array) -> Array:
    """Apply `activation`, which must keep the shape of `x`."""
    y = activation(x) if callable(activation) else _BY_NAME[activation](x)
    if y.shape != x.shape:
        raise ValueError(
            f"an activation must keep its input's shape, but {activation!r} maps {x.shape} to "
            f"{y.shape}; make it a layer of its own"
        )
    return y.astype(x.dtype)
