"""Optax optimisers made of a direction and a rule for the step size."""

import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from lpjax._checks import check_count
from lpjax.training._updates._quasi_newton import scale_by_bfgs, scale_by_lbfgs

StepSize: TypeAlias = float | optax.Schedule | optax.GradientTransformation


def one_over_k(count: ArrayLike) -> Array:
    """The schedule 1, 1/2, 1/3, ..."""
    return 1 / (jnp.asarray(count, float) + 1)


def backtracking(
    first: float = 1.0, factor: float = 0.5, trials: int = 20
) -> optax.GradientTransformationExtraArgs:
    """Optax's Armijo line search, started from the step size `first` every time.

    Each trial multiplies the size by `factor`. If all fail, the last is kept, unless its value
    is not finite. `update` needs the keywords `value`, `grad` and `value_fn`.
    """
    check_count("trials", trials)
    if not (0 < first < math.inf and 0 < factor < 1):
        raise ValueError(f"backtracking needs first > 0 and 0 < factor < 1, got {first}, {factor}")
    search = optax.scale_by_backtracking_linesearch(
        trials - 1, decrease_factor=factor, increase_factor=first, max_learning_rate=first
    )

    def init(params: Any) -> Any:
        # Optax starts with a weakly typed counter, which would compile the second step anew.
        return jax.tree.map(lambda x: x.astype(x.dtype), search.init(params))

    def update(updates: Any, state: Any, params: Any, **extra: Any) -> tuple[Any, Any]:
        # A fresh state holds the size 1, which the increase turns into `first`.
        return search.update(updates, init(params), params, **extra)

    return optax.GradientTransformationExtraArgs(init, update)


_ARMIJO = backtracking()


def steepest_descent(step_size: StepSize = _ARMIJO) -> optax.GradientTransformationExtraArgs:
    """Step against the gradient. `step_size` is a number, a schedule or a line search."""
    return _descend(optax.identity(), step_size)


def bfgs(step_size: StepSize = _ARMIJO) -> optax.GradientTransformationExtraArgs:
    """BFGS with a dense matrix, which starts anew where the curvature is below 1e-12.

    The matrix has (number of weights)² entries.
    """
    return _descend(scale_by_bfgs(), step_size)


def lbfgs(
    step_size: StepSize = _ARMIJO, memory: int = 20, *, keep_negative_curvature: bool = False
) -> optax.GradientTransformationExtraArgs:
    """L-BFGS over the last `memory` steps along which the curvature was positive.

    With `keep_negative_curvature` it learns from every step, as LayerParallelLearning does, and
    may then go uphill.
    """
    check_count("memory", memory)
    return _descend(scale_by_lbfgs(memory, keep_negative_curvature), step_size)


def _descend(
    direction: optax.GradientTransformation, step_size: StepSize
) -> optax.GradientTransformationExtraArgs:
    if step_size is backtracking:
        raise TypeError("step_size needs a line search, not its maker: write backtracking().")
    if isinstance(step_size, optax.GradientTransformation):
        return optax.chain(direction, optax.scale(-1), step_size)
    return optax.chain(direction, optax.scale_by_learning_rate(step_size))
