"""Validation by an exact forward pass."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from lpjax.data import Examples
from lpjax.models import Model
from lpjax.solvers import Solver
from lpjax.training._network import first_statistics, forward, has_statistics
from lpjax.training._placement import Placement, unpadded
from lpjax.training._task import measure


class Score(NamedTuple):
    """The mean loss, without penalties, and the accuracy from 0 to 1; None for "values"."""

    loss: float
    accuracy: float | None


def evaluate(
    model: Model, params: Any, examples: Examples, batch_size: int = 500, *, state: Any = None
) -> Score:
    """Score `params` on every example by the serial sweep, `batch_size` examples at a time.

    A model with statistics needs them as `state`. Sharded weights stay where they are.
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}.")
    if state is None and has_statistics(model, examples.inputs.shape[1:]):
        raise ValueError(
            "This model has statistics, so evaluate needs state=: the .state of what train "
            "returns, or load_state(folder)."
        )
    placement = Placement.holding(params)
    fixed = model, examples.task, placement.exact_solver()
    sums: list[Any] = []
    for start in range(0, len(examples), batch_size):
        batch = placement.put_batch(examples.take(slice(start, start + batch_size)))
        if sums:  # Reading may run one batch ahead, but not fill the devices with batches.
            jax.block_until_ready(sums[-1])
        with placement.context():
            sums.append(_sums(*fixed, params, state, *batch))
    loss, correct = (np.array(sums, dtype=float).sum(axis=0) / examples.labels.size).tolist()
    return Score(loss, None if examples.task == "values" else correct)


@partial(jax.jit, static_argnames=("model", "task", "solver"))
def _sums(
    model: Model,
    task: str,
    solver: Solver,
    params: Any,
    state: Any,
    inputs: jax.Array,
    labels: jax.Array,
) -> tuple[jax.Array, Any]:
    params, state = unpadded((params, state))
    if state is None:
        state = first_statistics(model, params, inputs.shape[1:])
    outputs, _ = forward(model, params, state, inputs, None, solver=solver)
    losses, correct = measure(task, outputs, labels)
    return losses.sum(), 0 if correct is None else correct.sum()
