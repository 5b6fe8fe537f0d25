"""The training loop."""

import functools
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import optax
from tqdm.auto import tqdm

from lpjax.data import Dataset, Examples, batches
from lpjax.models import ResNet
from lpjax.solvers import Auto, Solver
from lpjax.training._evaluate import evaluate
from lpjax.training._history import Record
from lpjax.training._pacing import Pacer, at_rest
from lpjax.training._run import Run
from lpjax.training._state import initial_state
from lpjax.training._update import make_update

_BAR = "{desc}{n}/{total} |{bar}| {remaining} left{postfix}"


def train(
    model: ResNet,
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
    run: Run | None = None,
    progress: bool = True,
) -> tuple[Any, list[Record]]:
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
        run: A folder for the metrics, a checkpoint at each validation, and the summary.
        progress: Show a progress bar on standard error.

    Returns:
        The trained weights, and a `Record` of each step.

    Raises:
        FloatingPointError: The loss stopped being finite. `run` keeps what it was given.
    """
    for name, count in {"steps": steps, "validate_every": validate_every}.items():
        if count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}.")

    start = time.perf_counter()
    stream: Iterator[Examples]
    if batch_size is None:
        stream = itertools.repeat(dataset.train)
    else:
        stream = batches(dataset.train, batch_size, seed)
    if params is None:
        init = jax.jit(model.init, static_argnums=1)  # One compilation, not one per operation.
        params = init(jax.random.key(seed), dataset.train.inputs.shape[1:])
    adjoint = adjoint or solver
    state = initial_state(params, optimizer, adjoint if solver.mesh is None else solver)
    updater = functools.partial(
        make_update, model, optimizer, state, tikhonov=tikhonov, time_derivative=time_derivative
    )
    update = updater(solver=solver, adjoint=adjoint, warm_start=warm_start)
    serial_update = updater(solver=at_rest(solver), adjoint=at_rest(adjoint), warm_start=False)
    pacer = Pacer(solver, adjoint)

    history, guess = [], None
    with tqdm(
        total=steps, disable=not progress, bar_format=_BAR, delay=0.1, mininterval=0.5
    ) as bar:
        for batch in itertools.islice(stream, steps):
            arguments = (state, batch.inputs, batch.labels, None if pacer.resting else guess)
            state, metrics, guess = (serial_update if pacer.resting else update)(*arguments)
            values = {name: value.item() for name, value in metrics.items()}
            validate = values["step"] % validate_every == 0 or values["step"] == steps
            if validate:
                score = evaluate(model, state.params, dataset.validation)
                values.update(validation_loss=score.loss, validation_accuracy=score.accuracy)
                bar.set_description(f"val {score.accuracy:.1%}", refresh=False)
            record = Record(seconds=time.perf_counter() - start, **values)
            history.append(record)
            pacer.observe(record)
            if run is not None:
                run.log(record)
            # Checked before saving, so that a checkpoint never holds diverged weights.
            _check_finite(record)
            if run is not None and validate:
                run.save(state)
            bar.set_postfix_str(_status(record), refresh=False)
            bar.update()
    if run is not None:
        run.finish()
    return state.params, history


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
