"""The training loop."""

import dataclasses
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import optax
from tqdm.auto import tqdm

from lpjax.data import Dataset, batches
from lpjax.models import Model
from lpjax.solvers import Auto, Solver
from lpjax.training._evaluate import evaluate
from lpjax.training._history import Record, Trained
from lpjax.training._pacing import Pacer, at_rest
from lpjax.training._placement import Placement
from lpjax.training._run import Run
from lpjax.training._state import Start
from lpjax.training._update import Recipe, make_update

_BAR = "{desc}{n}/{total} |{bar}| {remaining} left{postfix}"


def train(
    model: Model,
    dataset: Dataset,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    batch_size: int | None = None,
    solver: Solver = Auto(),
    adjoint: Solver | None = None,
    warm_start: bool = False,
    tikhonov: float = 0.0,
    time_derivative: float = 0.0,
    validate_every: int = 100,
    seed: int = 0,
    params: Any = None,
    state: Any = None,
    run: Run | None = None,
    progress: bool = True,
) -> Trained:
    """Fit `model` to `dataset` by minimising the cross-entropy.

    Args:
        model: The network.
        dataset: Its training and validation examples.
        optimizer: Any optax optimiser that needs only the gradient and the weights.
        steps: The number of updates.
        batch_size: The examples per update. None takes them all, always in the same order.
        solver: The solver of the forward pass. With a mesh, the layers' weights and optimiser
            state are sharded over its axis, provided that the axis divides the depth.
        adjoint: The solver of the backward pass; by default `solver`.
        warm_start: Start both solves from the previous step's states. It pays with
            `batch_size=None`, where they belong to the same examples.
        tikhonov: The weight of the penalty on the size of the weights.
        time_derivative: The weight of the penalty on their change from layer to layer.
        validate_every: The steps between validations. The last step is always validated.
        seed: Decides the first weights and the order of the examples.
        params: Weights to start from, in place of random float32 ones. Their dtype is kept.
        state: Statistics to start from, in place of `model.init_state`'s.
        run: A folder for the metrics, a checkpoint at each validation, and the summary.
        progress: Show a progress bar on standard error.

    Returns:
        The pair of the trained weights and a `Record` of each step. Its `.state` holds the
        statistics.

    Raises:
        FloatingPointError: The loss stopped being finite. `run` keeps what it was given.
    """
    for name, count in {"steps": steps, "validate_every": validate_every}.items():
        if count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}.")

    start = time.perf_counter()
    adjoint = adjoint or solver
    placement = Placement.of(solver, adjoint)
    stream: Iterator[Any]
    if batch_size is None:
        stream = itertools.repeat(placement.put_batch(dataset.train.take(slice(None))))
    else:
        stream = map(placement.put_batch, batches(dataset.train, batch_size, seed))
    shape, task = dataset.train.inputs.shape[1:], dataset.train.task
    now = Start(model, optimizer, shape, seed, params, state).build(placement)
    recipe = Recipe(
        model,
        optimizer,
        task,
        solver,
        adjoint,
        warm_start,
        tikhonov,
        time_derivative,
        validate_every,
    )
    update = make_update(recipe)
    serial_update = make_update(
        dataclasses.replace(
            recipe, solver=at_rest(solver), adjoint=at_rest(adjoint), warm_start=False
        )
    )
    pacer = Pacer(solver, adjoint)

    history = []
    with tqdm(
        total=steps, disable=not progress, bar_format=_BAR, delay=0.1, mininterval=0.5
    ) as bar:
        for step, batch in enumerate(itertools.islice(stream, steps), 1):
            if pacer.resting:
                now, metrics = serial_update(now._replace(warm_start=None), *batch)
            else:
                now, metrics = update(now, *batch)
            values = {"step": step, **jax.tree.map(lambda x: x.item(), metrics)}
            validate = step % validate_every == 0 or step == steps
            if validate:
                score = evaluate(model, now.params, dataset.validation, state=now.statistics)
                values.update(validation_loss=score.loss, validation_accuracy=score.accuracy)
            record = Record(seconds=time.perf_counter() - start, **values)
            history.append(record)
            pacer.observe(record)
            if run is not None:
                run.log(record)
            # Checked before saving, so that a checkpoint never holds diverged weights.
            _check_finite(record)
            if run is not None and validate:
                run.save(now)
            bar.set_postfix_str(_status(record), refresh=False)
            bar.update()
    if run is not None:
        run.finish()
    return Trained(now.params, history, now.statistics)


def _check_finite(record: Record) -> None:
    for name, loss in {"loss": record.loss, "validation loss": record.validation_loss}.items():
        if loss is not None and not math.isfinite(loss):
            raise FloatingPointError(
                f"The {name} is {loss} at step {record.step}. Lower the learning rate or "
                "t_final, and check that the inputs are finite."
            )


def _status(record: Record) -> str:
    return (
        f"loss {record.loss:.3f}, cycles {record.forward_cycles}/{record.adjoint_cycles}, "
        f"residual {record.forward_residual:.0e}/{record.adjoint_residual:.0e}"
    )
