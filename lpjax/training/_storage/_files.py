"""The text files of a run folder, and its lock."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock

from lpjax.training._history import Record, columns, record_of

LOCK, UNFINISHED = ".lock", ".unfinished"


def lock(folder: Path) -> filelock.BaseFileLock:
    """Take the folder's lock, which lasts until it is released or dropped, or the process dies."""
    held = filelock.FileLock(folder / LOCK, thread_local=False, blocking=False)
    try:
        held.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"{folder} is in use by a run that is still going. Choose another folder, or stop it."
        ) from None
    except PermissionError:
        raise
    except OSError as error:  # Some cluster file systems have no locks.
        warnings.warn(f"Cannot lock {folder}, so do not start it twice: {error}", stacklevel=2)
    return held


def write_whole(path: Path, text: str) -> None:
    """Replace a file so that a kill leaves the old one or the new one."""
    unfinished = path.with_name(UNFINISHED)
    unfinished.write_bytes(text.encode())
    sync(unfinished)
    unfinished.replace(path)


def sync(path: Path) -> None:
    with open(path, "ab") as file:
        os.fsync(file.fileno())


def write_metrics(path: Path, records: Sequence[Record]) -> list[str]:
    """Return the columns: the fields of a `Record`, and then the caller's own metrics."""
    names = [*Record._fields, *dict.fromkeys(name for x in records for name in x.metrics)]
    write_whole(path, "".join([",".join(names) + "\n", *(_line(x, names) for x in records)]))
    return names


def append_metrics(path: Path, record: Record, names: list[str]) -> None:
    with open(path, "ab") as file:
        file.write(_line(record, names).encode())


def read_metrics(path: Path, last_step: int) -> list[Record]:
    """The whole rows up to `last_step`. What follows the last line break was torn by a kill."""
    header, *lines = (path.read_text("utf-8", "replace") if path.exists() else "").split("\n")
    names = [*Record._fields, *header.strip().split(",")[len(Record._fields) :]]
    records = (_parse(line, names) for line in lines[:-1])
    return [record for record in records if record and record.step <= last_step]


def _line(record: Record, names: list[str]) -> str:
    return ",".join(map(_cell, map(columns(record).get, names))) + "\n"


def _cell(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.7g}" if isinstance(value, float) else str(int(value))


def _parse(line: str, names: list[str]) -> Record | None:
    try:
        cells = zip(names, line.strip().split(","), strict=True)
        return record_of({name: _value(name, cell) for name, cell in cells})
    except ValueError:
        return None


def _value(name: str, cell: str) -> Any:
    if name not in Record._fields or name.endswith(("accuracy", "validation_loss")):
        return float(cell) if cell else None
    if name.endswith("converged"):
        return bool(int(cell))
    return int(cell) if name.endswith(("step", "cycles")) else float(cell)
