"""The options of `train` that the loop itself reads."""

import dataclasses
import warnings
from collections.abc import Sequence

from lpjax._checks import check_count
from lpjax.training._callbacks import Callback, KeepBest, Monitor
from lpjax.training._stepper import Method


@dataclasses.dataclass(frozen=True)
class Plan:
    """`method` makes the update, if that is not the plain one."""

    steps: int
    validate_every: int
    checkpoint_every: int | None
    progress: bool
    callbacks: Sequence[Callback] = ()
    method: Method | None = None

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("validate_every", self.validate_every)
        if self.checkpoint_every is not None:
            check_count("checkpoint_every", self.checkpoint_every)
        if not isinstance(self.callbacks, Sequence) or not all(
            callable(x) and not isinstance(x, type) for x in self.callbacks
        ):
            raise TypeError(
                "callbacks must be a list such as [EarlyStopping(3), KeepBest(), my_function], "
                f"not {self.callbacks!r}."
            )
        if sum(isinstance(x, KeepBest) for x in self.callbacks) > 1:
            raise ValueError("Only one KeepBest can decide which weights are returned.")

    @property
    def best(self) -> KeepBest | None:
        return next((x for x in self.callbacks if isinstance(x, KeepBest)), None)

    def check_effects(self, *, validates: bool, saves: bool) -> None:
        for callback in self.callbacks:
            if isinstance(callback, Monitor) and not validates:
                raise ValueError(f"{type(callback).__name__} has no effect without validation=.")
        if self.checkpoint_every is not None and not saves:
            warnings.warn("checkpoint_every has no effect without run=.", stacklevel=4)
