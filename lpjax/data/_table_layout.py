"""Finding a table in a text: its delimiter, its header and its rows."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lpjax.data._table_numbers import is_missing, marks

_DELIMITERS = "\t;,| "  # A tie goes to the earlier one. The last stands for any white space.
_COMMENT = re.compile(r"(?:#+|%|//)(\s|$)")
_SAMPLE = 100  # rows, which decide the layout
_SAMPLE_CELLS = 20_000


class Row(NamedTuple):
    line: int
    cells: list[str]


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
    header, start = _find_header(_sample(iter(rows)))
    above, rows = rows[:start], rows[start:]
    if not rows:
        raise ValueError(f"it has no rows below line {above[-1].line}")
    length = _usual_length(rows)
    width = max(_extent(row) for row in rows if len(row.cells) == length)
    header = header or _commented_header(comments, rows[0].line, width)
    if header is not None:
        width = max(width, _extent(header))
    elif above:
        _check_title(above[-1], rows, delimiter, width)
    for row in rows:
        if len(row.cells) < width or (len(row.cells) > width and _extent(row) > width):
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


def _sample(rows: Iterator[Row]) -> list[Row]:
    sample, cells = [], 0
    for row in itertools.islice(rows, _SAMPLE):
        sample.append(row)
        cells += len(row.cells)
        if cells > _SAMPLE_CELLS and len(sample) >= 10:
            break
    return sample


def _fitness(text: str, delimiter: str) -> tuple[bool, bool, int, int]:
    """Whether `delimiter` gives columns and a header, and how many digits and rows then fit."""
    rows: list[Row] = []
    with contextlib.suppress(ValueError):  # If this delimiter wins, the fault is reported.
        plain = (row for row in _split(text[: 2**22], delimiter) if not _is_comment(row, delimiter))
        rows.extend(itertools.islice(plain, _SAMPLE))
    rows = _sample(iter(rows))
    if not rows or (length := _usual_length(rows)) == 1:
        return False, False, 0, 0
    fitting = [row for row in rows if len(row.cells) == length]
    digits = sum(
        sum(map(str.isdigit, cell)) for row in fitting for cell in row.cells if marks(cell)
    )
    # Spaces are in titles and in names as well, so a line of words says nothing for them.
    has_header = delimiter != " " and digits > 0 and _find_header(rows)[0] is not None
    return True, has_header, digits, len(fitting)


def _is_comment(row: Row, delimiter: str) -> bool:
    """Rows such as "#N/A,1", "#ff0000,1" and "#,1" are data: dropping one would shift the rest."""
    if not (sign := _COMMENT.match(row.cells[0])):
        return False
    return delimiter == " " or bool(sign[1]) or not any(map(marks, row.cells))


def _set_comments_aside(rows: list[Row], delimiter: str) -> tuple[list[Row], list[Row]]:
    comments = {row.line: row for row in rows if _is_comment(row, delimiter)}
    return [row for row in rows if row.line not in comments], list(comments.values())


def _usual_length(rows: list[Row]) -> int:
    """The commonest length among the rows with numbers. In a tie, the later row's."""
    sample = _sample(iter(rows))
    with_numbers = [row for row in sample if any(map(marks, row.cells))]
    return Counter(len(row.cells) for row in reversed(with_numbers or sample)).most_common(1)[0][0]


def _extent(row: Row) -> int:
    return next(n for n in range(len(row.cells), 0, -1) if row.cells[n - 1])


def _find_header(rows: list[Row]) -> tuple[Row | None, int]:
    """Return the header and the index of the first row of data. Above them are titles."""
    length = _usual_length(rows)
    full = [row for row in rows if len(row.cells) == length]
    columns = zip(*(row.cells for row in full[len(full) // 2 :]), strict=True)
    numeric = [i for i, column in enumerate(columns) if any(map(marks, column))]
    if not numeric:  # Nothing tells names from values.
        return full[0], rows.index(full[0]) + 1

    def is_data(row: Row) -> bool:
        cells = [row.cells[i] for i in numeric if i < len(row.cells) and row.cells[i]]
        values = sum(bool(marks(cell)) or is_missing(cell) for cell in cells)
        return 2 * values >= len(cells) > 0

    def is_header(row: Row) -> bool:
        named = [i < len(row.cells) and bool(row.cells[i]) for i in numeric]
        enough = 2 * sum(named) > len(named) or (len(named) == 2 and named[1])
        return enough and numeric[-1] < _extent(row) and len(row.cells) <= length + 1

    def is_complete(row: Row) -> bool:
        return len(row.cells) == length and all(marks(row.cells[i]) for i in numeric)

    first = next((i for i, row in enumerate(rows) if is_complete(row)), len(rows) - 1)
    for i in reversed(range(first)):
        if not is_data(rows[i]) and is_header(rows[i]):
            return rows[i], i + 1
    return None, next((i for i in range(first) if is_data(rows[i])), first)


def _commented_header(comments: list[Row], first_line: int, width: int) -> Row | None:
    """The names in the last comment above the rows, which is where `numpy.savetxt` puts them."""
    for line, (first, *others) in [row for row in comments if row.line < first_line][-1:]:
        first = first.lstrip("#%/").strip()
        names = [first, *others] if first or len(others) < width else others
        if len(names) == 1:
            names = first.split()
        if len(names) == width and not any(map(marks, names)):
            return Row(line, names)
    return None


def _check_title(title: Row, rows: list[Row], delimiter: str, width: int) -> None:
    """Raise if the line above a table without a header may be its header after all."""
    filled = sum(map(bool, title.cells))
    if filled > 1 and (delimiter != " " or abs(filled - width) == 1) and not _is_prose(title):
        raise ValueError(
            f"line {title.line} has {filled} names, but the rows below it have {width} columns"
        )
    whole = (cell.lstrip("+-").isdigit() for row in rows for cell in row.cells)
    if (delimiter, width, len(title.cells)) == (",", 2, 1) and all(whole):
        raise ValueError(
            f"line {rows[0].line} may hold two numbers or one with a decimal comma; name both "
            "columns, or use decimal points"
        )


def _is_prose(row: Row) -> bool:
    return any(" " in cell or marks(cell) for cell in row.cells)
