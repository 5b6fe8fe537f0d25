"""One way to call a `Model`, or a plainer one that has only `init`, `apply` and `penalty`.

An `example` stands for one row of the inputs: a pytree of `jax.ShapeDtypeStruct`s, or a shape.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.solvers import solve
from lpjax.training._modules._base import Module
from lpjax.training._precision import cast, precision


def example_of(model: Any, inputs: Any, labels: Any = None) -> Any:
    batch = graph_inputs(model, inputs, labels) or inputs
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], jnp.result_type(x)), batch)


def graph_inputs(model: Any, inputs: Any, labels: Any) -> tuple[Any, ...] | None:
    """The inputs and then the labels, if `model` is a graph whose costs read those too."""
    if not getattr(model, "costs", None) or len(model.inputs) <= len(_listed(inputs)):
        return None
    return *_listed(inputs), *_listed(labels)


def first_params(model: Any, key: Array, example: Any) -> Any:
    return model.init(key, example if isinstance(model, Module) else _shapes(example))


def first_statistics(model: Any, params: Any, example: Any, key: Any = None) -> Any:
    if isinstance(model, Module):
        return model.init_state(example, precision(params), key)
    return model.init_state(_shapes(example), precision(params)) if _is_stateful(model) else {}


def empty_state(model: Any, example: Any, complaint: str) -> Any:
    """The state of a model that was given none. Raise `complaint` if it has statistics."""
    state = jax.eval_shape(lambda: first_statistics(model, {}, example))
    if jax.tree.leaves(state):
        raise ValueError(complaint)
    return state


def forward(
    model: Any, params: Any, statistics: Any, inputs: Any, key: Array | None, **solvers: Any
) -> tuple[Any, Any]:
    """The outputs and the next statistics. With a `key` the model trains."""
    if key is not None:
        solvers.setdefault("solve", solve)

    def run(x: Any) -> tuple[Any, Any]:
        x = cast(x, precision(params))  # Layers compute in the dtype of their input.
        if not _is_stateful(model):
            return model.apply(params, x, **solvers), statistics
        if graph_inputs(model, x, None):
            x = *_listed(x), *[None] * (len(model.inputs) - len(_listed(x)))
        return model.run(params, statistics, x, train=key is not None, key=key, **solvers)

    try:
        return run(inputs)
    except (TypeError, ValueError) as error:
        if not _needs_floats(run, inputs):
            raise
        raise ValueError(
            "The inputs are tokens, but this model does not take tokens. Use one that begins "
            "with an embedding, such as models.Transformer."
        ) from error


def _needs_floats(run: Callable[[Array], Any], inputs: Any) -> bool:
    """Whether `run`, which failed on `inputs`, did so only because they are integers."""
    if not (hasattr(inputs, "dtype") and jnp.issubdtype(inputs.dtype, jnp.integer)):
        return False
    try:
        jax.eval_shape(run, jax.ShapeDtypeStruct(inputs.shape, jnp.float32))
    except (TypeError, ValueError):
        return False
    return True


def _shapes(example: Any) -> Any:
    return jax.tree.map(lambda x: getattr(x, "shape", x), example)


def _listed(x: Any) -> tuple[Any, ...]:
    return x if isinstance(x, tuple) else (x,)


def _is_stateful(model: Any) -> bool:
    return hasattr(model, "run") and hasattr(model, "init_state")
