"""The text files of a run folder, and its lock."""

import os
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lpjax.training._history import Record

LOCK, UNFINISHED = ".lock", ".unfinished"


def lock(folder: Path) -> int:
    """Take the folder's lock, which lasts until the descriptor is closed or the process dies."""
    descriptor = os.open(folder / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        _lock(descriptor)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        raise FileExistsError(
            f"{folder} is in use by a run that is still going. Choose another folder, or stop it."
        ) from None
    except OSError as error:  # Some cluster file systems have no locks.
        warnings.warn(f"Cannot lock {folder}, so do not start it twice: {error}", stacklevel=2)
    return descriptor


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def write_whole(path: Path, text: str) -> None:
    """Replace a file so that a kill leaves the old one or the new one."""
    unfinished = path.with_name(UNFINISHED)
    unfinished.write_bytes(text.encode())
    sync(unfinished)
    unfinished.replace(path)


def sync(path: Path) -> None:
    with open(path, "ab") as file:
        os.fsync(file.fileno())


def write_metrics(path: Path, records: Iterable[Record]) -> None:
    write_whole(path, "".join([",".join(Record._fields) + "\n", *map(_line, records)]))


def append_metrics(path: Path, record: Record) -> None:
    with open(path, "ab") as file:
        file.write(_line(record).encode())


def read_metrics(path: Path, last_step: int) -> list[Record]:
    """The whole rows up to `last_step`. What follows the last line break was torn by a kill."""
    lines = path.read_text("utf-8", "replace").split("\n")[1:-1] if path.exists() else []
    return [record for record in map(_parse, lines) if record and record.step <= last_step]


def _line(record: Record) -> str:
    return ",".join(map(_cell, record)) + "\n"


def _cell(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.7g}" if isinstance(value, float) else str(int(value))


def _parse(line: str) -> Record | None:
    try:
        return Record(
            *(_value(*pair) for pair in zip(Record._fields, line.split(","), strict=True))
        )
    except ValueError:
        return None


def _value(name: str, cell: str) -> Any:
    if name.endswith("converged"):
        return bool(int(cell))
    if name.endswith(("step", "cycles")):
        return int(cell)
    return None if not cell and name.endswith(("accuracy", "validation_loss")) else float(cell)
