"""From a text to its records, without letting stray quotes merge rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from lpjax.data._tables._header import Row
from lpjax.data._tables._numbers import is_missing, marks


def split(text: str, delimiter: str) -> Iterator[Row]:
    """Every record. A blank line has no cells, and a line of two quotes has one empty cell."""
    lines = io.StringIO(text).readlines()
    if delimiter == " ":
        lines = [" ".join(line.split()) + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            cells, last = [cell.strip() for cell in cells], reader.line_num
            if last > line and _has_stray_quote(lines[line - 1 : last], delimiter, cells):
                raise ValueError(
                    f"a quote opens on line {line} and runs on to line {last}; close it or remove "
                    "it, or if it holds one cell, put that on one line"
                )
            yield Row(line, cells if len(cells) > 1 or lines[line - 1].strip() else [])
            line = last + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line} cannot be read, perhaps for an open quote: {error}"
        ) from None


def name_lines(lines: Iterable[int]) -> str:
    """Rising line numbers as "line 4" or "lines 1 to 3, 7 and 9"."""
    runs: list[list[int]] = []
    for line in lines:
        if runs and line == runs[-1][-1] + 1:
            runs[-1].append(line)
        else:
            runs.append([line])
    parts: list[str] = []
    for run in runs[:10]:
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    *others, last = parts + [f"{sum(map(len, runs[10:]))} more"] * (len(runs) > 10)
    if others:
        return f"lines {', '.join(others)} and {last}"
    return f"line{'s' * (len(runs[0]) > 1)} {last}"


def _has_stray_quote(lines: list[str], delimiter: str, cells: list[str]) -> bool:
    """Whether the `lines` of one record end their quote badly, or are rows without the quotes."""
    unpadded = lines if delimiter == " " else [re.sub('" +', '"', line) for line in lines]
    try:
        next(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    numeric = [index for index, cell in enumerate(cells) if marks(cell)]

    def is_row(line: str) -> bool:
        own = [cell.strip(' "\n') for cell in line.split(delimiter)]
        if not len(own) >= len(cells) > 1:
            return False
        return 2 * sum(bool(marks(own[i])) or is_missing(own[i]) for i in numeric) >= len(numeric)

    return sum(map(is_row, lines)) > 1
