"""The folder that keeps a training run."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

from lpjax.training._history import Record, columns, record_of
from lpjax.training._placement import Placement
from lpjax.training._processes import is_leader
from lpjax.training._state import State
from lpjax.training._storage import _checkpoints, _files
from lpjax.training._storage._checkpoints import Checkpoint

_CONFIG, _METRICS, _SUMMARY = "config.yaml", "metrics.csv", "summary.json"


class Run:
    """A folder for one training run. Of several processes, only the first writes its logs.

    Nothing is made or changed until a step is logged, so a run that fails to start leaves no trace.

    Args:
        folder: A folder that is empty or does not exist yet.
        config: The text of `config.yaml`, if there is to be one.
        resume: The folder may also hold a run, which `train` then continues from its checkpoint.

    Attributes:
        folder: The folder.
        history: The steps logged so far, which outlive an error or an interruption.
        saved_step: The step of the last checkpoint written or resumed from; 0 without one.
    """

    def __init__(
        self, folder: str | os.PathLike[str], config: str | None = None, *, resume: bool = False
    ) -> None:
        self.folder = Path(folder).expanduser()
        self.history: list[Record] = []
        self.saved_step = 0
        self._config = config
        self._resume = resume
        self._started = False
        self._best_step: int | None = None
        self._columns: list[str] = []
        self._held: Any = None
        if not self._continues():
            self._check_free()

    def log(self, record: Record) -> None:
        """Append a step to `metrics.csv`."""
        if self.history and record.step <= self.history[-1].step:
            raise FileExistsError(f"{self.folder} already holds a run. Choose another folder.")
        if is_leader():
            self._start()
            with self._writing(_METRICS):
                if record.metrics.keys() <= {*self._columns}:
                    _files.append_metrics(self.folder / _METRICS, record, self._columns)
                else:
                    records = [*self.history, record]
                    self._columns = _files.write_metrics(self.folder / _METRICS, records)
        self.history.append(record)

    def save(self, state: State, notes: dict[str, Any] | None = None) -> None:
        """Write a checkpoint of the step that was logged last. Every process must call this.

        An override gets a copy of the state, which it may keep.
        """
        last = self.history[-1]
        with self._writing(f"the checkpoint of step {last.step}"):
            if is_leader():  # A power cut must not leave a checkpoint without its rows.
                _files.sync(self.folder / _METRICS)
            notes = {**(notes or {}), "record": columns(last)}
            best = notes.get("best", {})
            score = best["score"] if best.get("step") == last.step else None
            _checkpoints.save_checkpoint(self.folder, last.step, state, notes, score)
        self.saved_step, self._best_step = last.step, best.get("step")

    def finish(self) -> None:
        """Write `summary.json`, which marks the run as complete."""
        if not is_leader():
            return
        if self._was_complete():
            if self._config not in (None, self._stored_config()):
                warnings.warn(
                    f"The run in {self.folder} has already finished, so nothing was changed and "
                    f"no new setting is kept. To go on, raise train.steps above {self.saved_step} "
                    "(steps= in Python), or its patience if it stopped early.",
                    stacklevel=4,
                )
            return
        last = self.history[-1]
        summary: dict[str, Any] = {
            "format_version": _checkpoints.FORMAT_VERSION,
            "validation_accuracy": last.validation_accuracy,
            "validation_loss": last.validation_loss,
            "loss": last.loss,
            "steps": last.step,
            "seconds": last.seconds,
        }
        for name in ("forward_cycles", "forward_converged", "adjoint_cycles", "adjoint_converged"):
            summary[f"mean_{name}"] = fmean(getattr(record, name) for record in self.history)
        summary |= last.metrics
        for record in self.history:
            if record.step == self._best_step:
                summary["best"] = columns(record)
        self._start()
        with self._writing(_SUMMARY):
            _files.write_whole(self.folder / _SUMMARY, json.dumps(summary, indent=2) + "\n")

    def _open(self, placement: Placement) -> Checkpoint | None:
        """Find what to continue from, and take back the history up to there."""
        if not self._continues():
            return None
        self._lock()
        checkpoint = _checkpoints.newest_checkpoint(self.folder, placement)
        self.saved_step, self._started = checkpoint.step if checkpoint else 0, False
        self.history = _files.read_metrics(self.folder / _METRICS, self.saved_step)
        if checkpoint and "record" in checkpoint.notes:  # It has all the digits.
            earlier = [record for record in self.history if record.step < checkpoint.step]
            self.history = [*earlier, record_of(checkpoint.notes["record"])]
            self._best_step = checkpoint.notes.get("best", {}).get("step")
        if (lost := self.saved_step - len(self.history)) > 0:
            warnings.warn(f"{self.folder / _METRICS} has lost {lost} of its rows.", stacklevel=2)
        return checkpoint

    def _close(self) -> None:
        if self._held is not None:
            self._held.release()
            self._held = None

    def _continues(self) -> bool:
        has_files = any((self.folder / name).is_file() for name in (_CONFIG, _METRICS))
        return self._resume and (has_files or bool(_checkpoints.saved_steps(self.folder)))

    def _was_complete(self) -> bool:
        untouched = not self._started and (self.folder / _SUMMARY).exists()
        return untouched and _checkpoints.saved_steps(self.folder)[-1:] == [self.saved_step]

    def _check_free(self) -> None:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir():
            raise NotADirectoryError(f"{nearest} is a file, so it cannot hold a run.")
        if nearest == self.folder and {*os.listdir(nearest)} - {_files.LOCK, _files.UNFINISHED}:
            raise FileExistsError(
                f"{self.folder} is not empty, and a run overwrites nothing. Choose another folder"
                + (", or resume the run in it." if (nearest / _METRICS).exists() else ".")
            )

    def _lock(self) -> None:
        if self._held is None and is_leader():
            self._held = _files.lock(self.folder)

    def _start(self) -> None:
        """Make the folder, or cut it back to `history`. A kill at any point leaves it resumable."""
        if self._started:
            return
        if self._held is None:
            self._check_free()
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock()
            self._check_free()  # Another run may have come and gone before the lock was ours.
        with self._writing(_METRICS):
            (self.folder / _SUMMARY).unlink(missing_ok=True)
            for step in _checkpoints.saved_steps(self.folder):
                if step > self.saved_step:
                    self._set_aside(step)
            self._write_config()
            self._columns = _files.write_metrics(self.folder / _METRICS, self.history)
        self._started = True

    def _best(self, placement: Placement) -> Checkpoint | None:
        """The checkpoint with the best score. A damaged one makes way for a later best."""
        if (step := _checkpoints.best_step(self.folder)) is None:
            return None
        try:
            return _checkpoints.read_checkpoint(self.folder, step, placement)
        except _checkpoints.Damaged as fault:
            warnings.warn(f"{fault} The best weights so far are lost with it.", stacklevel=2)
            if is_leader():
                self._set_aside(step)
            return None

    def _set_aside(self, step: int) -> None:
        damaged = _checkpoints.checkpoint_folder(self.folder) / str(step)
        damaged.rename(_numbered(damaged.with_suffix(".damaged")))

    def _stored_config(self) -> str | None:
        path = self.folder / _CONFIG
        return path.read_text("utf-8") if path.exists() else None

    def _write_config(self) -> None:
        path, earlier = self.folder / _CONFIG, self._stored_config()
        if self._config is not None and self._config != earlier:
            if earlier is not None:
                _files.write_whole(_numbered(path), earlier)
            _files.write_whole(path, self._config)

    @contextlib.contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            kept = f" The checkpoint of step {self.saved_step} is intact, and can be resumed."
            raise OSError(
                f"Cannot write {what} in {self.folder}: {_checkpoints.brief(error)}."
                + (kept if self.saved_step else "")
            ) from error


def _numbered(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.{number}") for number in count(1))
    return next(name for name in names if not name.exists())
