"""The run folder of a command, with the files that `Run` alone does not write."""

import contextlib
import json
import os
import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import jax

from lpjax.cli._config._schema import Config
from lpjax.cli._config._stored import PENDING
from lpjax.cli._config._tree import to_yaml
from lpjax.cli._tensorboard import Board
from lpjax.training import Record, Run
from lpjax.training.internal import is_leader, write_whole

_LAUNCHES, _SWEEP, _LOG = "launches.jsonl", "multirun.yaml", "lpjax.log"
_PACKAGES = ("lpjax", "jax", "jaxlib", "optax", "flax", "numpy")


def check_free(folder: str | Path) -> None:
    """Raise unless a new run may take `folder`. One that never made a step gives way."""
    folder = Path(folder)
    files = (x.name for x in folder.rglob("*") if not x.is_dir() and x.parent.name != ".hydra")
    is_unused = (folder / PENDING).exists() or {*files} <= {PENDING, _SWEEP, _LOG}
    if not (folder.is_dir() and is_unused) or _holds_a_run(folder):
        Run(folder)


@contextlib.contextmanager
def pending(folder: Path, config: Config) -> Iterator[None]:
    """Keep the config until the first step, so that `lpjax resume` can start a killed run."""
    if _holds_a_run(folder):
        Run(folder)
    write_whole(folder / PENDING, to_yaml(config))
    try:
        yield
    except Exception:  # A mistake leaves nothing behind.
        (folder / PENDING).unlink(missing_ok=True)
        raise


@contextlib.contextmanager
def no_empty_folder(folder: str | Path) -> Iterator[None]:
    """Hydra makes a job's folder before the job can find a mistake."""
    path = Path(folder).absolute()
    new = [each for each in (path, *path.parents) if not each.exists()]
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            if new and os.listdir(path) == [_SWEEP]:
                (path / _SWEEP).unlink()
        raise
    finally:
        with contextlib.suppress(OSError):
            for each in new:
                each.rmdir()


class CommandRun(Run):
    """A `Run` that also keeps `files`, a record of each launch, and TensorBoard's events."""

    def __init__(
        self, folder: str, config: Config, argv: list[str], files: dict[str, str], *, resume: bool
    ) -> None:
        super().__init__(folder, to_yaml(config), resume=resume)
        self._texts, self._launch = files, _launch(config, argv)
        self._wants_board = config.tensorboard
        self._board: Board | None = None
        self.longest_step: float | None = None  # In seconds, among those of this launch.

    def log(self, record: Record) -> None:
        took = record.seconds - (self.history[-1].seconds if self.history else 0)
        self.longest_step = max(self.longest_step or 0, took)
        super().log(record)
        if self._board is not None:
            self._board.add(record)
        elif self._wants_board and is_leader():
            self._board = Board(self.folder / "tensorboard", self.history)

    def _check_free(self) -> None:
        if _holds_a_run(self.folder):  # The command has checked the rest, before Hydra wrote here.
            super()._check_free()

    def _write_config(self) -> None:
        super()._write_config()
        (self.folder / PENDING).unlink(missing_ok=True)
        for name, text in self._texts.items():
            if not (self.folder / name).exists():
                write_whole(self.folder / name, text)
        path = self.folder / _LAUNCHES
        earlier = path.read_text("utf-8", "replace") if path.exists() else ""
        launch = {"from_step": self.saved_step, **self._launch}
        write_whole(path, f"{earlier}{json.dumps(launch)}\n")

    def _close(self) -> None:
        if self._board is not None:
            self._board.close()
            self._board = None
        super()._close()


def _holds_a_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("config.yaml", "metrics.csv", "checkpoints"))


def _launch(config: Config, argv: list[str]) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": ["lpjax", *argv],
        "seed": config.seed,
        "versions": {"python": platform.python_version(), **{p: _version(p) for p in _PACKAGES}},
        "platform": platform.platform(),
        "backend": jax.default_backend(),
        "device_kind": jax.local_devices()[0].device_kind,
        "devices": config.devices * config.data_parallel,
        "processes": jax.process_count(),
        "x64": jax.config.read("jax_enable_x64"),
    }


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
