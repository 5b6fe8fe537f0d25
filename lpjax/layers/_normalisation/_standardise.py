"""The two affine maps of batch normalisation, and their VJPs. All arrays have one wide dtype."""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import CustomVJPPrimal

from lpjax._custom_vjp import custom_vjp


class _Batch(NamedTuple):
    """A batch's distances from a pivot near its mean, and their own small mean."""

    distances: Array
    offset: Array

    def centred(self) -> Array:
        return self.distances - _per_channel(self.offset, self.distances)


def _per_channel(values: Array, x: Array) -> Array:
    return lax.expand_dims(values, range(x.ndim - 1))


def _total(x: Array) -> Array:
    return jnp.sum(x, tuple(range(x.ndim - 1)))


def _across_devices(axis_name: Hashable, values: Array) -> Array:
    return values if axis_name is None else lax.pmean(values, axis_name)


def _mean_from_total(axis_name: Hashable, total: Array, x: Array) -> Array:
    return _across_devices(axis_name, total / (x.size // x.shape[-1]))


def _affine(centred: Array, gain: Array, shift: Array) -> Array:
    return centred * _per_channel(gain, centred) + _per_channel(shift, centred)


@partial(custom_vjp, nondiff_argnums=(0, 1))
def by_batch(
    epsilon: float, axis_name: Hashable, x: Array, scale_shift: Array
) -> tuple[Array, Array, Array]:
    """Normalise `x` by its own mean and variance, and return these too, without a gradient."""
    return _by_batch_forward(epsilon, axis_name, x, scale_shift)[0]


def _by_batch_forward(
    epsilon: float, axis_name: Hashable, x: Array, scale_shift: Array
) -> tuple[tuple[Array, Array, Array], tuple[_Batch, Array, Array]]:
    # The mean of an eighth of the batch lies within √8 deviations of the whole one's. Sums of
    # distances from it therefore cancel little, however large the mean is.
    part = x[: -(-len(x) // 8)]
    pivot = _mean_from_total(axis_name, _total(part), part)
    distances = x - _per_channel(pivot, x)
    offset, mean_square = (
        _mean_from_total(axis_name, _total(power), x)
        for power in (distances, distances * distances)
    )
    batch = _Batch(distances, offset)
    variance = jnp.maximum(mean_square - offset * offset, 0)
    inverse_deviation = lax.rsqrt(variance + epsilon)
    gain = scale_shift[0] * inverse_deviation
    y = _affine(batch.centred(), gain, scale_shift[1])
    return (y, *lax.stop_gradient((pivot + offset, variance))), (batch, inverse_deviation, gain)


def _by_batch_backward(
    epsilon: float,
    axis_name: Hashable,
    saved: tuple[_Batch, Array, Array],
    cotangents: tuple[Array, Array, Array],
) -> tuple[Array, Array]:
    batch, inverse_deviation, gain = saved
    g = cotangents[0]
    # dx needs both of the weights' gradients, so they cost nothing more.
    dshift = _total(g)
    dscale = (_total(g * batch.distances) - batch.offset * dshift) * inverse_deviation
    gradients = jnp.stack([dscale, dshift])
    along_x, along_ones = _mean_from_total(axis_name, gradients, g)
    explained = _affine(batch.centred(), along_x * inverse_deviation, along_ones)
    return (g - explained) * _per_channel(gain, g), gradients


by_batch.defvjp(_by_batch_forward, _by_batch_backward)


@custom_vjp
def by_constants(x: Array, scale_shift: Array, mean: Array, inverse_deviation: Array) -> Array:
    """Normalise `x` by given statistics, which get no gradient."""
    return _affine(x - _per_channel(mean, x), scale_shift[0] * inverse_deviation, scale_shift[1])


def _by_constants_forward(*primals: CustomVJPPrimal) -> tuple[Array, Any]:
    x, scale_shift, mean, inverse_deviation = (primal.value for primal in primals)
    # A backward pass for the data alone needs neither the input nor any sum.
    for_weights = (x, mean, inverse_deviation) if primals[1].perturbed else None
    y = by_constants(x, scale_shift, mean, inverse_deviation)
    return y, (scale_shift[0] * inverse_deviation, for_weights)


def _by_constants_backward(saved: Any, g: Array) -> tuple[Array | None, ...]:
    gain, for_weights = saved
    gradients = None
    if for_weights is not None:
        x, mean, inverse_deviation = for_weights
        dscale = _total(g * (x - _per_channel(mean, x))) * inverse_deviation
        gradients = jnp.stack([dscale, _total(g)])
    return g * _per_channel(gain, g), gradients, None, None


by_constants.defvjp(_by_constants_forward, _by_constants_backward, symbolic_zeros=True)
