"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Iterable

_PLAIN = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
_NOT_FINITE = re.compile(
    r"[+-]?(nan|inf|infinity)|(?-i:na|NA)|#?n/a|null|none|#\w+(/0)?[!?]|-|\?", re.I
)


def _pattern(mark: str, separators: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+|\d+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[ed][+-]?\d+)?", re.I)


_PATTERNS = {".": _pattern(".", ", '"), ",": _pattern(",", ". '")}
_OTHER = {".": ",", ",": "."}
_FOR_FLOAT = {mark: str.maketrans(mark + "dD", ".ee", _OTHER[mark] + " '") for mark in _OTHER}


def marks(cell: str) -> str:
    """The decimal marks with which `cell` is a number: both for "12" and for "1,234"."""
    cell = cell.translate(_PLAIN)
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether `cell` is empty, or one of the words that stand where a number should."""
    return not cell or bool(_NOT_FINITE.fullmatch(cell))


def to_number(cell: str, mark: str) -> float:
    return float(cell.translate(_PLAIN).translate(_FOR_FLOAT[mark]))


def is_unclear(cell: str) -> bool:
    """Whether the value of `cell` depends on the decimal mark, as that of "1,234" does."""
    return ("." in cell or "," in cell) and len(marks(cell)) == 2


def first_thousand(column: list[str], mark: str) -> int | None:
    """The place of the first cell like "1.200" among bare whole numbers, if it may be 1200.

    A program that writes "95" would write 1.2 without zeros at its end. Without such zeros, the
    doubt is real where "1.234" would be under a hundredth of a whole number in its column.
    """
    form = re.compile(rf"[+-]?(\d+|[1-9]\d{{0,2}}[{mark}]\d{{3}})")
    if not all(map(form.fullmatch, column)):
        return None
    marked = [cell for cell in column if mark in cell]
    if not 0 < len(marked) < len(column):
        return None
    largest = max(abs(float(cell)) for cell in column if mark not in cell)
    is_unsure = any(c.endswith("0") or 100 * abs(to_number(c, mark)) < largest for c in marked)
    return column.index(marked[0]) if is_unsure else None


def find_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that allows only one."""
    return next((found for cell in cells if len(found := marks(cell)) == 1), None)


def shows_grouping(cells: Iterable[str], mark: str) -> bool:
    """Whether any cell surely sets off its thousands by the mark that is not the decimal one."""
    return any(_OTHER[mark] in cell and marks(cell) == mark for cell in cells)
