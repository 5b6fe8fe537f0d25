"""The training loop, whatever makes its updates."""

import contextlib
import dataclasses
import math
import time
from typing import Any

import jax
import jax.numpy as jnp

from lpjax._checks import check_count
from lpjax.data import Dataset
from lpjax.training._evaluate import evaluate
from lpjax.training._feed import feed
from lpjax.training._history import Record, Trained
from lpjax.training._network import check_no_costs
from lpjax.training._objective import Recipe
from lpjax.training._placement import Placement
from lpjax.training._processes import is_leader
from lpjax.training._progress import progress_bar, show
from lpjax.training._signals import HeldSignals
from lpjax.training._state import Start, State
from lpjax.training._stepper import Method, Stepper
from lpjax.training._storage import _resume
from lpjax.training._storage._fingerprint import check_fingerprint, fingerprint
from lpjax.training._storage._run import Run
from lpjax.training._task import classes_used

_SAVE = Run.save


@dataclasses.dataclass(frozen=True)
class Plan:
    """The options of `train` that the loop reads, and the method of an update if not the plain."""

    steps: int
    batch_size: int | None
    validate_every: int
    checkpoint_every: int | None
    progress: bool
    method: Method | None = None

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("validate_every", self.validate_every)
        if self.checkpoint_every is not None:
            check_count("checkpoint_every", self.checkpoint_every)


def fit(recipe: Recipe, start: Start, dataset: Dataset, plan: Plan, run: Run | None) -> Trained:
    """Update, validate, record and save, from `start` or from `run`'s checkpoint."""
    began, model, steps = time.perf_counter(), recipe.model, plan.steps
    check_no_costs(model)
    recipe = dataclasses.replace(
        recipe, reset_every=plan.validate_every, classes=classes_used(dataset)
    )
    order = _resume.Order(start.seed, plan.batch_size, len(dataset.train))
    with HeldSignals() as signals, contextlib.ExitStack() as cleanup:
        cleanup.enter_context(Placement.of(recipe.solver, recipe.adjoint).context())
        seen: dict[str, Any] = {}
        if run is not None:
            cleanup.callback(run._close)
            seen = fingerprint(dataset)
        stepper, history, done = _set_out(recipe, start, dataset, seen, order, plan, run)
        began -= history[-1].seconds if history else 0
        bar = cleanup.enter_context(progress_bar(done, steps, plan.progress and is_leader()))
        for step in range(done + 1, steps + 1):
            values = stepper.advance()
            if step % plan.validate_every == 0 or step == steps:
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
                keep |= stop or step % (plan.checkpoint_every or plan.validate_every) == 0
            saved_step = 0 if run is None else run.saved_step
            _check_finite(record, saved_step, weights_are_finite=not keep or stepper.is_finite())
            if run is not None and keep:
                notes = {"data": order.as_notes(), "dataset": seen, "pacer": stepper.pacer.counters}
                run.save(_to_save(stepper, run), notes)
            show(bar, record)
            if stop and step < steps:
                break
        else:
            if run is not None:
                run.finish()
        params, statistics = stepper.plain((stepper.state.params, stepper.state.statistics))
    return Trained(params, history, statistics)


def _to_save(stepper: Stepper, run: Run) -> State:
    """Our own `save` has finished when it returns. Another may keep what the next step deletes."""
    state = stepper.plain(stepper.state)
    return state if getattr(run.save, "__func__", None) is _SAVE else jax.tree.map(jnp.copy, state)


def _set_out(
    recipe: Recipe,
    start: Start,
    dataset: Dataset,
    seen: dict[str, Any],
    order: _resume.Order,
    plan: Plan,
    run: Run | None,
) -> tuple[Stepper, list[Record], int]:
    """The state to go on from, the history that led to it, and the number of steps made."""
    steps, placement = plan.steps, Placement.of(recipe.solver, recipe.adjoint)
    checkpoint = None if run is None else run._open(placement)
    done = 0 if checkpoint is None else checkpoint.step
    batches = feed(dataset.train, order.batch_size, order.seed, done, placement)
    if run is None or checkpoint is None:
        return Stepper(recipe, start.build(placement), batches, steps, plan.method), [], 0

    is_validated = bool(run.history) and run.history[-1].validation_loss is not None
    if steps < done + (not is_validated):
        raise ValueError(f"The run has made {done} steps, so steps must be more, not {steps}.")
    check_fingerprint(checkpoint.notes.get("dataset", seen), seen)
    _resume.check_order(checkpoint, order)
    state = _resume.restore(checkpoint, start, placement)
    stepper = Stepper(recipe, state, batches, steps - done, plan.method)
    stepper.pacer.counters = checkpoint.notes.get("pacer", stepper.pacer.counters)
    if recipe.warm_start and steps > done:
        guess = _resume.restore_warm_start(checkpoint, stepper.warm_start_shapes, placement)
        stepper.hold(state._replace(warm_start=guess))
    return stepper, list(run.history), done


def _check_finite(record: Record, saved_step: int, *, weights_are_finite: bool) -> None:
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
