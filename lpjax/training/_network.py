"""One way to call a `Model`, or a plainer one that has only `init`, `apply` and `penalty`."""

from typing import Any

import jax
from jax import Array

from lpjax.training._task import in_precision_of, precision


def first_statistics(model: Any, params: Any, input_shape: tuple[int, ...]) -> Any:
    return model.init_state(input_shape, precision(params)) if _is_stateful(model) else {}


def has_statistics(model: Any, input_shape: tuple[int, ...]) -> bool:
    return bool(jax.tree.leaves(jax.eval_shape(lambda: first_statistics(model, {}, input_shape))))


def forward(
    model: Any, params: Any, statistics: Any, inputs: Array, key: Array | None, **solvers: Any
) -> tuple[Array, Any]:
    """The outputs and the next statistics. With a `key` the model trains."""
    inputs = in_precision_of(params, inputs)
    if not _is_stateful(model):
        return model.apply(params, inputs, **solvers), statistics
    return model.run(params, statistics, inputs, train=key is not None, key=key, **solvers)


def _is_stateful(model: Any) -> bool:
    return hasattr(model, "run") and hasattr(model, "init_state")
