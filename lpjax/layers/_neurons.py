"""Element-wise functions."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lpjax._checks import check_positive
from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import as_constant, as_floats

Elementwise = Callable[[Array], Array]
_KNEE = 0.1  # smooth_relu is a parabola within this distance of 0.


@custom_vjp
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return jnp.tanh(x)


def _tanh_forward(x: Array) -> tuple[Array, Array]:
    y = tanh(x)
    return y, y


tanh.defvjp(_tanh_forward, lambda y, g: (g * (1 - y) * (1 + y),))


@custom_vjp
def relu(x: Array) -> Array:
    """max(x, 0), with slope 0 at 0."""
    return jnp.maximum(x, 0)


relu.defvjp(lambda x: (relu.again(x), x > 0), lambda positive, g: (jnp.where(positive, g, 0),))


@custom_vjp
def live_relu(x: Array) -> Array:
    """max(x, 0), with slope 1 at 0, so that weights which start at zero get a gradient."""
    return jnp.maximum(x, 0)


live_relu.defvjp(lambda x: (live_relu.again(x), x >= 0), lambda live, g: (jnp.where(live, g, 0),))


@custom_vjp
def smooth_relu(x: Array) -> Array:
    """max(x, 0) with a rounded corner: (x + 0.1)² / 0.4 where |x| < 0.1."""
    return jnp.where(jnp.abs(x) < _KNEE, (x + _KNEE) ** 2 / (4 * _KNEE), jnp.maximum(x, 0))


smooth_relu.defvjp(
    lambda x: (smooth_relu(x), x),
    lambda x, g: (g * jnp.clip((x + _KNEE) / (2 * _KNEE), 0, 1),),
)


def identity(x: ArrayLike) -> Array:
    """x itself."""
    return jnp.asarray(x)


def sigmoid(x: ArrayLike) -> Array:
    """1 / (1 + exp(-x))."""
    return _saving_output(jax.nn.sigmoid, lambda y: y * (1 - y), *as_floats(x))


def scaled_tanh(x: ArrayLike, a: float = 1.0, b: float = 1.0) -> Array:
    """a tanh(bx)."""
    a, b = as_constant("a", a), as_constant("b", b)
    (x,) = as_floats(x)
    return a * tanh(b * x)


def fast_tanh(x: ArrayLike) -> Array:
    """TMVA's name for an approximate tanh. Here it is the exact one."""
    return tanh(*as_floats(x))


def bounded_relu(x: ArrayLike, a: float) -> Array:
    """min(a, max(x, 0)), with slope 0 at both corners."""
    check_positive("a", a)
    return _clip(float(a), *as_floats(x))


def softplus(x: ArrayLike) -> Array:
    """log(1 + exp(x)), without overflow."""
    return _saving_input(jax.nn.softplus, jax.nn.sigmoid, *as_floats(x))


def abs(x: ArrayLike) -> Array:
    """|x|, with slope 1 at 0."""
    return _abs(*as_floats(x))


def square(x: ArrayLike) -> Array:
    """x²."""
    return _saving_input(jnp.square, lambda x: 2 * x, *as_floats(x))


def sqrt(x: ArrayLike) -> Array:
    """√x: NaN below 0, with an infinite slope at 0."""
    return _saving_output(jnp.sqrt, lambda y: 0.5 / y, *as_floats(x))


def affine(x: ArrayLike, a: float, b: float) -> Array:
    """ax + b, for constants a and b."""
    return _affine(as_constant("a", a), as_constant("b", b), *as_floats(x))


def tanh_shrink(x: ArrayLike, a: float) -> Array:
    """x - a tanh(x / a)."""
    if (a := as_constant("a", a)) == 0:
        raise ValueError("tanh_shrink divides by a, which must not be 0")
    return _saving_input(
        lambda x: x - a * jnp.tanh(x / a), lambda x: jnp.tanh(x / a) ** 2, *as_floats(x)
    )


def softsign(x: ArrayLike) -> Array:
    """x / (1 + |x|)."""
    return _saving_input(jax.nn.soft_sign, lambda x: 1 / (1 + jnp.abs(x)) ** 2, *as_floats(x))


def gaussian(x: ArrayLike) -> Array:
    """exp(-x²)."""
    return _saving_input(
        lambda x: jnp.exp(-x * x), lambda x: -2 * x * jnp.exp(-x * x), *as_floats(x)
    )


@partial(custom_vjp, nondiff_argnums=(0, 1))
def _saving_input(value: Elementwise, slope: Elementwise, x: Array) -> Array:
    return value(x)


_saving_input.defvjp(lambda value, _, x: (value(x), x), lambda _, slope, x, g: (g * slope(x),))


@partial(custom_vjp, nondiff_argnums=(0, 1))
def _saving_output(value: Elementwise, slope: Elementwise, x: Array) -> Array:
    return value(x)


_saving_output.defvjp(lambda value, _, x: (value(x),) * 2, lambda _, slope, y, g: (g * slope(y),))


@partial(custom_vjp, nondiff_argnums=(0,))
def _clip(a: float, x: Array) -> Array:
    return jnp.clip(x, 0, a)


_clip.defvjp(
    lambda a, x: (_clip.again(a, x), (x > 0) & (x < a)),
    lambda a, inside, g: (jnp.where(inside, g, 0),),
)


@custom_vjp
def _abs(x: Array) -> Array:
    return jnp.abs(x)


_abs.defvjp(lambda x: (_abs(x), x < 0), lambda negative, g: (jnp.where(negative, -g, g),))


@partial(custom_vjp, nondiff_argnums=(0, 1))
def _affine(a: float, b: float, x: Array) -> Array:
    return a * x + b if b else a * x


_affine.defvjp(lambda a, b, x: (_affine(a, b, x), None), lambda a, b, _, g: (a * g,))
