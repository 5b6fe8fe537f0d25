"""Finding a table in a text: its delimiter, its header and its rows."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lpjax.data._tables._comments import commented_header, set_comments_aside
from lpjax.data._tables._first_row import (
    check_header,
    check_no_example,
    check_no_header,
    find_named,
)
from lpjax.data._tables._header import SAMPLE_ROWS, Row, find_header, sample, usual_length
from lpjax.data._tables._lookalikes import first_example, names_above
from lpjax.data._tables._names import bare
from lpjax.data._tables._numbers import marks

_DELIMITERS = "\t;,| "  # A tie goes to the earlier one. The last stands for any white space.


class Layout(NamedTuple):
    delimiter: str
    header: Row | None
    rows: list[Row]


def find_table(text: str, has_header: bool | None, names: Sequence[str]) -> Layout:
    """Split `text` into a header, if it has one, and rows of equal length.

    `has_header` is the user's word, if any, and `names` are some that a header would have.
    """
    if declared := re.match(r'"?sep=(.)"?[ \t;,]*$', text.partition("\n")[0], re.I):  # Excel's.
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _fitness(text, delimiter))
    lines = list(_split(text, delimiter))
    rows, comments = set_comments_aside([row for row in lines if any(row.cells)], delimiter)
    if not rows:
        raise ValueError("it holds no table")
    if usual_length(rows) == 1 and (empty := [row for row in lines if not any(row.cells)]):
        raise ValueError(f"on line {empty[0].line}, the cell is empty")
    header, start = _choose_header(rows, comments, delimiter, has_header, names)
    above, rows = rows[:start], rows[start:]
    if not rows:
        raise ValueError(f"it has no rows below line {above[-1].line}")
    width = _width(rows)
    if header is not None:
        check_header(header, rows, width)
        width = max(width, header.extent())
    elif has_header is None:
        check_no_header(above, rows, delimiter, width)
    for row in rows:
        if len(row.cells) < width or (len(row.cells) > width and row.extent() > width):
            raise ValueError(
                f"the table has {width} columns, but line {row.line} has {len(row.cells)}"
            )
        del row.cells[width:]
    if header is not None:
        header = Row(header.line, (header.cells + [""] * width)[:width])
    return Layout(delimiter, header, rows)


def _choose_header(
    rows: list[Row], comments: list[Row], delimiter: str, wanted: bool | None, names: Sequence[str]
) -> tuple[Row | None, int]:
    """Return the header and the index of the first row of data."""
    header, start = find_header(rows)
    if wanted is False:
        return None, first_example(rows, start - (header is not None))
    if header is not None:  # The names may be further up, above a row of units.
        if (named := find_named(rows, start - 1, names, is_sure=True)) is None:
            named = names_above(rows, start - 1)
            if not wanted:
                check_no_example(rows, named)
        return rows[named], named + 1
    header = commented_header(comments, rows[start].line, _width(rows[start:]), delimiter)
    if header is not None and {*map(bare, header.cells)} & {*map(bare, names)}:
        return header, start
    if (named := find_named(rows, start, names, is_sure=bool(wanted))) is not None:
        return rows[named], named + 1
    if header is not None:
        return header, start
    return (rows[start], start + 1) if wanted else (None, first_example(rows, start))


def _width(rows: list[Row]) -> int:
    length = usual_length(rows)
    return max(row.extent() for row in rows if len(row.cells) == length)


def _split(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank. A line of two quotes is not: it is one empty cell."""
    lines: Iterator[str] = io.StringIO(text)
    quoted = set()
    if '""' in text:
        quoted = {n for n, line in enumerate(io.StringIO(text), 1) if line.strip() == '""'}
    if delimiter == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=False)
    line = 1
    try:
        for cells in reader:
            # A quote that is never closed would swallow the rows below it.
            if reader.line_num > line:
                _check_quotes(text, delimiter, line, reader.line_num, cells)
            if any(cells := [cell.strip() for cell in cells]) or line in quoted:
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line} cannot be read, perhaps for an open quote: {error}"
        ) from None


def _check_quotes(text: str, delimiter: str, first: int, last: int, cells: list[str]) -> None:
    broken = [cell for cell in cells if "\n" in cell]
    whole_rows = any(
        line.count(delimiter) >= max(len(cells) - 1, 1) and any(map(marks, line.split(delimiter)))
        for cell in broken
        for line in cell.split("\n")[1:]
    )
    has_ditto = any(delimiter in (cell[0], cell.lstrip(" ")[0]) for cell in broken)
    is_open = cells[-1].endswith("\n") and not text.rstrip().endswith('"')
    if not broken or whole_rows or has_ditto or is_open:
        raise ValueError(
            f"a quote opens on line {first} and runs on to line {last}; close it, or remove it"
        )


def _fitness(text: str, delimiter: str) -> tuple[bool, bool, int, int]:
    """Whether `delimiter` gives columns and a header, and how many digits and rows then fit."""
    rows: list[Row] = []
    with contextlib.suppress(ValueError):  # If this delimiter wins, the fault is reported.
        filled = (row for row in _split(text[: 2**22], delimiter) if any(row.cells))
        rows.extend(itertools.islice(filled, 10 * SAMPLE_ROWS))  # Comments may come first.
    rows, comments = set_comments_aside(rows, delimiter)
    rows = sample(rows)
    if not rows or (length := usual_length(rows)) == 1:
        return False, False, 0, 0
    fitting = [row for row in rows if len(row.cells) == length]
    digits = sum(
        sum(map(str.isdigit, cell)) for row in fitting for cell in row.cells if marks(cell)
    )
    # Spaces are in titles and in names as well, so a line of words says nothing for them.
    has_header = delimiter != " " and digits > 0
    if has_header and find_header(rows)[0] is None:
        has_header = any(row.line < rows[0].line and row.extent() == length for row in comments)
    return True, has_header, digits, len(fitting)
