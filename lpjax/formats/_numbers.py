"""Reading rows of numbers."""

import contextlib
import math
import re
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lpjax.formats._text import COMMENT, lines, to_number

Floats = NDArray[np.float64]
_NUMBER_LIKE = re.compile(r"\s*[-+]?(\.?\d|(nan|inf|infinity)\b)", re.IGNORECASE)
_MISSING = re.compile(r"\s*(n/?a|null|none|\?|-|#.*)\s*", re.IGNORECASE)


def number_rows(path: Path) -> Iterator[tuple[str, Floats]]:
    """Yield the place and the finite values of each row below the header, if there is one."""
    body = dropwhile(lambda row: _is_header(row[1]), lines(path))
    rows = ((place, fields) for place, line in body if (fields := _fields(line)))
    first = list(islice(rows, 2))
    if len(first) == 2 and _numbers_the_columns(first[0][1], first[1][1]):
        raise ValueError(
            f"{first[0][0]}: this row may be the columns' numbers. If so, put a # before it. If "
            "it is data, write its first value as 0.0."
        )
    for place, fields in chain(first, rows):
        yield place, _values(place, fields)


def _fields(line: str) -> list[str]:
    line = COMMENT.split(line)[0].replace('"', "").rstrip(",; \t")
    if ";" in line:  # Spreadsheets separate with semicolons where the comma is the decimal mark.
        return line.replace(",", ".").split(";")
    return line.split("," if "," in line else None)


def _is_header(line: str) -> bool:
    """A row with anything like a number is data, so that a typo cannot shift the other rows."""
    # Between tabs, a name may hold spaces and digits.
    names = _fields(line.replace("\t", ",") if "\t" in line else line)
    return not any(_NUMBER_LIKE.match(x) or _MISSING.fullmatch(x) for x in names)


def _numbers_the_columns(first: list[str], second: list[str]) -> bool:
    """The header that pandas writes for an array, above values that are written otherwise."""
    counted = [field.strip() for field in first] == [str(n) for n in range(len(first))]
    return counted and len(first) > 1 and all("." in field for field in second)


def _values(place: str, fields: list[str]) -> Floats:
    with contextlib.suppress(ValueError):  # The loop below is slow, but says what is wrong.
        values = np.array(fields, dtype=float)
        if np.isfinite(values).all():
            return values
    numbers = [to_number(field) for field in fields]
    for column, (field, number) in enumerate(zip(fields, numbers, strict=True), start=1):
        if number is None or not math.isfinite(number):
            hint = " Write decimals with a point." if re.search(r"\d\s+-?\d", field) else ""
            raise ValueError(
                f"{place}: value {column} is {field.strip()[:40]!r}, not a finite number.{hint}"
            )
    return np.array(numbers)
