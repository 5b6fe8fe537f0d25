"""Validation by an exact forward pass."""

import itertools
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from lpjax.solvers import Solver
from lpjax.solvers.internal import hosting
from lpjax.training._feed import Table, once_through, sent
from lpjax.training._history import Score
from lpjax.training._modules import as_model
from lpjax.training._modules._base import weightless
from lpjax.training._network import example_of, first_statistics, has_statistics
from lpjax.training._placement import Placement, unpadded
from lpjax.training._scoring import score
from lpjax.training._stacks import stacks_of
from lpjax.training._task import Labels, Mean, Measure, Task

BATCH_SIZE = 500


def evaluate(
    model: Any,
    params: Any,
    examples: Any,
    batch_size: int = BATCH_SIZE,
    *,
    state: Any = None,
    loss: Measure | None = None,
    metrics: Mapping[str, Measure] | None = None,
) -> Score:
    """Score `params` on every example by the serial sweep. Sharded weights stay where they are.

    Args:
        model, loss, metrics: As for `train`.
        examples: `data.Examples`, a tuple of arrays as for `train`, or an iterable of batches.
        batch_size: The examples to take at a time, unless they come in batches.
        state: The statistics, if the model has any.
    """
    model, task = as_model(model), Task.of(loss, metrics)
    first, batches = _peeked(once_through(examples, batch_size))
    example = example_of(model, first.inputs, first.labels)
    if state is None and has_statistics(model, example):
        raise ValueError(
            "This model has statistics, so evaluate needs state=: the .state of what train "
            "returns, or load_state(folder)."
        )
    state = first_statistics(model, params, example) if state is None else state
    placement = Placement.holding(params, lambda: stacks_of(model, params, state, example))
    return validate(model, task, (params, state), batches, placement)


def validate(
    model: Any, task: Task, weights: tuple[Any, Any], batches: Any, placement: Placement
) -> Score:
    found: list[dict[str, Mean]] = []
    for rows in _peeked(batches)[1]:
        batch = sent(rows, placement)
        jax.block_until_ready(found[-1:])  # Reading may run one batch ahead, but no further.
        with placement.context():
            found.append(_means(weightless(model), task, placement.exact_solver(), weights, batch))
    means = {}
    for name in found[0]:
        total, count = np.array([each[name] for each in found], dtype=float).sum(axis=0).tolist()
        means[name] = total / count if count else np.nan
    return Score(means.pop("loss"), means.pop("accuracy", None))._with(means)


def _peeked(batches: Any) -> tuple[Table, Any]:
    if (first := next(batches, None)) is None:
        raise ValueError("There is no batch to evaluate. An iterator can be used only once.")
    return first, itertools.chain([first], batches)


@partial(jax.jit, static_argnames=("model", "task", "solver"))
def _means(
    model: Any, task: Task, solver: Solver, weights: Any, batch: tuple[Any, Labels]
) -> dict[str, Mean]:
    with hosting(solver):
        return score(model, task, unpadded(weights), batch, None, solver=solver)[0]
