"""Rows without numbers that are neither header nor title: units, and examples with gaps."""

import re

from lpjax.data._tables._header import Row, column_kinds, filled, sample, usual_length
from lpjax.data._tables._numbers import is_missing, marks

_SYMBOL = (
    r"(?:[nuµμmcdhkMG]?(?:m|s|g|l|L|Hz|N|Pa|J|Wh?|V|A|eV|mol|rad|bar)|[KCFTch]|°[CF]?|%|deg[CF]?"
    r"|sec|min|hr|yr|ft|in|lbs?|mph|psi|rpm|pp[mb]|dB|px|kcal|USD|EUR|[$€£]"
    r"|(?:milli|centi|kilo)?(?:met(?:er|re)|gram|second)s|minutes|hours|days|years)\^?-?[23²³]?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|-|(?:1/)?{_SYMBOL}(?:[/*· ]{_SYMBOL})*")
_NOT_MEASURED = re.compile(r"[<>≤≥~≈]=? ?(?:-?[\d.,]+|lo[dq])|n[./]? ?[ad]\.?", re.I)


def recurs(row: Row, column: int, others: list[Row]) -> bool:
    return any(other.cells[column : column + 1] == [row.cells[column]] for other in others)


def may_be_example(rows: list[Row], index: int) -> bool:
    """Whether a row that passes for a header may be an example such as "<0.1,n.d.,cat"."""
    row, below = rows[index], sample(rows[index + 1 :])
    cells = filled(row, column_kinds(rows)[1])
    values = [bool(marks(c) or is_missing(c) or _NOT_MEASURED.fullmatch(c)) for c in cells]
    words = (i for i, cell in enumerate(row.cells) if cell and not marks(cell))
    # A label alone says little: the column "spam" may well hold "spam" and "ham".
    has_label = any(recurs(row, i, below) for i in words)
    is_odd = any(values) or len({*cells}) < len(cells)
    return bool(cells) and (all(values) or (has_label and is_odd))


def names_above(rows: list[Row], index: int) -> int:
    """The index of the header, where row `index` passes for it but may only stand below it."""
    if index == 0:
        return index
    used, numeric = column_kinds(rows)
    above = rows[index - 1]
    has_names = len(filled(above, used[1:])) == len(used) - 1 and not any(map(marks, above.cells))
    if not has_names or len(above.cells) != usual_length(rows):
        return index
    # A capital by itself is as often a name as a unit.
    cells = [cell for cell in filled(rows[index], numeric) if len(cell) > 1 or not cell.isupper()]
    has_units = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)
    return names_above(rows, index - 1) if has_units or may_be_example(rows, index) else index


def first_example(rows: list[Row], start: int) -> int:
    """Without a header, the first row: one such as ",,cat" above `start` is no title."""
    if start == 0:
        return start
    length, (used, numeric) = usual_length(rows), column_kinds(rows)
    below = [row for row in sample(rows[start:]) if len(row.cells) == length]

    def belongs(row: Row, column: int) -> bool:
        holds_ids = len({other.cells[column] for other in below}) == len(below)
        return (
            column in used and column not in numeric and (holds_ids or recurs(row, column, below))
        )

    while start and len((row := rows[start - 1]).cells) == length:
        if not any(belongs(row, column) for column in range(length) if row.cells[column]):
            break
        start -= 1
    return start
