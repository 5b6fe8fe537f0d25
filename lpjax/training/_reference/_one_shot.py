"""One-shot training: the states, the adjoints and the weights converge together."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lpjax.solvers import Gradient, value_and_grad
from lpjax.training._reference._compile import jit_per_shape
from lpjax.training._warm import evaluate_from, zero_result

_STARTS = ("warm", "warm_from_zero", "cold")


class Iterate(NamedTuple):
    """The weights after `step` updates, with the `Gradient` there and its 2-norm."""

    step: int
    params: Any
    opt_state: Any
    gradient: Gradient
    gradient_norm: float


def one_shot(
    loss: Callable[..., Any],
    params: Any,
    optimizer: optax.GradientTransformation,
    batches: Iterable[tuple[Any, ...]],
    *,
    has_aux: bool = False,
    gtol: float = 0.0,
    start: str = "warm",
) -> Iterator[Iterate]:
    """Minimise `loss`, starting each solve from the last one. Yields one `Iterate` per batch.

    Give the loss solvers that run a few cycles, such as
    `MGRIT(max_iterations=2, rtol=0, on_failure="ignore")`. The updates come between the iterates,
    so none follows the last. A value or gradient that is not finite is yielded, and then raises
    `FloatingPointError`.

    Args:
        loss: `loss(params, *batch, solve)`, as for `lpjax.value_and_grad`.
        params: the first weights.
        optimizer: any optax optimiser. Each trial of its line search, if it has one, solves on
            the same batch, and leaves its states for the next solve unless its value overflows.
        batches: tuples of arrays of fixed shapes. For full-batch training, pass
            `itertools.repeat(batch, count)`.
        has_aux: whether the loss returns a second result.
        gtol: stop once the gradient's norm is below this.
        start: with "warm", the first solves start from their solver's own first guess. With
            "warm_from_zero" they start from zeros, which saves one compilation. With "cold",
            every solve starts from its solver's first guess.
    """
    if start not in _STARTS:
        raise ValueError(f"start must be one of {', '.join(_STARTS)}, not {start!r}.")
    differentiate = value_and_grad(loss, has_aux)
    optimizer = optax.with_extra_args_support(optimizer)

    @jit_per_shape
    def evaluate(params: Any, batch: Any, guess: Gradient | None) -> tuple[Gradient, Array]:
        gradient = differentiate(params, *batch, guess=guess)
        return gradient, optax.tree.norm(gradient.grad)

    @jit_per_shape
    def update(params: Any, state: Any, batch: Any, gradient: Gradient) -> tuple[Any, Any, Any]:
        # Optax passes only weights to `value_fn`, so the states travel in mutable references.
        store = jax.tree.map(jax.new_ref, gradient.forward)

        def stored() -> Any:
            return jax.tree.map(lambda ref: ref[...], store)

        def value_fn(trial: Any) -> Array:
            result, found = evaluate_from(
                None if start == "cold" else stored(), loss, trial, *batch
            )
            value = result[0] if has_aux else result
            found = optax.tree.where(jnp.isfinite(value), found, stored())
            jax.tree.map(lambda ref, x: ref.set(jax.lax.stop_gradient(x)), store, found)
            return value

        grad, value = gradient.grad, gradient.value
        change, state = optimizer.update(
            grad, state, params, value=value, grad=grad, value_fn=value_fn
        )
        guess = None if start == "cold" else dataclasses.replace(gradient, forward=stored())
        return optax.apply_updates(params, change), state, guess

    def iterates(params: Any) -> Iterator[Iterate]:
        state, guess, last = jax.jit(optimizer.init)(params), None, None
        for step, batch in enumerate(batches):
            if not isinstance(batch, tuple):
                raise TypeError(f"Each batch must be a tuple, not {type(batch).__name__}.")
            if last is not None:
                params, state, guess = update(params, state, *last)
            elif start == "warm_from_zero":
                guess = zero_result(differentiate, params, *batch)
            gradient, norm = evaluate(params, batch, guess)
            yield Iterate(step, params, state, gradient, float(norm))
            if not (math.isfinite(gradient.value) and math.isfinite(norm)):
                raise FloatingPointError(
                    f"The objective or its gradient is not finite at iteration {step}. "
                    "Try smaller steps, smaller first weights or more cycles."
                )
            if float(norm) < gtol:
                return
            last = batch, gradient

    return iterates(params)
