"""How much data is read, and how much memory there is to read it into."""

import contextlib
import math
import os
from pathlib import Path

MOST_TABLE_BYTES = 2**29
MOST_TABLE_ROWS, MOST_TABLE_COLUMNS, MOST_TABLE_CELLS = 2**24, 2**18, 2**27
MOST_TEXT_BYTES = 2**29
MOST_UNPACKED_BYTES = 2**32
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host_memory() -> float:
    """The bytes of this machine, or of its container; infinite where the system does not say."""
    sizes = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(ValueError, OSError):
            sizes.append(int(Path(path).read_text()))
    return min(size for size in sizes if size > 0)


def check_fits(what: str, size: int, advice: str, memory: float | None = None) -> None:
    """Raise if `size` bytes exceed `memory`, by default the host's."""
    memory = host_memory() if memory is None else memory
    if size > memory:
        raise ValueError(
            f"{what} would need at least {_gib(size)} of memory, but there are {_gib(memory)}. "
            f"{advice}"
        )


def check_table_size(rows: int = 0, columns: int = 0, size: int = 0, cells: int = 0) -> None:
    """Raise if a table with at least these rows, columns and unpacked bytes is too large."""
    for count, most, what in (
        (size / 2**20, MOST_TABLE_BYTES / 2**20, "MiB"),
        (rows, MOST_TABLE_ROWS, "rows"),
        (columns, MOST_TABLE_COLUMNS, "columns"),
        (max(cells, rows * columns), MOST_TABLE_CELLS, "cells"),
    ):
        if count > most:
            raise ValueError(f"it holds more than {most:,.0f} {what}, the limit for a table")


def check_unpacked(size: int) -> None:
    if size > MOST_UNPACKED_BYTES:
        raise ValueError(
            f"it declares {_gib(size)}, but the limit for compressed data is "
            f"{_gib(MOST_UNPACKED_BYTES)}; unpack it"
        )


def _gib(size: float) -> str:
    return f"{min(size, 1e300) / 2**30:,.1f} GiB"
