"""One way to call any optax optimiser, whatever else than the gradient it asks for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from lpjax.training._precision import precision


class _Lookahead(NamedTuple):
    """`optax.lookahead` keeps a second set of weights, which here is part of its state."""

    slow: Any
    inner: optax.OptState


def checked_optimizer(optimizer: Any) -> optax.GradientTransformation:
    if isinstance(optimizer, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be one such as optax.adam(1e-3), not {optimizer!r}.")
    return optimizer


def first_opt_state(optimizer: optax.GradientTransformation, params: Any) -> optax.OptState:
    state = optimizer.init(params)
    return _Lookahead(params, state) if isinstance(state, optax.LookaheadState) else state


def optimized(
    model: Any,
    optimizer: optax.GradientTransformation,
    params: Any,
    state: optax.OptState,
    here: tuple[Array, Any],
    objective: Callable[[Any], Array],
) -> tuple[Any, optax.OptState]:
    """The next weights and optimiser state. `here` is the objective and its gradient."""
    value, grad = here
    if isinstance(state, _Lookahead):
        both = optax.LookaheadParams(params, state.slow)
        (updates, slow), inner = optimizer.update(grad, state.inner, both)
        state = _Lookahead(optax.apply_updates(state.slow, slow), inner)
    else:
        extra = {"value": value.astype(precision(params)), "grad": grad, "value_fn": objective}
        # Line searches and SAM refuse a keyword that they do not know.
        if _holds(state, "SAMState"):
            extra = {"grad_fn": lambda params, _: jax.grad(objective)(params)}
        if _holds(state, "HutchinsonState"):
            extra["obj_fn"] = objective
        optimizer = optax.with_extra_args_support(optimizer)
        updates, state = optimizer.update(grad, state, params, **extra)
    moved = optax.apply_updates(params, updates)
    if hasattr(model, "trainable"):  # Decay would move a frozen weight even without a gradient.
        moved = jax.tree.map(
            lambda free, a, b: b if free else a, model.trainable(params), params, moved
        )
    return moved, state


def _holds(state: optax.OptState, kind: str) -> bool:
    def is_kind(node: Any) -> bool:
        return type(node).__name__ == kind

    return any(map(is_kind, jax.tree.leaves(state, is_leaf=is_kind)))
