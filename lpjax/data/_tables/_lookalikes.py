"""Rows without numbers that are neither header nor title: units, and examples with gaps."""

import re

from lpjax.data._tables._header import (
    Row,
    column_kinds,
    filled,
    sample,
    share_of_values,
    usual_length,
)
from lpjax.data._tables._numbers import is_missing, marks

# "Na" and "Nd" are elements.
_NOT_MEASURED = re.compile(
    r"[<>≤≥~≈]=? ?(?:-?[\d.,]+|lo[dq])|(?!(?-i:N[ad])$)n[./]? ?[ad]\.?", re.I
)


def recurs(row: Row, column: int, others: list[Row]) -> bool:
    return any(other.cells[column : column + 1] == [row.cells[column]] for other in others)


def has_label(row: Row, others: list[Row]) -> bool:
    """Whether a word of `row` recurs in its column."""
    return any(recurs(row, i, others) for i, c in enumerate(row.cells) if c and not marks(c))


def may_be_example(rows: list[Row], index: int) -> bool:
    """Whether a row that passes for a header may be an example such as "<0.1,n.d.,cat"."""
    cells = filled(rows[index], column_kinds(rows)[1])
    values = [bool(marks(c) or is_missing(c) or _NOT_MEASURED.fullmatch(c)) for c in cells]
    is_odd = any(values) or _repeats(cells)
    # A label alone says little: the column "spam" may well hold "spam" and "ham".
    is_labelled = has_label(rows[index], sample(rows[index + 1 :]))
    return bool(cells) and (all(values) or (is_labelled and is_odd))


def settle_header(rows: list[Row], index: int, is_first: bool) -> tuple[int, list[int]]:
    """The index of the header, and the lines above it that could be the header as well.

    Row `index` is the last that passes for one. It gives way to a full row above it if it
    resembles an example, or if the user says that the header `is_first`.
    """
    length, (used, numeric), below = (
        usual_length(rows),
        column_kinds(rows),
        sample(rows[index + 1 :]),
    )
    rivals = [
        i
        for i, row in enumerate(rows[:index])
        if len(row.cells) == length
        and len(filled(row, used[1:])) == len(used) - 1 > 0
        and (share_of_values(row, numeric) < 0.5 or has_label(row, below))
    ]

    def resembles_example(index: int) -> bool:
        repeats = _repeats(filled(rows[index], numeric))
        return repeats or has_label(rows[index], below) or may_be_example(rows, index)

    while rivals and (is_first or resembles_example(index)):
        index = rivals.pop()
    return index, [rows[i].line for i in rivals]


def first_example(rows: list[Row], start: int) -> int:
    """Without a header, the first row: a lone first cell above `start` is a title, ",,cat" not."""
    length, below = usual_length(rows), sample(rows[start:])
    while start and len((row := rows[start - 1]).cells) == length:
        if row.extent() == 1 and not has_label(row, below):
            break
        start -= 1
    return start


def _repeats(cells: list[str]) -> bool:
    return len({*cells}) < len(cells)
