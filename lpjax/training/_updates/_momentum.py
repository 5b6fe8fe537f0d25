"""The optimiser of cuda-convnet, and the one schedule of its that optax lacks."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from lpjax._checks import check_count, check_positive
from lpjax.layers.internal import biases
from lpjax.training._updates._per_array import REQUIRED, per_array


class MomentumState(NamedTuple):
    step: Array
    velocity: Any


def momentum_sgd(
    learning_rate: Any,
    momentum: Any = 0.9,
    weight_decay: Any = 0.0,
    *,
    bias_learning_rate: Any = None,
    bias_momentum: Any = None,
    factors: Any = 1.0,
) -> optax.GradientTransformation:
    """v ← momentum · v - learning_rate · (gradient + weight_decay · w), then w ← w + v.

    Unlike `optax.sgd`, it keeps the rate inside the velocity. Each setting is a number, an array
    that broadcasts, a schedule, or a tree of those in which one may stand for a whole branch of
    the weights. A constant rate of 0 freezes an array.

    Args:
        weight_decay: never applied to biases, the arrays called "b", "bias", "scale", "shift" or
            "scale_shift". Where a dict leaves a key out, it is 0.
        bias_learning_rate, bias_momentum: for biases, in place of the other two where given.
        factors: multiply both the rate and the decay, and are 1 where left out. The weights of a
            `TreeDense` take one over its `leaf_counts`.
    """

    def settings(params: Any) -> list[tuple[Any, ...]]:
        """The rate, momentum, decay and factor of each leaf."""
        is_bias = biases(params)

        def spread(name: str, setting: Any, default: Any = REQUIRED) -> list[Any]:
            values = per_array(name, setting, params, default)
            for value, (path, w) in zip(values, jax.tree.leaves_with_path(params), strict=True):
                if value is not None or default is not None:
                    _check(f"{name} for params{jax.tree_util.keystr(path)}", value, jnp.shape(w))
            return values

        def by_kind(name: str, setting: Any, for_biases: Any) -> list[Any]:
            both = zip(spread(name, setting), spread(f"bias_{name}", for_biases, None), strict=True)
            return [
                own if bias and own is not None else common
                for bias, (common, own) in zip(is_bias, both, strict=True)
            ]

        decays = zip(is_bias, spread("weight_decay", weight_decay, 0.0), strict=True)
        columns = (
            by_kind("learning_rate", learning_rate, bias_learning_rate),
            by_kind("momentum", momentum, bias_momentum),
            [0.0 if bias else decay for bias, decay in decays],
            spread("factors", factors, 1.0),
        )
        return list(zip(*columns, strict=True))

    def init(params: Any) -> MomentumState:
        settings(params)  # A mistake shows now, and not at the first step.
        return MomentumState(jnp.zeros((), jnp.int32), optax.tree.zeros_like(params))

    def update(grads: Any, state: MomentumState, params: Any = None) -> tuple[Any, MomentumState]:
        if params is None:
            raise ValueError("momentum_sgd needs the weights: call update(grads, state, params)")

        def accelerate(w: Array, gradient: Array, v: Array, setting: tuple[Any, ...]) -> Array:
            rate, kept, decay, factor = (x(state.step) if callable(x) else x for x in setting)
            v = (kept * v - factor * rate * (gradient + factor * decay * w)).astype(v.dtype)
            # Selected, because 0 times a gradient that is not finite would not be 0.
            return v if callable(setting[0]) else jnp.where(factor * rate == 0, 0, v)

        each = jax.tree.unflatten(jax.tree.structure(params), settings(params))
        velocity = jax.tree.map(accelerate, params, grads, state.velocity, each)
        return velocity, MomentumState(optax.safe_increment(state.step), velocity)

    return optax.GradientTransformation(init, update)


def _check(name: str, value: Any, shape: tuple[int, ...]) -> None:
    if callable(value) or isinstance(value, jax.core.Tracer):
        return
    array = np.asarray(value)
    if array.dtype.kind in "OSU" or not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError(f"{name} must be finite and at least 0, or a schedule, got {value!r}")
    sizes = zip(array.shape[::-1], shape[::-1], strict=False)
    if array.ndim > len(shape) or any(size not in (1, full) for size, full in sizes):
        raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to {shape}")


def stepped_schedule(rate: float, steps: int, reduction: float, intervals: int) -> optax.Schedule:
    """Fall from `rate` to `rate / reduction` by equal ratios, in equal `intervals` of `steps`."""
    check_positive("rate", rate)
    check_positive("reduction", reduction)
    check_count("intervals", intervals, minimum=2)
    check_count("steps", steps, minimum=intervals)
    starts = np.array([math.ceil(i * steps / intervals) for i in range(1, intervals)])
    rates = np.geomspace(rate, rate / reduction, intervals)

    def schedule(count: ArrayLike) -> Array:
        return jnp.asarray(rates)[jnp.searchsorted(starts, count, "right", method="compare_all")]

    return schedule
