"""Telling a table's header from the titles above it and the rows below."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lpjax.data._tables._names import COMMENT
from lpjax.data._tables._numbers import is_missing, marks

# The first rows decide the layout: this many, or fewer if they are very long.
SAMPLE_ROWS = 100
_SAMPLE_CELLS = 20_000


class Row(NamedTuple):
    line: int
    cells: list[str]

    def extent(self) -> int:
        """The length without the empty cells at the end."""
        return next(n for n in range(len(self.cells), 0, -1) if self.cells[n - 1])


def sample(rows: Iterable[Row]) -> list[Row]:
    chosen, cells = [], 0
    for row in itertools.islice(rows, SAMPLE_ROWS):
        chosen.append(row)
        cells += len(row.cells)
        if cells > _SAMPLE_CELLS and len(chosen) >= 10:
            break
    return chosen


def usual_length(rows: list[Row]) -> int:
    """The commonest length among the rows with numbers, then among all, then the latest."""
    rows = sample(rows)[::-1]
    with_numbers = Counter(len(row.cells) for row in rows if any(map(marks, row.cells)))
    of_all = Counter(len(row.cells) for row in rows)
    return max(of_all, key=lambda length: (with_numbers[length], of_all[length]))


def column_kinds(rows: list[Row]) -> tuple[list[int], list[int]]:
    """The columns that hold anything, and those of them that hold mostly numbers."""
    length = usual_length(rows)
    full = [row for row in sample(rows) if len(row.cells) == length]
    columns = list(zip(*(row.cells for row in full[len(full) // 2 :]), strict=True))
    used = [i for i, column in enumerate(columns) if any(column)]
    return used, [i for i in used if _mostly_numbers(columns[i])]


def filled(row: Row, columns: list[int]) -> list[str]:
    return [row.cells[i] for i in columns if i < len(row.cells) and row.cells[i]]


def share_of_values(row: Row, numeric: list[int]) -> float:
    cells = filled(row, numeric)
    return sum(bool(marks(cell)) or is_missing(cell) for cell in cells) / max(len(cells), 1)


def find_header(rows: list[Row]) -> tuple[Row | None, int]:
    """Return the header and the index of the first row of data. Above them are titles."""
    rows = sample(rows)
    length = usual_length(rows)
    used, numeric = column_kinds(rows)
    if not numeric:  # Nothing tells names from values.
        return next((row, i + 1) for i, row in enumerate(rows) if len(row.cells) == length)

    def share(row: Row) -> float:
        return share_of_values(row, numeric)

    def is_header(row: Row) -> bool:
        # An index column often has no name.
        named = 2 * len(filled(row, used)) > len(used) or (len(used) == 2 and not row.cells[0])
        fits = numeric[-1] < row.extent() and len(row.cells) <= length + 1
        return named and fits and share(row) < 0.5

    def is_complete(row: Row) -> bool:
        return len(row.cells) == length and all(marks(row.cells[i]) for i in numeric)

    first = next((i for i, row in enumerate(rows) if is_complete(row)), len(rows) - 1)
    if candidates := [row for row in reversed(rows[:first]) if is_header(row)]:
        plain = [row for row in candidates if not COMMENT.match(row.cells[0])]
        header = min(plain or candidates, key=share)
        return header, rows.index(header) + 1
    return None, next((i for i in range(first) if share(rows[i]) >= 0.5), first)


def _mostly_numbers(column: tuple[str, ...]) -> bool:
    cells = [cell for cell in column if not is_missing(cell)]
    return 2 * sum(bool(marks(cell)) for cell in cells) >= len(cells) > 0
