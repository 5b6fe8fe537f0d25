"""The training loop, whatever makes its updates."""

import dataclasses
import time
import warnings

from lpjax.training._callbacks import Snapshot, asks_to_stop
from lpjax.training._evaluate import Validator
from lpjax.training._feed import Data
from lpjax.training._history import Trained, record_of, with_score
from lpjax.training._keeper import Keeper
from lpjax.training._objective import Recipe
from lpjax.training._plan import Plan
from lpjax.training._processes import is_leader, largest
from lpjax.training._progress import progress_bar, show
from lpjax.training._stacks import stacks_of
from lpjax.training._state import Start
from lpjax.training._storage._run import Run


def fit(recipe: Recipe, start: Start, data: Data, plan: Plan, run: Run | None) -> Trained:
    """Update, validate, call back, record and save, from `start` or from `run`'s checkpoint."""
    began = time.perf_counter()
    plan.check_effects(validates=data.validation is not None, saves=run is not None)
    recipe = _completed(recipe, start, data, plan)
    validator = Validator(recipe.model, recipe.task, recipe.placement)

    def validate() -> None:
        if data.validation is not None and history[-1].validation_loss is None:
            score = validator(stepper.weights, data.validation_batches())
            history[-1] = with_score(history[-1], score)._replace(seconds=clock())

    def clock() -> float:
        return time.perf_counter() - began

    def is_stopped() -> bool:
        now = Snapshot(history, stepper.copy, plan.validate_every)
        return bool(plan.callbacks and largest(asks_to_stop(plan.callbacks, now)))

    with recipe.placement.context(), Keeper(run, data, plan) as keeper:
        stepper, history, step = keeper.set_out(recipe, start)
        if data.validation is not None and stepper.has_batch:
            plan.check_watched(validator.names(stepper.weights, data.validation_batches()))
        began -= history[-1].seconds if history else 0
        stopped = keeper.was_stopped and is_stopped()
        with progress_bar(step, plan.steps, plan.progress and is_leader()) as bar:
            while stepper.has_batch and not stopped:
                with keeper.saving_on_error(history, stepper):
                    step, values = step + 1, stepper.advance()
                    history.append(record_of(values | {"step": step, "seconds": clock()}))
                    stepper.pacer.observe(history[-1])
                    if step % plan.validate_every == 0 or not stepper.has_batch:
                        validate()
                    if stopped := is_stopped():
                        validate()
                keeper.keep(history[-1], stepper, stopped=stopped)
                show(bar, history[-1])
        if step < plan.steps and not stopped:
            warnings.warn(f"The batches ran out after {step} of {plan.steps} steps.", stacklevel=3)
        params, statistics = keeper.finish(stepper)
    return Trained(params, history, statistics)


def _completed(recipe: Recipe, start: Start, data: Data, plan: Plan) -> Recipe:
    """`recipe` with what only the data, the plan and a look at the model can tell."""
    task = dataclasses.replace(recipe.task, classes=data.classes)
    recipe = dataclasses.replace(recipe, task=task, reset_every=plan.validate_every)
    if recipe.stacks is not None or not recipe.needs_stacks:
        return recipe
    shapes = start.shapes()
    stacks = stacks_of(start.model, shapes.params, shapes.statistics, start.example)
    return dataclasses.replace(recipe, stacks=stacks)
