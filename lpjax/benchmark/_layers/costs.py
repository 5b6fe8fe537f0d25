"""Costs and penalties."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax import layers
from lpjax.benchmark._layers._case import LayerCase

_LARGE = (512, 1000)
_WITH_TARGETS = (((3, 2, 4),) * 2,)


def _labels(z: Array) -> np.ndarray:
    return np.random.default_rng(0).integers(z.shape[-1], size=len(z))


def _of_label(z: Array) -> Array:
    return z[np.arange(len(z)), _labels(z)]


def _total(terms: Array) -> Array:
    return terms.reshape(len(terms), -1).sum(1)


def _subset_softmax_loss(z: Array, set_size: int) -> Array:
    def add_class(log_e: Array, logit: Array) -> tuple[Array, None]:
        return jnp.concatenate([log_e[:1], jnp.logaddexp(log_e[1:], logit + log_e[:-1])]), None

    def log_polynomial(degree: int, z: Array) -> Array:
        start = jnp.full((degree + 1, len(z)), -1e30, z.dtype).at[0].set(0)
        return lax.scan(add_class, start, z.T)[0][degree]

    others = z.at[np.arange(len(z)), _labels(z)].set(-1e30)
    return log_polynomial(set_size, z) - _of_label(z) - log_polynomial(set_size - 1, others)


CASES = {
    "cross_entropy": LayerCase(
        layers.cross_entropy,
        lambda z, t: -jnp.sum(lax.stop_gradient(t) * jax.nn.log_softmax(z), -1),
        (((2, 3, 4),) * 2,),
        (_LARGE,) * 2,
    ),
    "sparse_cross_entropy": LayerCase(
        lambda z: layers.sparse_cross_entropy(z, _labels(z)),
        lambda z: -_of_label(jax.nn.log_softmax(z)),
        (((3, 4),),),
        (_LARGE,),
    ),
    "binary_cross_entropy": LayerCase(
        layers.binary_cross_entropy,
        lambda z, t: _total(jax.nn.softplus(z) - lax.stop_gradient(t) * z),
        (*_WITH_TARGETS, ((5,),) * 2),
        (_LARGE,) * 2,
    ),
    "cauchy_loss": LayerCase(
        layers.cauchy_loss,
        lambda y, t: _total(jnp.log1p((y - lax.stop_gradient(t)) ** 2)),
        _WITH_TARGETS,
        (_LARGE,) * 2,
    ),
    "sum_of_squares": LayerCase(
        layers.sum_of_squares, lambda x: _total(x**2), (((3, 2, 4),),), (_LARGE,)
    ),
    "mean_squared_error": LayerCase(
        layers.mean_squared_error,
        lambda y, t: _total((y - lax.stop_gradient(t)) ** 2) / y[0].size,
        _WITH_TARGETS,
        (_LARGE,) * 2,
    ),
    "gated_sum_of_squares": LayerCase(
        layers.gated_sum_of_squares,
        lambda q, x: q.ravel() * _total(x**2),
        (((3,), (3, 2, 4)), ((3, 1), (3, 4))),
        ((512,), _LARGE),
    ),
    "subset_softmax_loss": LayerCase(
        lambda z: layers.subset_softmax_loss(z, _labels(z), 3),
        partial(_subset_softmax_loss, set_size=3),
        (((4, 7),), ((3, 4),)),
        ((256, 200),),
    ),
    "tikhonov": LayerCase(
        lambda a, b: layers.tikhonov({"a": a, "b": [b]}),
        lambda a, b: (jnp.sum(a**2) + b**2) / 2,
        (((3, 2), ()),),
        (_LARGE, ()),
    ),
    "time_derivative": LayerCase(
        lambda a, b, t: layers.time_derivative((a, b), 1 + t * t),
        lambda a, b, t: (
            sum(jnp.sum(jnp.diff(w, axis=0) ** 2) for w in (a, b)) / (2 * (1 + t * t) ** 2)
        ),
        (((4, 2, 3), (4,), ()), ((1, 3), (1,), ())),
        ((512, 32, 32), (512, 32), ()),
    ),
    "l1_penalty": LayerCase(
        partial(layers.l1_penalty, strength=0.25),
        lambda w: 0.25 * jnp.sum(w * lax.stop_gradient(jnp.sign(w))),
        (((3, 4),),),
        (_LARGE,),
    ),
    "l2_penalty": LayerCase(
        partial(layers.l2_penalty, strength=0.25),
        lambda w: 0.25 * jnp.sum(w**2),
        (((3, 4),),),
        (_LARGE,),
    ),
}
