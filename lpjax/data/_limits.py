"""How much data is read, and how much memory there is to read it into."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

MOST_TABLE_BYTES = 2**29
MOST_TABLE_ROWS, MOST_TABLE_COLUMNS, MOST_TABLE_CELLS = 2**24, 2**18, 2**27
MOST_TEXT_BYTES = 2**29
MOST_UNPACKED_BYTES = 2**32
_ROOT = Path("/")


def host_memory() -> float:
    """The bytes that this process may use; infinite where the system does not say."""
    sizes = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _control_group_limits():
        with contextlib.suppress(ValueError, OSError):
            sizes.append(int(path.read_text()))
    with contextlib.suppress(OSError):  # `ulimit -v` and `-d` also count what is mapped already.
        own = "".join((_ROOT / "proc/self" / name).read_text() for name in ("limits", "status"))
        for limit, used in ("address space", "VmSize"), ("data size", "VmData"):
            if found := re.search(rf"Max {limit} +(\d+).*{used}:\s*(\d+) kB", own, re.DOTALL):
                sizes.append(max(int(found[1]) - 1024 * int(found[2]), 1))
    return min(size for size in sizes if size > 0)


def _control_group_limits() -> Iterator[Path]:
    """Those of this process's group and of the groups above, which containers and Slurm set."""
    groups = ["/"]
    with contextlib.suppress(OSError):
        groups += re.findall(r":(?:memory)?:(/.*)", (_ROOT / "proc/self/cgroup").read_text())
    for group in (Path(name).relative_to("/") for name in groups):
        for level in (group, *group.parents):
            yield _ROOT / "sys/fs/cgroup" / level / "memory.max"
            yield _ROOT / "sys/fs/cgroup/memory" / level / "memory.limit_in_bytes"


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
