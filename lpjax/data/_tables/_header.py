"""Telling a table's header from the titles above it and the rows below. No reader library does."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lpjax.data._names import COMMENT, bare
from lpjax.data._tables._cells import is_missing, kind_of, marks, to_number, usual_kind
from lpjax.data._tables._table import warn

_SAY_HEADER = (
    "say whether it is a header (--header true or false for lpjax predict, data.header= for "
    "lpjax train, header= in Python)"
)
# "Na" and "Nd" are elements.
_NOT_MEASURED = re.compile(r"[<>≤≥~≈]=? ?(-?[\d.,]+|lo[dq])|(?!(?-i:N[ad])$)n[./]? ?[ad]\.?", re.I)
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_FAR = 10  # In ranges of the rest of the column.


class Row(NamedTuple):
    line: int
    cells: list[str]
    span: int = 1  # In lines.

    def extent(self) -> int:
        """The length without the empty cells at the end."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)

    def is_comment(self) -> bool:
        """Rows such as "#N/A,1", "#ff0000,1" and "#,1" are none."""
        sign = COMMENT.match(self.cells[0])
        return sign is not None and (bool(sign[1]) or not any(map(marks, self.cells)))


def usual_length(rows: list[Row]) -> int:
    """The commonest length among the rows with numbers, then among all, then the latest."""
    with_numbers = Counter(len(row.cells) for row in rows if any(map(marks, row.cells)))
    of_all = Counter(len(row.cells) for row in reversed(rows))
    return max(of_all, key=lambda length: (with_numbers[length], of_all[length]))


class Top:
    """The first rows of a table. A header has words where the rows below it have values.

    Attributes:
        candidates: the rows that look like a header.
        start: the first row of a table that has no header.
    """

    def __init__(self, rows: list[Row]) -> None:
        self.rows, self.length = rows, usual_length(rows)
        self.full = [row for row in rows if len(row.cells) == self.length]
        columns = list(zip(*(row.cells for row in self.full[len(self.full) // 2 :]), strict=True))
        counts = {i: Counter(map(kind_of, cells)) for i, cells in enumerate(columns) if any(cells)}
        self.used = {i: usual_kind(kinds) for i, kinds in counts.items()}
        kinds = {i: kind for i, kind in self.used.items() if kind not in ("text", "missing")}
        self.kinds = {i: kind for i, kind in kinds.items() if kind == "number"} or kinds
        first = next(filter(self._is_complete, self.full), rows[-1])
        above = [row for row in rows if row.line < first.line and self._has_words(row)]
        self.candidates = [row for row in above if not row.is_comment()] or above
        if not self.kinds:  # Nothing tells names from values.
            self.candidates = [row for row in self.full if self._is_filled(row)][:1] or rows[:1]
        # A lone first cell is a title, and ",,cat" is an example.
        starts = (row for row in self.full if row.extent() > 1 or self._labels(row))
        valued = (row for row in rows if self._values(row) and self._share(row) >= 0.5)
        self.start = min(first, next(starts, first), next(valued, first))

    def header(self, names: Sequence[str], is_wanted: bool, path: str) -> Row | None:
        """The row that has `names`, or else the one that looks like a header beyond doubt."""
        last = min(reversed(self.candidates), key=self._share, default=self.start)
        reach = [row for row in self.rows[:-1] if row.line <= last.line or not self.kinds]
        if named := [row for row in reach if self._has_names(row, names)]:
            if not (self.candidates or is_wanted) and self._labels(named[-1]):
                raise _doubt(named[-1])
            return named[-1 if self.kinds else 0]
        if not self.candidates:
            return last if is_wanted or self._has_years(last) else None
        above = [row for row in self.full if row.line < last.line and self._is_filled(row)]
        rivals = [row for row in above if row in self.candidates or self._labels(row)]
        if is_wanted:
            return [*rivals, last][0]
        cells = self._values(last).values()
        odd = [bool(marks(c) or is_missing(c) or _NOT_MEASURED.fullmatch(c)) for c in cells]
        # A label alone says little: the column "spam" may well hold "spam" and "ham".
        is_odd = any(odd) or len({*cells}) < len(cells)
        labels = self._labels(last)
        is_example = all(odd or [False]) or (not self.kinds and 2 * labels > self.length > 1)
        if is_example or sum(map(bool, (labels, rivals, is_odd))) > 1:
            raise _doubt(last)
        if rivals:
            warn(
                f"{path}: lines {rivals[-1].line} and {last.line} could each be the header. Line "
                f"{last.line} is taken. If it holds units or an example, delete or correct it."
            )
        return last

    def check_no_header(self, path: str) -> None:
        """Raise if the numbers of the first row may be names."""
        first, below = self.start, [row.cells for row in self.full if row.line > self.start.line]
        if len(first.cells) != self.length or not below:
            return
        if not first.cells[0] and all(first.cells[1:]) and len({r[0] for r in below}) == len(below):
            raise _doubt(first)  # An index column has no name.
        if self._labels(first):
            return
        numbers = [cell for cell in first.cells if marks(cell)]
        if numbers and numbers == [*map(str, range(len(numbers)))]:  # As pandas names columns.
            doubt = f"line {first.line} may number the columns or be a row"
            if len(numbers) > 2 or not first.cells[0]:
                raise ValueError(f"{doubt}; {_SAY_HEADER}")
            if any(cell not in rest for cell, *rest in zip(first.cells, *below, strict=True)):
                warn(f"{path}: {doubt}, and is read as a row; {_SAY_HEADER}.")
        far = sum(_is_far(*cells) for cells in zip(first.cells, *below, strict=True))
        if len(below) >= (2 if len(numbers) < first.extent() else 5) and 2 * far > len(numbers) > 1:
            problem = f"the numbers of line {first.line} lie far outside their columns"
            raise ValueError(f"{problem}, so they may be names; {_SAY_HEADER}")

    def _values(self, row: Row) -> dict[int, str]:
        return {i: row.cells[i] for i in self.kinds if i < len(row.cells) and row.cells[i]}

    def _share(self, row: Row) -> float:
        fits = [
            kind_of(cell) in (self.kinds[i], "missing") for i, cell in self._values(row).items()
        ]
        return sum(fits) / len(fits) if fits else 1

    def _is_complete(self, row: Row) -> bool:
        return not row.is_comment() and all(
            kind_of(row.cells[i]) == k for i, k in self.kinds.items()
        )

    def _is_filled(self, row: Row) -> bool:
        return len(row.cells) == self.length and all(row.cells[i] for i in [*self.used][1:])

    def _has_words(self, row: Row) -> bool:
        count = sum(bool(row.cells[i]) for i in self.used if i < len(row.cells))
        # An index column often has no name.
        named = 2 * count > len(self.used) or (len(self.used) == 2 and not row.cells[0])
        fits = max(self.kinds, default=0) < row.extent() and len(row.cells) <= self.length + 1
        return named and fits and self._share(row) < 0.5

    def _has_names(self, row: Row, names: Sequence[str]) -> bool:
        """Whether `row` has all the `names`, or one of them that is a word."""
        found = (wanted := {*map(bare, names)}) & {*map(bare, row.cells)}
        fits = bool(found) and self.length - 1 <= row.extent() <= self.length
        return fits and (found == wanted or not all(map(marks, found)))

    def _has_years(self, row: Row) -> bool:
        """Whether the numbers of `row` are years in order, above columns of other numbers."""
        years = {i: cell for i, cell in enumerate(row.cells[: self.length]) if marks(cell)}
        below = [other.cells[i] for other in self.full if other.line > row.line for i in years]
        is_ordered = sorted({*years.values()}) in ([*years.values()], [*years.values()][::-1])
        are_years = len(years) > 1 and all(map(_YEAR.fullmatch, years.values())) and is_ordered
        alike = sum(bool(_YEAR.fullmatch(cell)) for cell in below)
        return are_years and 4 * alike < len(below) and not self._labels(row)

    def _labels(self, row: Row) -> int:
        """How many words of `row` recur in their columns."""
        words = [(i, c) for i, c in enumerate(row.cells[: self.length]) if c and not marks(c)]
        return sum(any(r.cells[i] == c for r in self.full if r.line > row.line) for i, c in words)


def _doubt(row: Row) -> ValueError:
    return ValueError(f"line {row.line} may name the columns or be a row; {_SAY_HEADER}")


def _is_far(cell: str, *below: str) -> bool:
    value, *rest = [to_number(c, marks(c)[0]) for c in (cell, *below) if marks(c)] or [0]
    low, high = min(rest, default=0), max(rest, default=0)
    return bool(marks(cell)) and max(low - value, value - high) > _FAR * (high - low) > 0
