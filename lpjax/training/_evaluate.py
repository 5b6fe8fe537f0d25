"""Validation by an exact forward pass."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from lpjax.solvers import Solver
from lpjax.solvers.internal import hosting
from lpjax.training._feed import BATCH_SIZE, Table, once_through, sent
from lpjax.training._history import Score
from lpjax.training._modules import as_model
from lpjax.training._modules._base import weightless
from lpjax.training._network import empty_state, example_of
from lpjax.training._placement import Placement, unpadded
from lpjax.training._scoring import score
from lpjax.training._stacks import stacks_of
from lpjax.training._task import Labels, Mean, Measure, Task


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
    if state is None:
        state = empty_state(
            model,
            example,
            "This model has statistics, so evaluate needs state=: the .state of what train "
            "returns, or load_state(folder).",
        )
    placement = Placement.holding(params, lambda: stacks_of(model, params, state, example))
    return Validator(model, task, placement)((params, state), batches)


class Validator:
    """Scores weights on batches, and compiles once for each shape."""

    def __init__(self, model: Any, task: Task, placement: Placement) -> None:
        self._placement, fixed = placement, (weightless(model), task, placement.exact_solver())
        # The caller's functions may read values that change before they are next given to us.
        if task.loss or task.metrics:
            self._means: Any = jax.jit(partial(_batch_means, *fixed))
        else:
            self._means = partial(_means, *fixed)

    def __call__(self, weights: tuple[Any, Any], batches: Iterator[Table]) -> Score:
        found: list[dict[str, Mean]] = []
        for rows in _peeked(batches)[1]:
            batch = sent(rows, self._placement)
            jax.block_until_ready(found[-1:])  # Reading may run one batch ahead, but no further.
            with self._placement.context():
                found.append(self._means(weights, batch))
        means = {}
        for name in found[0]:
            total, count = np.array([x[name] for x in found], dtype=float).sum(axis=0).tolist()
            means[name] = total / count if count else np.nan
        return Score(means.pop("loss"), means.pop("accuracy", None))._with(means)

    def names(self, weights: tuple[Any, Any], batches: Iterator[Table]) -> list[str]:
        """The scores that it will give. Tracing finds mistakes before training has cost time."""
        return list(
            jax.eval_shape(self._means, weights, sent(_peeked(batches)[0], self._placement))
        )


def _peeked(batches: Any) -> tuple[Table, Any]:
    if (first := next(batches, None)) is None:
        raise ValueError("There is no batch to evaluate. An iterator can be used only once.")
    return first, itertools.chain([first], batches)


def _batch_means(
    model: Any, task: Task, solver: Solver, weights: Any, batch: tuple[Any, Labels]
) -> dict[str, Mean]:
    with hosting(solver):
        return score(model, task, unpadded(weights), batch, None, solver=solver)[0]


_means = jax.jit(_batch_means, static_argnames=("model", "task", "solver"))
