"""Finding a table in a text: its delimiter, its header and its rows."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from lpjax.data._table_header import (
    SAMPLE_ROWS,
    Row,
    check_no_header,
    commented_header,
    find_header,
    sample,
    usual_length,
)
from lpjax.data._table_numbers import marks

_DELIMITERS = "\t;,| "  # A tie goes to the earlier one. The last stands for any white space.
_COMMENT = re.compile(r"(?:#+|%|//)(\s|$)")


class Layout(NamedTuple):
    delimiter: str
    header: Row | None
    rows: list[Row]


def find_table(text: str) -> Layout:
    """Split `text` into a header, if it has one, and rows of equal length."""
    if declared := re.match(r'"?sep=(.)"?[ \t;,]*$', text.partition("\n")[0], re.I):  # Excel's.
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _fitness(text, delimiter))
    rows, comments = _set_comments_aside(list(_split(text, delimiter)), delimiter)
    if not rows:
        raise ValueError("it holds no table")
    header, start = find_header(rows)
    above, rows = rows[:start], rows[start:]
    if not rows:
        raise ValueError(f"it has no rows below line {above[-1].line}")
    length = usual_length(rows)
    width = max(row.extent() for row in rows if len(row.cells) == length)
    header = header or commented_header(comments, rows[0].line, width)
    if header is not None:
        width = max(width, header.extent())
    else:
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


def _split(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank."""
    lines: Iterator[str] = io.StringIO(text)
    if delimiter == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=False)
    line = 1
    try:
        for cells in reader:
            # A quote that is never closed would swallow the rows below it.
            if reader.line_num > line:
                _check_quotes(text, delimiter, line, reader.line_num, cells)
            if any(cells := [cell.strip() for cell in cells]):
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
    if not broken or whole_rows or (cells[-1].endswith("\n") and not text.rstrip().endswith('"')):
        raise ValueError(f"a quote opens on line {first} and runs on to line {last}")


def _fitness(text: str, delimiter: str) -> tuple[bool, bool, int, int]:
    """Whether `delimiter` gives columns and a header, and how many digits and rows then fit."""
    rows: list[Row] = []
    with contextlib.suppress(ValueError):  # If this delimiter wins, the fault is reported.
        plain = (row for row in _split(text[: 2**22], delimiter) if not _is_comment(row, delimiter))
        rows.extend(itertools.islice(plain, SAMPLE_ROWS))
    rows = sample(rows)
    if not rows or (length := usual_length(rows)) == 1:
        return False, False, 0, 0
    fitting = [row for row in rows if len(row.cells) == length]
    digits = sum(
        sum(map(str.isdigit, cell)) for row in fitting for cell in row.cells if marks(cell)
    )
    # Spaces are in titles and in names as well, so a line of words says nothing for them.
    has_header = delimiter != " " and digits > 0 and find_header(rows)[0] is not None
    return True, has_header, digits, len(fitting)


def _is_comment(row: Row, delimiter: str) -> bool:
    """Rows such as "#N/A,1", "#ff0000,1" and "#,1" are data: dropping one would shift the rest."""
    if not (sign := _COMMENT.match(row.cells[0])):
        return False
    return delimiter == " " or bool(sign[1]) or not any(map(marks, row.cells))


def _set_comments_aside(rows: list[Row], delimiter: str) -> tuple[list[Row], list[Row]]:
    comments = {row.line: row for row in rows if _is_comment(row, delimiter)}
    return [row for row in rows if row.line not in comments], list(comments.values())
