"""Tables of text: CSV, TSV and columns set apart by white space."""

import contextlib
import gzip
import itertools
import os
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lpjax.data import _table_numbers as numerals
from lpjax.data._decode import decode
from lpjax.data._idx import GZIP_MAGIC
from lpjax.data._limits import MOST_TABLE_BYTES
from lpjax.data._table_layout import Layout, find_table

# Invisible marks, and the end-of-file mark of DOS.
_INVISIBLE = "\ufeff\u200b\x1a"

Column = str | int


def read_table(path: str | os.PathLike[str], *, decimal: str | None = None) -> "Table":
    """Read a table of at most 256 MiB, gzipped or not, finding its encoding, delimiter and header.

    `decimal`, "." or ",", settles the decimal mark where the numbers themselves do not.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    with open(path, "rb") as file:
        try:
            source = gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP_MAGIC) else file
            content = source.read(MOST_TABLE_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(
                f"cannot read {os.fspath(path)}: damaged gzip data ({error})"
            ) from None
    try:
        return Table(os.fspath(path), find_table(_text(content)), decimal)
    except ValueError as error:
        raise ValueError(f"cannot read {os.fspath(path)}: {error}") from None


def _text(content: bytes) -> str:
    if len(content) > MOST_TABLE_BYTES:
        raise ValueError(f"it is larger than {MOST_TABLE_BYTES >> 20} MiB, the limit for a table")
    text = decode(content)
    if "\0" in text:
        raise ValueError("it is not plain text; save it as CSV in UTF-8")
    for mark in _INVISIBLE:
        text = text.replace(mark, "")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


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
        return fold(name) in self._positions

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
        alike = self._positions.get(fold(column), [])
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
        cells = [row.cells[i] for row in self._layout.rows for i in indices]
        values = self._plain(cells)
        if values is None:
            values = np.fromiter(self._convert(cells, indices), np.float64, len(cells))
        return values.reshape(len(self), len(indices))

    def _cells(self, index: int) -> list[str]:
        return [row.cells[index] for row in self._layout.rows]

    def _plain(self, cells: list[str]) -> NDArray[np.float64] | None:
        """The quick way, for numbers as programs write them."""
        if self._mark == "." and not any("_" in cell for cell in cells):
            with contextlib.suppress(ValueError):
                values = np.fromiter(map(float, cells), np.float64, len(cells))
                return values if np.isfinite(values).all() else None
        return None

    def _convert(self, cells: list[str], indices: list[int]) -> Iterator[float]:
        mark = self._mark
        grouped = self._decimal or (mark and numerals.shows_grouping(cells, mark))
        for place, cell in enumerate(cells):
            marks = numerals.marks(cell)
            if not marks:
                problem = f"{cell[:40]!r} is not a finite number" if cell else "the cell is empty"
            elif mark and mark not in marks:
                problem = f"{cell[:40]!r} does not have the table's decimal mark, {mark!r}"
            elif not grouped and not (mark and mark in cell) and numerals.is_unclear(cell):
                problem = (
                    f"the mark in {cell!r} may set off decimals or thousands; give the decimal "
                    "mark (--decimal for lpjax predict, data.decimal=comma or point for lpjax "
                    "train, decimal= in Python)"
                )
            elif np.isfinite(value := numerals.to_number(cell, mark or marks[0])):
                yield value
                continue
            else:
                problem = f"{cell[:40]!r} is too large"
            row, column = divmod(place, len(indices))
            raise self._fault(row, indices[column], problem)

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark of the whole table, or None if nothing tells."""
        cells = itertools.chain.from_iterable(row.cells for row in self._layout.rows)
        marked = (cell for cell in cells if "." in cell or "," in cell)
        # Only a semicolon suggests a country that writes 1.234 for a whole number.
        usual = None if self._layout.delimiter == ";" else "."
        return self._decimal or numerals.find_mark(marked) or usual

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for index, name in enumerate(self.names or ()):
            positions[fold(name)].append(index)
        return dict(positions)

    def _fault(self, row: int, index: int, problem: str) -> ValueError:
        name = f" ({self.names[index][:40]!r})" if self.names else ""
        place = f"line {self._layout.rows[row].line} (row {row + 1}), column {index + 1}{name}"
        return ValueError(f"{self._path}, {place}: {problem}")


def fold(name: str) -> str:
    """`name` without what does not count in comparing: letter case and runs of spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
