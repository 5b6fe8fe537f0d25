"""Reading rows of numbers."""

import contextlib
import math
import re
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lpjax.formats._text import COMMENT, lines, to_number

Floats = NDArray[np.float64]
_MISSING = re.compile(r"\s*(n/?a|null|none|\?|-|#.*)\s*", re.IGNORECASE)


def number_rows(path: Path) -> Iterator[tuple[str, Floats]]:
    """Yield the place and the finite values of each row below the header, if there is one."""
    rows = ((place, _fields(line)) for place, line in lines(path))
    for place, fields in dropwhile(lambda row: _is_header(row[1]), rows):
        if fields:
            yield place, _values(place, fields)


def _fields(line: str) -> list[str]:
    line = COMMENT.split(line)[0].replace('"', "").rstrip(",; \t")
    if ";" in line:  # Spreadsheets separate with semicolons where the comma is the decimal mark.
        return line.replace(",", ".").split(";")
    return line.split("," if "," in line else None)


def _is_header(fields: list[str]) -> bool:
    """A row with even one number is data, so that a typo in it cannot shift the other rows."""
    return all(to_number(x) is None and not _MISSING.fullmatch(x) for x in fields)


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
