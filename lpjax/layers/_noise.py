"""Layers that draw at random for each element. The backward pass takes the draw as a constant.

Draws are made in float32, so that a key gives the same ones in every precision.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_flags
from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import as_constant, as_floats, draw_key, vary_alike
from lpjax.layers._neurons import affine, relu
from lpjax.layers._protocols import Params, Shape


def dropout(x: ArrayLike, keep: float = 1.0, *, key: Array | None, inverted: bool = True) -> Array:
    """Keep each element with probability `keep`, and zero the rest. `key=None` is evaluation.

    If `inverted`, training divides by `keep`. Otherwise evaluation multiplies by it.
    """
    keep = _as_probability(keep)
    (x,) = as_floats(x)
    if key is None or keep == 1:
        return x if inverted else affine(x, keep, 0)
    kept = jax.random.bernoulli(key, jnp.float32(keep), x.shape)
    return _mask(1 / keep if inverted else 1.0, *vary_alike(x, kept))


def _as_probability(keep: float) -> float:
    if not 0 < (probability := as_constant("keep", keep)) <= 1:
        raise ValueError(f"keep is the probability to keep an element, in (0, 1], got {keep!r}")
    return probability


@partial(custom_vjp, nondiff_argnums=(0,))
def _mask(scale: float, x: Array, kept: Array) -> Array:
    return jnp.where(kept, scale * x, 0)


_mask.defvjp(
    lambda scale, x, kept: (_mask(scale, x, kept), kept),
    lambda scale, kept, g: (jnp.where(kept, scale * g, 0), None),
)


def noisy_relu(x: ArrayLike, *, key: Array | None) -> Array:
    """max(r + r ξ, 0), for r = max(x, 0) and standard normal ξ. `key=None` gives r, to evaluate."""
    (x,) = as_floats(x)
    if key is None:
        return relu(x)
    gain = jnp.maximum(1 + jax.random.normal(key, x.shape, jnp.float32), 0)
    return _amplified_relu(*as_floats(x, gain))


@custom_vjp
def _amplified_relu(x: Array, gain: Array) -> Array:
    return jnp.maximum(x, 0) * gain


_amplified_relu.defvjp(
    lambda x, gain: (_amplified_relu.again(x, gain), jnp.where(x > 0, gain, 0)),
    lambda slope, g: (g * slope, None),
)


class _Noise:
    """The parts of a `StatefulLayer` that has neither weights nor statistics."""

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        return {}

    def init_state(self, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@dataclass(frozen=True, kw_only=True)
class Dropout(_Noise):
    """`dropout` as a layer. Without `enable`, it trains as it evaluates.

    `keep` is the probability to keep an element: one minus the rate of Flax and PyTorch.
    """

    keep: float = 1.0
    inverted: bool = True
    enable: bool = True

    def __post_init__(self) -> None:
        _as_probability(self.keep)
        check_flags(inverted=self.inverted, enable=self.enable)

    def run(
        self, params: Any, state: Any, x: Array, *, train: bool = False, key: Array | None = None
    ) -> tuple[Array, Any]:
        key = draw_key(self, train, key, draws=self.enable and self.keep < 1)
        return dropout(x, self.keep, key=key, inverted=self.inverted), state


@dataclass(frozen=True)
class NoisyRelu(_Noise):
    """`noisy_relu` as a layer."""

    def run(
        self, params: Any, state: Any, x: Array, *, train: bool = False, key: Array | None = None
    ) -> tuple[Array, Any]:
        return noisy_relu(x, key=draw_key(self, train, key)), state
