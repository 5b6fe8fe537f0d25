"""What the loop keeps: the log, the checkpoints and the best weights, and the way back to them."""

import contextlib
import math
from typing import Any, Self

import jax
import jax.numpy as jnp

from lpjax.training._feed import Data, Stream
from lpjax.training._history import Record
from lpjax.training._objective import Recipe
from lpjax.training._plan import Plan
from lpjax.training._signals import HeldSignals
from lpjax.training._state import Start
from lpjax.training._stepper import Stepper
from lpjax.training._storage import _resume
from lpjax.training._storage._checkpoints import Checkpoint
from lpjax.training._storage._fingerprint import check_fingerprint, fingerprint
from lpjax.training._storage._run import Run

_SAVE = Run.save


class Keeper:
    """Without a `run`, it keeps only the best weights, in memory.

    Attributes:
        was_stopped: A callback ended the run at the step that it resumes from.
    """

    def __init__(self, run: Run | None, data: Data, plan: Plan) -> None:
        self._run, self._data, self._plan = run, data, plan
        self._signals, self._cleanup = HeldSignals(), contextlib.ExitStack()
        self._notes: dict[str, Any] = {}
        self._best_weights: tuple[Any, Any] | None = None
        self.was_stopped = False

    def __enter__(self) -> Self:
        self._cleanup.enter_context(self._signals)
        if self._run is not None:
            self._cleanup.callback(self._run._close)
        return self

    def __exit__(self, *error: Any) -> None:
        self._cleanup.__exit__(*error)

    def set_out(self, recipe: Recipe, start: Start) -> tuple[Stepper, list[Record], int]:
        """The state to go on from, the history that led to it, and the number of steps made."""
        run, plan, train, placement = self._run, self._plan, self._data.train, recipe.placement
        order = _resume.Order.of(train)
        if run is not None:
            self._notes = {"data": order.as_notes(), "dataset": fingerprint(self._data)}
        if run is None or (checkpoint := run._open(placement)) is None:
            batches = train.batches(0, placement)
            return Stepper(recipe, start.build(placement), batches, plan.steps, plan.method), [], 0

        done, notes, seen = checkpoint.step, checkpoint.notes, self._notes["dataset"]
        is_validated = bool(run.history) and run.history[-1].validation_loss is not None
        if plan.steps < done + (self._data.validation is not None and not is_validated):
            raise ValueError(
                f"The run has made {done} steps, so steps must be more, not {plan.steps}."
            )
        is_same = check_fingerprint(notes.get("dataset", seen), seen)
        if isinstance(train, Stream):
            train.replays = is_same
        _resume.check_order(checkpoint, order)
        state = _resume.restore(checkpoint, start, placement)
        self.was_stopped = notes.get("stopped", False)
        if plan.best and (best := run._best(placement)):
            self._take_up_best(best, start, recipe)
        batches = train.batches(done, placement)
        stepper = Stepper(recipe, state, batches, plan.steps - done, plan.method)
        stepper.pacer.counters = notes.get("pacer", stepper.pacer.counters)
        if recipe.warm_start and stepper.has_batch:
            guess = _resume.restore_warm_start(checkpoint, stepper.warm_start_shapes, placement)
            stepper.hold(state._replace(warm_start=guess))
        return stepper, list(run.history), done

    def keep(self, record: Record, stepper: Stepper, *, stopped: bool) -> None:
        """Log a step and save it if that is due. After Ctrl-C or SIGTERM, save it and leave."""
        run, plan = self._run, self._plan
        is_last, is_interrupted = stopped or not stepper.has_batch, False
        score = plan.best._score(record) if plan.best else None
        is_best = score is not None and score < self._notes.get("best", {}).get("score", math.inf)
        is_due = is_last or is_best
        if run is not None:
            self._signals.hold()  # Before the first step there is nothing to wait for.
            run.log(record)
            is_interrupted = self._signals.pending()
            is_due |= is_interrupted
            is_due |= record.step % (plan.checkpoint_every or plan.validate_every) == 0
        _check_finite(record, run, weights_are_finite=not is_due or stepper.is_finite())
        if is_best:
            self._best_weights = stepper.copy()
            self._notes["best"] = {"step": record.step, "score": score, **vars(plan.best)}
        if run is not None and is_due:
            state = stepper.plain(stepper.state)
            # Our own `save` has finished when it returns. Another may keep what a step deletes.
            if getattr(run.save, "__func__", None) is not _SAVE:
                state = jax.tree.map(jnp.copy, state)
            ended = {"stopped": True} if stopped else {}
            run.save(state, self._notes | ended | {"pacer": stepper.pacer.counters})
        if is_interrupted and not is_last:
            self._cleanup.close()  # This delivers the signal, and raises.

    def finish(self, stepper: Stepper) -> tuple[Any, Any]:
        """Mark the run as complete, and return the weights and statistics that are its result."""
        if self._run is not None:
            self._run.finish()
        return self._best_weights or stepper.plain((stepper.state.params, stepper.state.statistics))

    def _take_up_best(self, checkpoint: Checkpoint, start: Start, recipe: Recipe) -> None:
        best = checkpoint.notes["best"]
        if not vars(self._plan.best).items() <= best.items():
            raise ValueError(
                f"The run has kept its best weights by the {best['mode']} of {best['metric']!r}. "
                "To keep them by something else, start a new run."
            )
        state = _resume.restore(checkpoint, start, recipe.placement)
        self._notes["best"], self._best_weights = best, (state.params, state.statistics)


def _check_finite(record: Record, run: Run | None, *, weights_are_finite: bool) -> None:
    losses = {"loss": record.loss, "validation loss": record.validation_loss}
    faults = [
        f"The {name} is {loss}"
        for name, loss in losses.items()
        if loss is not None and not math.isfinite(loss)
    ]
    if faults or not weights_are_finite:
        saved = 0 if run is None else run.saved_step
        raise FloatingPointError(
            f"{faults[0] if faults else 'A weight or statistic is not finite'} at step "
            f"{record.step}. Lower the learning rate or t_final, and check that the inputs are "
            "finite and that the model has an output for every class."
            + f" The last good checkpoint is of step {saved}."
            * bool(saved)
        )
