"""The training loop."""

import contextlib
import math
import time
from typing import Any

import optax
from tqdm import tqdm

from lpjax._checks import check_count
from lpjax.data import Dataset
from lpjax.models import Model
from lpjax.solvers import Auto, Solver
from lpjax.training import _resume
from lpjax.training._evaluate import evaluate
from lpjax.training._feed import feed
from lpjax.training._history import Record, Trained
from lpjax.training._placement import Placement
from lpjax.training._processes import is_leader
from lpjax.training._run import Run
from lpjax.training._signals import HeldSignals
from lpjax.training._state import Start
from lpjax.training._stepper import Stepper
from lpjax.training._update import Recipe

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
    checkpoint_every: int | None = None,
    seed: int = 0,
    params: Any = None,
    state: Any = None,
    run: Run | None = None,
    progress: bool = True,
) -> Trained:
    """Fit `model` to `dataset`, by the cross-entropy or, for "values", the mean squared error.

    Args:
        model: The network. One without statistics needs only `init`, `apply` and `penalty`.
        dataset: Its training and validation examples.
        optimizer: Any optax optimiser that needs only the gradient and the weights.
        steps: The number of updates, with those that a resumed run has made already.
        batch_size: The examples per update. None takes them all, always in the same order.
        solver: The solver of the forward pass. With a mesh, each stack whose depth its axis
            divides is sharded by layer, and the batch over the axis "data" if there is one.
        adjoint: The solver of the backward pass; by default `solver`.
        warm_start: Start both solves from the previous step's states. It pays with
            `batch_size=None`, where they belong to the same examples.
        tikhonov: The weight of the penalty on the size of the weights.
        time_derivative: The weight of the penalty on their change from layer to layer.
        validate_every: The steps between validations. The last step is always validated.
        checkpoint_every: The steps between `run`'s checkpoints; by default `validate_every`.
            The last step is always saved, and so is one that Ctrl-C or SIGTERM ends the run at.
        seed: Decides the first weights, the order of the examples and the random draws.
        params: Weights to start from, in place of random float32 ones. Their dtype is kept.
        state: Statistics to start from, in place of `model.init_state`'s.
        run: A folder for the metrics, the checkpoints and the summary. If it resumes, its
            checkpoint takes the place of `params` and `state`.
        progress: Show a progress bar on standard error.

    Returns:
        The pair of the trained weights and a `Record` of each step. Its `.state` holds the
        statistics.

    Raises:
        FloatingPointError: The loss or the weights stopped being finite. They are not saved.
        OSError: `run` cannot be written. Its last checkpoint is intact.
    """
    for name, count in {"steps": steps, "validate_every": validate_every}.items():
        if count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}.")
    if checkpoint_every is not None:
        check_count("checkpoint_every", checkpoint_every)

    began, examples = time.perf_counter(), dataset.train
    solvers, penalties = (solver, adjoint or solver), (tikhonov, time_derivative)
    recipe = Recipe(
        model, optimizer, examples.task, *solvers, warm_start, *penalties, validate_every
    )
    start = Start(model, optimizer, examples.inputs.shape[1:], seed, params, state)
    order = _resume.Order(seed, batch_size, len(examples))
    with HeldSignals() as signals, contextlib.ExitStack() as cleanup:
        if run is not None:
            cleanup.callback(run._close)
        stepper, history, done = _set_out(recipe, start, dataset, order, steps, run)
        began -= history[-1].seconds if history else 0
        bar = cleanup.enter_context(_bar(done, steps, progress and is_leader()))
        for step in range(done + 1, steps + 1):
            values = stepper.advance()
            if step % validate_every == 0 or step == steps:
                now = stepper.state
                score = evaluate(model, now.params, dataset.validation, state=now.statistics)
                values.update(validation_loss=score.loss, validation_accuracy=score.accuracy)
            record = Record(step, time.perf_counter() - began, **values)
            history.append(record)
            stepper.pacer.observe(record)
            stop, keep = False, step == steps
            if run is not None:
                signals.hold()  # Before the first step there is nothing to wait for.
                run.log(record)
                stop = signals.pending()
                keep |= stop or step % (checkpoint_every or validate_every) == 0
            saved_step = 0 if run is None else run.saved_step
            _check_finite(record, saved_step, weights_are_finite=not keep or stepper.is_finite())
            if run is not None and keep:
                notes = {"data": order.as_notes(), "pacer": stepper.pacer.counters}
                run.save(stepper.state, notes)
            _show(bar, record)
            if stop and step < steps:
                break
        else:
            if run is not None:
                run.finish()
    return Trained(stepper.state.params, history, stepper.state.statistics)


def _set_out(
    recipe: Recipe,
    start: Start,
    dataset: Dataset,
    order: _resume.Order,
    steps: int,
    run: Run | None,
) -> tuple[Stepper, list[Record], int]:
    """The state to go on from, the history that led to it, and the number of steps made."""
    placement = Placement.of(recipe.solver, recipe.adjoint)
    checkpoint = None if run is None else run._open(placement)
    done = 0 if checkpoint is None else checkpoint.step
    batches = feed(dataset.train, order.batch_size, order.seed, done, placement)
    if run is None or checkpoint is None:
        return Stepper(recipe, start.build(placement), batches, steps), [], 0

    is_validated = bool(run.history) and run.history[-1].validation_loss is not None
    if steps < done + (not is_validated):
        raise ValueError(f"The run has made {done} steps, so steps must be more, not {steps}.")
    _resume.check_order(checkpoint, order)
    stepper = Stepper(recipe, _resume.restore(checkpoint, start, placement), batches, steps - done)
    stepper.pacer.counters = checkpoint.notes.get("pacer", stepper.pacer.counters)
    if recipe.warm_start and steps > done:
        guess = _resume.restore_warm_start(checkpoint, stepper.warm_start_shapes, placement)
        stepper.state = stepper.state._replace(warm_start=guess)
    return stepper, list(run.history), done


def _check_finite(record: Record, saved_step: int = 0, *, weights_are_finite: bool = True) -> None:
    losses = {"loss": record.loss, "validation loss": record.validation_loss}
    faults = [
        f"The {name} is {loss}"
        for name, loss in losses.items()
        if loss is not None and not math.isfinite(loss)
    ]
    if faults or not weights_are_finite:
        raise FloatingPointError(
            f"{faults[0] if faults else 'A weight or statistic is not finite'} at step "
            f"{record.step}. Lower the learning rate or t_final, and check that the inputs are "
            "finite." + f" The last good checkpoint is of step {saved_step}." * bool(saved_step)
        )


def _bar(done: int, steps: int, shown: bool) -> tqdm:
    options: dict[str, Any] = {"bar_format": _BAR, "delay": 0.1, "mininterval": 0.5}
    return tqdm(initial=done, total=steps, disable=not shown, **options)


def _show(bar: tqdm, record: Record) -> None:
    if record.validation_accuracy is not None:
        bar.set_description(f"val {record.validation_accuracy:.1%}", refresh=False)
    elif record.validation_loss is not None:
        bar.set_description(f"val {record.validation_loss:.3g}", refresh=False)
    bar.set_postfix_str(_status(record), refresh=False)
    bar.update()


def _status(record: Record) -> str:
    return (
        f"loss {record.loss:.3f}, cycles {record.forward_cycles}/{record.adjoint_cycles}, "
        f"residual {record.forward_residual:.0e}/{record.adjoint_residual:.0e}"
    )
