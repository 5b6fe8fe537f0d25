"""One way to call a `Model`, or a plainer one that has only `init`, `apply` and `penalty`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.training._task import in_precision_of, precision


def check_no_costs(model: Any) -> None:
    if costs := getattr(model, "costs", None):
        raise ValueError(
            f"This graph has costs ({', '.join(costs)}), but training minimises the task's own "
            "loss and would not count them. Remove them, or differentiate the graph's objective "
            "in a loop of your own."
        )


def first_statistics(model: Any, params: Any, input_shape: tuple[int, ...]) -> Any:
    return model.init_state(input_shape, precision(params)) if _is_stateful(model) else {}


def has_statistics(model: Any, input_shape: tuple[int, ...]) -> bool:
    return bool(jax.tree.leaves(jax.eval_shape(lambda: first_statistics(model, {}, input_shape))))


def forward(
    model: Any, params: Any, statistics: Any, inputs: Array, key: Array | None, **solvers: Any
) -> tuple[Array, Any]:
    """The outputs and the next statistics. With a `key` the model trains."""

    def run(x: Array, **solvers: Any) -> tuple[Array, Any]:
        x = in_precision_of(params, x)
        if not _is_stateful(model):
            return model.apply(params, x, **solvers), statistics
        return model.run(params, statistics, x, train=key is not None, key=key, **solvers)

    try:
        return run(inputs, **solvers)
    except (TypeError, ValueError) as error:
        solvers.pop("solve", None)  # It counts its calls.
        if not _needs_floats(functools.partial(run, **solvers), inputs):
            raise
        raise ValueError(
            "The inputs are tokens, but this model does not take tokens. Use one that begins "
            "with an embedding, such as models.Transformer."
        ) from error


def _needs_floats(run: Callable[[Array], Any], inputs: Array) -> bool:
    """Whether `run`, which failed on `inputs`, did so only because they are integers."""
    if not jnp.issubdtype(inputs.dtype, jnp.integer):
        return False
    try:
        jax.eval_shape(run, jax.ShapeDtypeStruct(inputs.shape, jnp.float32))
    except (TypeError, ValueError):
        return False
    return True


def _is_stateful(model: Any) -> bool:
    return hasattr(model, "run") and hasattr(model, "init_state")
