"""The cells of a table, as text and as numbers."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lpjax.data._tables import _numbers as numerals
from lpjax.data._tables._layout import Layout
from lpjax.data._tables._names import bare, fold
from lpjax.data._tables._records import name_lines

Column = str | int
_UNCLEAR = (
    "the mark in {!r} may set off decimals or thousands; give the decimal mark (--decimal for "
    "lpjax predict, data.decimal=comma or point for lpjax train, decimal= in Python)"
)


class Mark(NamedTuple):
    """The decimal mark, or None if nothing tells, and whether the user or a cell says so.

    A shown mark settles the cells that have it. A given one also makes thousands of the other.
    """

    sign: str | None
    is_given: bool = False
    is_shown: bool = False


class Table:
    """The cells of a file, as `read_table` found them. `len` counts the rows.

    A column is given by its position from 0, or by its name, in which letter case counts only
    where two names differ in nothing else.

    Attributes:
        names: the header's cells, or None if there is no header.
        width: the number of columns.
    """

    def __init__(self, path: str, layout: Layout, decimal: str | None) -> None:
        self._path, self._layout, self._decimal = path, layout, decimal
        self.names = None if layout.header is None else tuple(layout.header.cells)
        self.width = len(layout.rows[0].cells)

    def __len__(self) -> int:
        return len(self._layout.rows)

    def __contains__(self, name: str) -> bool:
        return bool(self._alike(name))

    def __repr__(self) -> str:
        return f"<Table {self._path}: {len(self)} rows, {self.width} columns>"

    def index(self, column: Column) -> int:
        """Return the position of a column."""
        if not isinstance(column, str):
            if not -self.width <= column < self.width:
                raise ValueError(f"{self._path} has {self.width} columns, and none at {column}")
            return column % self.width
        if (header := self._layout.header) is None:
            raise ValueError(f"{self._path} has no header, so no column is called {column!r}")
        alike = self._alike(column)
        found = [i for i in alike if header.cells[i] == column] or alike
        place = f"{self._path}, line {header.line}"
        if not found:
            shown = ", ".join(repr(name[:40]) for name in header.cells[:12])
            more = ", ..." * (self.width > 12)
            raise ValueError(f"{place}: no column is called {column!r}; there are {shown}{more}")
        if len(found) > 1:
            raise ValueError(
                f"{place}: columns {found[0] + 1} and {found[1] + 1} are both called {column!r}"
            )
        return found[0]

    def text(self, column: Column) -> list[str]:
        """Return a column's cells, none of which may be empty."""
        index = self.index(column)
        cells = self._cells(index)
        if "" in cells:
            raise self._fault(cells.index(""), index, "the cell is empty")
        return cells

    def numbers(self, columns: Sequence[Column] | None = None) -> NDArray[np.float64]:
        """Return `columns`, by default all, as finite numbers of shape (rows, columns)."""
        if isinstance(columns, str):
            raise TypeError(f"columns must be a list, such as [{columns!r}]")
        indices = [*map(self.index, range(self.width) if columns is None else columns)]
        return self._numbers(indices, self._find_mark(indices))

    def _numbers(self, indices: list[int], mark: Mark) -> NDArray[np.float64]:
        if not (mark.is_given or mark.is_shown or self._layout.delimiter == ","):
            self._check_no_thousands(indices, mark.sign or ".")
        cells = [row.cells[i] for row in self._layout.rows for i in indices]
        values = _plain(cells) if mark.sign == "." else None
        if values is None:
            values = np.fromiter(self._convert(cells, indices, mark), np.float64, len(cells))
        return values.reshape(len(self), len(indices))

    def _cells(self, index: int) -> list[str]:
        return [row.cells[index] for row in self._layout.rows]

    def _alike(self, name: str) -> list[int]:
        if found := self._positions.get(fold(name)) or self._positions.get(bare(name)):
            return found
        return [0] if self.names and bare(self.names[0]) == bare(name) else []

    def _check_no_thousands(self, indices: list[int], mark: str) -> None:
        """Raise for a column such as 950, 1.200, 870."""
        for index in indices:
            if (row := numerals.first_thousand(cells := self._cells(index), mark)) is not None:
                raise self._fault(row, index, _UNCLEAR.format(cells[row]))

    def _convert(self, cells: list[str], indices: list[int], found: Mark) -> Iterator[float]:
        mark = found.sign
        grouped = found.is_given or (mark and numerals.shows_grouping(cells, mark))
        for place, cell in enumerate(cells):
            marks = numerals.marks(cell)
            if not marks:
                problem = f"{cell[:40]!r} is not a finite number" if cell else "the cell is empty"
            elif mark and mark not in marks:
                problem = f"{cell[:40]!r} does not have the table's decimal mark, {mark!r}"
            elif not grouped and not (mark and mark in cell) and numerals.is_unclear(cell):
                problem = _UNCLEAR.format(cell)
            elif np.isfinite(value := numerals.to_number(cell, mark or marks[0])):
                yield value
                continue
            else:
                problem = f"{cell[:40]!r} is too large"
            row, column = divmod(place, len(indices))
            raise self._fault(row, indices[column], problem)

    def _find_mark(self, indices: list[int], usual: str | None = None) -> Mark:
        """The mark of the columns `indices`. The user's `usual` one holds unless they show it."""
        if self._decimal:
            return Mark(self._decimal, is_given=True)
        if shown := numerals.find_mark(self._marked(indices)):
            return Mark(shown, is_given=shown == usual, is_shown=True)
        if usual and usual != self._layout.delimiter:
            return Mark(usual, is_shown=True)
        if self._layout.delimiter == ",":
            return Mark(".")
        # Other columns may hold versions or lists, so their mark leaves "950, 1.200" in doubt.
        others = {
            index: sign
            for index in {*range(self.width)} - {*indices}
            if (sign := numerals.find_mark(self._marked([index])))
        }
        if len(signs := {*others.values()}) == 1 and any(map(self._is_numeric, others)):
            return Mark(signs.pop())
        # Semicolons and decimal commas suggest a country that writes 1.234 for a whole number.
        return Mark(None if self._layout.delimiter == ";" or "," in signs else ".")

    def _is_numeric(self, index: int) -> bool:
        return all(numerals.marks(cell) or numerals.is_missing(cell) for cell in self._cells(index))

    def _marked(self, indices: list[int]) -> Iterator[str]:
        cells = (row.cells[i] for row in self._layout.rows for i in indices)
        return (cell for cell in cells if "." in cell or "," in cell)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for index, name in enumerate(self.names or ()):
            positions[fold(name)].append(index)
        return dict(positions)

    def _account(self, mark: Mark) -> str:
        """One line on how the file was read, by which a user can see a wrong guess."""
        layout = self._layout
        header = f"header on line {layout.header.line}" if layout.header else "no header"
        decimal = {".": ", decimal point", ",": ", decimal comma", None: ""}[mark.sign]
        skipped = [name_lines(layout.skipped)] if layout.skipped else []
        if blank := layout.blank_lines:
            skipped.append(f"{blank} blank line{'s' * (blank > 1)}")
        end = f"; skipped {', and '.join(skipped)}" if skipped else ""
        return f"{self._path}: {len(self)} row{'s' * (len(self) > 1)}, {header}{decimal}{end}"

    def _fault(self, row: int, index: int, problem: str) -> ValueError:
        name = f" ({self.names[index][:40]!r})" if self.names else ""
        place = f"line {self._layout.rows[row].line} (row {row + 1}), column {index + 1}{name}"
        return ValueError(f"{self._path}, {place}: {problem}")


def _plain(cells: list[str]) -> NDArray[np.float64] | None:
    """The quick way, for numbers as programs write them."""
    if not any("_" in cell for cell in cells):
        with contextlib.suppress(ValueError):
            values = np.fromiter(map(float, cells), np.float64, len(cells))
            return values if np.isfinite(values).all() else None
    return None
