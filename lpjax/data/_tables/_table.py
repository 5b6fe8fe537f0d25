"""The columns of a table, and the places of its cells."""

import copy
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lpjax.data._names import bare, fold

Column = str | int


class Table:
    """The cells of a file, as `read_table` found them. `len` counts the rows.

    A column is given by its position from 0, or by its name, in which letter case counts only
    where two names differ in nothing else.

    Attributes:
        names: the header's cells, or None if there is no header.
        width: the number of columns. A DataFrame's named index does not count, and has no
            position. It comes last in `names`, and is found by its name.
    """

    def __init__(
        self,
        path: str,
        names: Sequence[str] | None,
        columns: list[Any],
        lines: NDArray[np.int32],
        header_line: int = 0,
        delimiter: str | None = None,
    ) -> None:
        # A column is text without nulls, or numbers. Without a delimiter, `lines` count rows.
        self._path, self._columns, self._lines = path, columns, lines
        self._header_line, self._delimiter = header_line, delimiter
        self._decimal: str | None = None
        self._skipped: list[int] = []
        self._categorical: list[int] = []  # Columns that a DataFrame calls categories.
        self._unclear: list[int] = []  # A workbook's columns with text such as "1.200".
        self._hollow: list[int] = []  # Skipped lines among the rows that have cells, all empty.
        self._coded: dict[int, tuple[Any, NDArray[np.int32]]] = {}
        self.names = None if names is None else tuple(names)
        self.width = len(columns)

    def __len__(self) -> int:
        return len(self._lines)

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
        if self.names is None:
            raise ValueError(f"{self._path} has no header, so no column is called {column!r}")
        alike = self._alike(column)
        found = [i for i in alike if self.names[i] == column] or alike
        place = self._path + f", line {self._header_line}" * bool(self._header_line)
        if not found:
            shown = ", ".join(repr(name[:40]) for name in self.names[:12])
            more = ", ..." * (self.width > 12)
            raise ValueError(f"{place}: no column is called {column!r}; there are {shown}{more}")
        if len(found) > 1:
            raise ValueError(
                f"{place}: columns {found[0] + 1} and {found[1] + 1} are both called {column!r}"
            )
        return found[0]

    def text(self, column: Column) -> list[str]:
        """Return a column's cells, none of which may be empty."""
        cells = self._text(index := self.index(column)).to_pylist()
        if "" in cells:
            raise self._fault(cells.index(""), index, "the cell is empty")
        return cells

    def numbers(self, columns: Sequence[Column] | None = None) -> NDArray[np.float64]:
        """Return `columns`, by default all, as finite numbers of shape (rows, columns)."""
        from lpjax.data._tables._numbers import Numbers

        if isinstance(columns, str):
            raise TypeError(f"columns must be a list, such as [{columns!r}]")
        indices = [*map(self.index, range(self.width) if columns is None else columns)]
        numbers = Numbers(self, indices)
        values = [self._complete(i, numbers.read(i)) for i in indices]
        return np.ascontiguousarray(np.reshape(values, (len(indices), len(self))).T)

    def _is_text(self, index: int) -> bool:
        return bool(pa.types.is_string(self._columns[index].type))

    def _text(self, index: int) -> Any:
        cells = self._columns[index]
        return cells if self._is_text(index) else cells.cast(pa.string()).fill_null("")

    def _cell(self, row: int, index: int) -> str:
        value = self._columns[index][int(row)].as_py()
        return "" if value is None else str(value)

    def _distinct(self, index: int) -> tuple[Any, NDArray[np.int32]]:
        """A column's different cells in the order of appearance, and the number of each row's."""
        if index not in self._coded:
            coded = self._text(index).dictionary_encode().combine_chunks()
            self._coded[index] = coded.dictionary, coded.indices.to_numpy()
        return self._coded[index]

    def _matches(self, index: int, pattern: str) -> NDArray[np.bool_]:
        if index not in self._coded and len(self._columns[index][:1000].unique()) > 900:
            return np.asarray(pc.match_substring_regex(self._text(index), pattern))  # Few recur.
        cells, codes = self._distinct(index)
        return np.asarray(pc.match_substring_regex(cells, pattern))[codes]

    def _complete(self, index: int, values: NDArray[np.float64]) -> NDArray[np.float64]:
        if (gaps := np.isnan(values)).any():
            raise self._cell_fault(int(gaps.argmax()), index, "is not a finite number")
        return values

    def _empty_rows(self) -> NDArray[np.bool_]:
        empty = np.ones(len(self), bool)
        for cells in self._columns:
            if not (empty := empty & (pc.binary_length(cells).to_numpy() == 0)).any():
                break
        return empty

    def _without(self, rows: NDArray[np.bool_]) -> "Table":
        if not rows.any():
            return self
        table, kept = copy.copy(self), pa.array(~rows)
        table._columns, table._coded = [cells.filter(kept) for cells in self._columns], {}
        table._lines, table._skipped = (
            self._lines[~rows],
            self._skipped + self._lines[rows].tolist(),
        )
        return table

    def _release(self) -> None:
        """Give the cells' memory back."""
        self._columns, self._coded = [], {}
        pa.default_memory_pool().release_unused()

    def _alike(self, name: str) -> list[int]:
        if found := self._positions.get(fold(name)) or self._positions.get(bare(name)):
            return found
        return [0] if self.names and bare(self.names[0]) == bare(name) else []

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for index, name in enumerate(self.names or ()):
            positions[fold(name)].append(index)
        return dict(positions)

    def _name(self, index: int) -> str:
        return (self.names[index] if self.names else "") or f"column_{index}"

    def _name_rows(self, lines: Iterable[int]) -> str:
        return name_lines(sorted(lines), "line" if self._delimiter else "row")

    def _account(self, mark: str | None) -> str:
        """One line on how the file was read, by which a user can see a wrong guess."""
        text = f"{self._path}: {len(self)} row{'s' * (len(self) > 1)}"
        if self._delimiter:
            text += f", header on line {self._header_line}" if self.names else ", no header"
            text += {".": ", decimal point", ",": ", decimal comma", None: ""}[mark]
        return text + (f"; skipped {self._name_rows(self._skipped)}" if self._skipped else "")

    def _fault(self, row: int, index: int, problem: str) -> ValueError:
        name = f" ({self.names[index][:40]!r})" if self.names else ""
        place = self._name_rows([self._lines[row]]) + f" (row {row + 1})" * bool(self._delimiter)
        return ValueError(f"{self._path}, {place}, column {index + 1}{name}: {problem}")

    def _cell_fault(self, row: int, index: int, problem: str) -> ValueError:
        cell = self._cell(row, index)
        return self._fault(row, index, f"{cell[:40]!r} {problem}" if cell else "the cell is empty")


def holds(cells: Any, text: str) -> bool:
    """Whether `text` is anywhere in a column's bytes, which is far quicker to tell than where."""
    buffers = (part.buffers()[2] for part in cells.chunks)
    return any(text.encode() in buffer.to_pybytes() for buffer in buffers if buffer)


def name_lines(lines: Sequence[int], word: str = "line") -> str:
    """Rising numbers as "line 4" or "lines 1 to 3, 7 and 9"."""
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1)[:10] + 1)
    parts: list[str] = []
    for run in runs[:10]:
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    *others, last = parts + [f"{len(run)} more" for run in runs[10:]]
    return f"{word}{'s' * (len(lines) > 1)} {', '.join(others)}{' and ' * bool(others)}{last}"


def warn(message: str) -> None:
    """Warn at the first caller outside `lpjax.data`."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals["__name__"].startswith("lpjax.data"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
