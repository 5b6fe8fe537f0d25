"""One pass of a model over a batch, down to its loss and metrics."""

import re
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.training._network import forward, graph_inputs
from lpjax.training._precision import cast, precision
from lpjax.training._task import Labels, Mean, Task


def score(
    model: Any,
    task: Task,
    weights: tuple[Any, Any],
    batch: tuple[Any, Labels],
    key: Array | None,
    dtype: Any = None,
    **solvers: Any,
) -> tuple[dict[str, Mean], Any]:
    """The means by name, and the next statistics. The model computes in `dtype`, if given."""
    (params, statistics), (inputs, labels) = weights, batch
    own = params if dtype is None else cast(params, dtype)

    def widened(outputs: Any) -> Any:
        return outputs if dtype is None else cast(outputs, precision(params))

    if not getattr(model, "costs", None):
        outputs, after = forward(model, own, statistics, inputs, key, **solvers)
        return task.measure(widened(outputs), labels), _in_types_of(statistics, after)

    inputs = cast(inputs, precision(own))
    with_labels = graph_inputs(model, inputs, labels.values)
    if with_labels and labels.mask is not None and task.loss is None:
        raise ValueError("A graph's costs cannot see the mask. Make it one of the inputs.")
    outputs, total, reports, after = model._scored(
        own, statistics, with_labels or inputs, key, model.outputs, train=key is not None, **solvers
    )
    means = task.measure(widened(outputs), labels, with_loss=not with_labels)
    size = jnp.asarray(len(jax.tree.leaves(inputs)[0]), precision(params))
    loss = means.get("loss", Mean(0 * size, size))
    means["loss"] = Mean(loss.total + widened(total) * loss.count, loss.count)
    for cost, report in reports.items():
        for name, value in widened(report).items():
            means[re.sub(r"^\W|[^\w./-]", "_", f"{cost}/{name}")] = Mean(value * size, size)
    return means, _in_types_of(statistics, after)


def _in_types_of(before: Any, after: Any) -> Any:
    def one(old: Any, new: Any) -> Any:
        return new.astype(old.dtype) if jnp.issubdtype(old.dtype, jnp.floating) else new

    is_alike = len({jax.tree.structure(before), jax.tree.structure(after)}) == 1
    return jax.tree.map(one, before, after) if is_alike else after
