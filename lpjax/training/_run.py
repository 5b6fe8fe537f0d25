"""The folder that keeps a training run."""

import csv
import json
import os
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

from lpjax.training._checkpoints import FORMAT_VERSION, save_checkpoint
from lpjax.training._history import Record
from lpjax.training._state import State


class Run:
    """A folder for one call of `train`. It never overwrites anything.

    The folder is made when the first step is logged, so a run that fails to start leaves nothing.

    Args:
        folder: A folder that is empty or does not exist yet.
        config: The text of `config.yaml`, if there is to be one.

    Attributes:
        folder: The folder.
        history: The steps logged so far, which outlive an error or an interruption.
    """

    def __init__(self, folder: str | os.PathLike[str], config: str | None = None) -> None:
        self.folder = Path(folder).expanduser()
        self.history: list[Record] = []
        self._config = config
        self._check_free()

    def log(self, record: Record) -> None:
        """Append a step to `metrics.csv`."""
        if not self.history:
            self._create()
        elif record.step <= self.history[-1].step:
            raise FileExistsError(f"{self.folder} already holds a run. Choose another folder.")
        self._write_row("a", map(_cell, record))
        self.history.append(record)

    def save(self, state: State) -> None:
        """Write a checkpoint."""
        save_checkpoint(self.folder, state)

    def finish(self) -> None:
        """Write `summary.json`, which marks the run as complete."""
        last = self.history[-1]
        summary = {
            "format_version": FORMAT_VERSION,
            "validation_accuracy": last.validation_accuracy,
            "validation_loss": last.validation_loss,
            "loss": last.loss,
            "steps": last.step,
            "seconds": last.seconds,
        }
        for name in ("forward_cycles", "forward_converged", "adjoint_cycles", "adjoint_converged"):
            summary[f"mean_{name}"] = fmean(getattr(record, name) for record in self.history)
        (self.folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")

    def _check_free(self) -> None:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir():
            raise NotADirectoryError(f"{nearest} is a file, so it cannot hold a run.")
        if nearest == self.folder and any(self.folder.iterdir()):
            raise FileExistsError(
                f"{self.folder} is not empty, and a run overwrites nothing. Choose another folder."
            )

    def _create(self) -> None:
        self._check_free()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._write_row("x", Record._fields)  # Of two runs that race here, only one gets the file.
        if self._config is not None:
            (self.folder / "config.yaml").write_text(self._config, encoding="utf-8")

    def _write_row(self, mode: str, row: Iterable[Any]) -> None:
        with open(self.folder / "metrics.csv", mode, newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(row)


def _cell(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.7g}" if isinstance(value, float) else str(int(value))
