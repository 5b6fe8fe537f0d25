"""The run of nested iteration's last stage, which remembers the stages that led to it."""

import warnings
from typing import Any

from lpjax.training._placement import Placement
from lpjax.training._state import State
from lpjax.training._storage._checkpoints import Checkpoint
from lpjax.training._storage._run import Run


class LastStage:
    """Stands in for `run`, and notes the `earlier` stages in each of its checkpoints.

    After a resumption, `earlier` tells how the stored weights were really made.
    """

    def __init__(self, run: Run, earlier: dict[str, Any]) -> None:
        self._run, self.earlier = run, earlier

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)

    def save(self, state: State, notes: dict[str, Any]) -> None:
        self._run.save(state, notes | {"earlier_stages": self.earlier})

    def _open(self, placement: Placement) -> Checkpoint | None:
        checkpoint = self._run._open(placement)
        notes = {} if checkpoint is None else checkpoint.notes
        stored = notes.get("earlier_stages", self.earlier)
        if changes := [
            f"{name}={stored[name]!r}, not {now!r}"
            for name, now in self.earlier.items()
            if stored[name] != now
        ]:
            warnings.warn(
                f"The run's earlier stages had {', and '.join(changes)}. They are not trained "
                "again, so that change has no effect. For it to count, start a new run.",
                stacklevel=6,
            )
        self.earlier = stored
        return checkpoint
