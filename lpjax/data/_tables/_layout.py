"""Finding a table in a text: its delimiter, its header and its rows."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from lpjax.data._tables._comments import commented_header, set_comments_aside
from lpjax.data._tables._first_row import (
    check_header,
    check_no_counting,
    check_no_example,
    check_no_header,
    find_named,
)
from lpjax.data._tables._header import SAMPLE_ROWS, Row, find_header, sample, usual_length
from lpjax.data._tables._lookalikes import first_example, settle_header
from lpjax.data._tables._names import bare
from lpjax.data._tables._numbers import marks
from lpjax.data._tables._records import name_lines, split

_DELIMITERS = "\t;,| "  # A tie goes to the earlier one. The last stands for any white space.


class Layout(NamedTuple):
    """A table, the lines of its file that are left out, and the guesses to warn of."""

    delimiter: str
    header: Row | None
    rows: list[Row]
    skipped: list[int]
    blank_lines: int
    doubts: list[str]


def find_table(text: str, has_header: bool | None, names: Sequence[str]) -> Layout:
    """Split `text` into a header, if it has one, and rows of equal length.

    `has_header` is the user's word, if any, and `names` are some that a header would have.
    """
    if declared := re.match(r'"?sep=(.)"?[ \t;,]*$', text.partition("\n")[0], re.I):  # Excel's.
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _fitness(text, delimiter))
    lines = list(split(text, delimiter))
    rows, comments = set_comments_aside([row for row in lines if any(row.cells)], delimiter)
    if not rows:
        raise ValueError("it holds no table")
    if usual_length(rows) == 1 and (empty := [row for row in lines if row.cells == [""]]):
        raise ValueError(f"on line {empty[0].line}, the cell is empty")
    doubts: list[str] = []
    header, start = _choose_header(rows, comments, delimiter, has_header, names, doubts)
    above, rows = rows[:start], rows[start:]
    if not rows:
        raise ValueError(f"it has no rows below line {above[-1].line}")
    width = _width(rows)
    if header is not None:
        check_header(header, rows, width)
        width = max(width, header.extent())
    elif has_header is None:
        doubts += check_no_counting(rows)
        check_no_header(above, rows, delimiter, width)
    for row in rows:
        if len(row.cells) < width or (len(row.cells) > width and row.extent() > width):
            raise ValueError(
                f"the table has {width} columns, but line {row.line} has {len(row.cells)}"
            )
        del row.cells[width:]
    if header is not None:
        header = Row(header.line, (header.cells + [""] * width)[:width])
    kept = {row.line for row in (header, *rows) if row}
    skipped = [1] * bool(declared) + [r.line for r in lines if r.cells and r.line not in kept]
    blank_lines = sum(not r.cells and bool(declared) < r.line < rows[-1].line for r in lines)
    return Layout(delimiter, header, rows, skipped, blank_lines, doubts)


def _choose_header(
    rows: list[Row],
    comments: list[Row],
    delimiter: str,
    wanted: bool | None,
    names: Sequence[str],
    doubts: list[str],
) -> tuple[Row | None, int]:
    """Return the header and the index of the first row of data, and add to `doubts`."""
    header, start = find_header(rows)
    if wanted is False:
        return None, first_example(rows, start - (header is not None))
    if header is not None:  # The names may be further up, above a row of units.
        if (named := find_named(rows, start - 1, names, is_sure=True)) is None:
            named, rivals = settle_header(rows, start - 1, is_first=bool(wanted))
            if not wanted:
                check_no_example(rows, named)
            if rivals:
                line = rows[named].line
                doubts.append(
                    f"{name_lines([*rivals, line])} could each be the header. Line {line} is "
                    "taken, and what is above it is skipped. If it holds units or an example, "
                    "delete or correct it."
                )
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


def _fitness(text: str, delimiter: str) -> tuple[bool, bool, int, int]:
    """Whether `delimiter` gives columns and a header, and how many digits and rows then fit."""
    rows: list[Row] = []
    # A stray quote must not let another delimiter win. If this one does, the fault is reported.
    for start in text[: 2**22], text[: 2**22].replace('"', ""):
        with contextlib.suppress(ValueError):
            filled = (row for row in split(start, delimiter) if any(row.cells))
            rows = list(itertools.islice(filled, 10 * SAMPLE_ROWS))  # Comments may come first.
            break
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
