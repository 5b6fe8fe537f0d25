"""What a callback sees of training, and the two callbacks that come with it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from lpjax._checks import check_choice, check_count
from lpjax.training._history import Record, columns


class Snapshot:
    """Training just after a step, as a callback gets it.

    Attributes:
        record: That step's `Record`.
        history: The records so far, which end with it.
    """

    def __init__(self, history: Sequence[Record], weights: Callable[[], tuple[Any, Any]]) -> None:
        self.history, self.record = history, history[-1]
        self._weights: Callable[[], tuple[Any, Any]] | None = weights
        self._stops = False

    @property
    def params(self) -> Any:
        """A copy of the weights, which may be kept. Ask for it before the callback returns."""
        return self._copies()[0]

    @property
    def state(self) -> Any:
        """The same for the statistics."""
        return self._copies()[1]

    def stop(self) -> None:
        """Make this step the last. It is validated and saved, and the run counts as finished."""
        self._stops = True

    def _copies(self) -> tuple[Any, Any]:
        if self._weights is None:
            raise RuntimeError("Training has moved on. Read the weights inside the callback.")
        return self._weights()


Callback = Callable[[Snapshot], Any]


def asks_to_stop(
    callbacks: Sequence[Callback], history: Sequence[Record], weights: Callable[[], Any]
) -> bool:
    snapshot = Snapshot(history, weights)
    for callback in callbacks:
        callback(snapshot)
    snapshot._weights = None
    return snapshot._stops


@dataclasses.dataclass(frozen=True, kw_only=True)
class Monitor:
    """A score on the validation data, turned so that lower is better."""

    metric: str = "loss"
    mode: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "metric", self.metric.removeprefix("validation_"))
        mode = self.mode or {"loss": "min", "accuracy": "max"}.get(self.metric)
        if mode is None:
            raise ValueError(f"Say which {self.metric!r} is best: mode='min' or mode='max'.")
        check_choice("mode", mode, ("min", "max"))
        object.__setattr__(self, "mode", mode)

    def _score(self, record: Record) -> float | None:
        """None where the step was not validated, or did not have this metric."""
        value = columns(record).get(f"validation_{self.metric}")
        return value if value is None or self.mode == "min" else -value

    def _check_known(self, record: Record) -> None:
        if record.validation_loss is not None and self._score(record) is None:
            names = [name for name, x in columns(record).items() if x is not None]
            known = [x.removeprefix("validation_") for x in names if x.startswith("validation_")]
            raise ValueError(
                f"{type(self).__name__} watches {self.metric!r}, but validation gives only {known}."
            )


@dataclasses.dataclass(frozen=True)
class EarlyStopping(Monitor):
    """A callback that ends training once `patience` validations in a row have not improved.

    It reads only the history, so a resumed run stops where an unbroken one would.

    Args:
        patience: The number of validations to wait.
        metric: "loss", "accuracy" or the name of one of your metrics.
        mode: "min" or "max", for whether lower or higher is better. Your own metrics need it.
        min_delta: A smaller gain over the last improvement does not count as one.
    """

    patience: int
    min_delta: float = dataclasses.field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("patience", self.patience)
        if not self.min_delta >= 0:
            raise ValueError(f"min_delta must be at least 0, got {self.min_delta!r}.")

    def __call__(self, snapshot: Snapshot) -> None:
        self._check_known(snapshot.record)
        if snapshot.record.validation_loss is None:
            return
        best, waited = float("inf"), 0
        for record in snapshot.history:
            if record.validation_loss is not None and (score := self._score(record)) is not None:
                score = float(f"{score:.7g}")  # A resumed run has only the digits in its log.
                best, waited = (score, 0) if score < best - self.min_delta else (best, waited + 1)
        if waited >= self.patience:
            snapshot.stop()


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeepBest(Monitor):
    """Among the callbacks, it makes `train` return the weights that validated best.

    A run folder also keeps their checkpoint, which `lpjax.load_model` then loads.

    Args:
        metric, mode: As for `EarlyStopping`.
    """

    def __call__(self, snapshot: Snapshot) -> None:
        self._check_known(snapshot.record)
