"""Batch normalisation as a function, with its fused operations."""

from collections.abc import Hashable, Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_choice, check_positive
from lpjax.layers._arguments import as_constant, as_floats, widen
from lpjax.layers._neurons import relu
from lpjax.layers._normalisation._standardise import by_batch, by_constants
from lpjax.layers._protocols import Shape

PostOps = Sequence[tuple[str, float]]


def batch_norm(
    x: ArrayLike,
    scale_shift: ArrayLike | None = None,
    *,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: float = 1e-5,
    fuse_relu: bool = False,
    post_ops: PostOps = (),
    z: ArrayLike | None = None,
    axis_name: Hashable = None,
) -> Array:
    """Return scale (x - mean) / sqrt(variance + epsilon) + shift, with a value of each per channel.

    Sums are taken about an estimate of the mean, so float32 stays accurate when the mean is a
    million times the deviation. Half-precision inputs are normalised in float32.

    Args:
        x: A batch (batch, ..., channels) with up to three spatial axes.
        scale_shift: The scales and then the shifts, (2, channels). None stands for 1 and 0.
        mean: With `variance`, constants (channels,) to use in place of the batch's own mean and
            biased variance over every axis but the last.
        variance: See `mean`.
        epsilon: What keeps a constant channel from dividing by zero.
        fuse_relu: Whether a relu follows the shift.
        post_ops: What follows that, in order: ("sum", s) adds s z, and ("relu", s) gives
            s max(y, 0).
        z: The array that every "sum" reads, of the shape of `x`.
        axis_name: The mapped axis, or axes, over which one batch is split.
    """
    return normalise(x, scale_shift, mean, variance, epsilon, fuse_relu, post_ops, z, axis_name)[0]


def normalise(
    x: ArrayLike,
    scale_shift: ArrayLike | None,
    mean: ArrayLike | None,
    variance: ArrayLike | None,
    epsilon: float,
    fuse_relu: bool,
    post_ops: PostOps,
    z: ArrayLike | None,
    axis_name: Hashable,
) -> tuple[Array, Array, Array]:
    """Return `batch_norm`, and the mean and variance that it used, in at least float32."""
    (x,) = as_floats(x)
    check_example(x.shape[1:])
    check_positive("epsilon", epsilon)
    post_ops = as_post_ops(post_ops)
    if has_sum(post_ops) != (z is not None):
        raise ValueError('give z exactly when post_ops has a ("sum", s), which adds s z')
    if (mean is None) != (variance is None):
        raise ValueError("give both mean and variance, or neither to use the batch's own")

    wide, channels = widen(x), x.shape[-1]
    if scale_shift is None:
        scale_shift = unit_scale_shift(channels, wide.dtype)
    wide, scale_shift = as_floats(wide, _with_shape("scale_shift", scale_shift, (2, channels)))
    if mean is None or variance is None:
        if x.size == 0:
            raise ValueError(f"an empty batch has no mean or variance, got shape {x.shape}")
        y, mean, variance = by_batch(float(epsilon), axis_name, wide, scale_shift)
    else:
        given = (
            _with_shape("mean", mean, (channels,)),
            _with_shape("variance", variance, (channels,)),
        )
        wide, scale_shift, mean, variance = as_floats(wide, scale_shift, *lax.stop_gradient(given))
        y = by_constants(wide, scale_shift, mean, lax.rsqrt(variance + float(epsilon)))

    if fuse_relu:
        y = relu(y)
    for kind, scale in post_ops:
        if kind == "relu":
            y = scale * relu(y)
        else:
            y = y + scale * _with_shape("z", z, x.shape).astype(y.dtype)
    return y.astype(x.dtype), lax.stop_gradient(mean), lax.stop_gradient(variance)


def unit_scale_shift(channels: int, dtype: DTypeLike) -> Array:
    """Return scales of 1 and shifts of 0."""
    return jnp.stack([jnp.ones(channels, dtype), jnp.zeros(channels, dtype)])


def check_example(shape: Shape) -> None:
    """Raise unless `shape` is that of one example that can be normalised."""
    if not 1 <= len(shape) <= 4:
        raise ValueError(
            "batch normalisation needs examples with up to three spatial axes and then the "
            f"channels, got examples of shape {shape}"
        )


def as_post_ops(post_ops: PostOps) -> tuple[tuple[str, float], ...]:
    """Return the checked operations in a form that can be hashed."""
    for op in post_ops:
        if isinstance(op, str) or not isinstance(op, Sequence) or len(op) != 2:
            raise ValueError(f"post_ops must hold pairs such as ('relu', 1.0), got {post_ops!r}")
        check_choice("post-op", op[0], ("sum", "relu"))
    return tuple((kind, as_constant("a post-op's scale", scale)) for kind, scale in post_ops)


def has_sum(post_ops: PostOps) -> bool:
    """Return whether the operations read a second input."""
    return any(kind == "sum" for kind, _ in post_ops)


def _with_shape(name: str, value: ArrayLike | None, shape: Shape) -> Array:
    array = jnp.asarray(value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to suit the input, got {array.shape}")
    return array
