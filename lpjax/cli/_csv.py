"""Printing CSV that a spreadsheet can open safely."""

import csv
import os
import re
import sys
from collections.abc import Iterable

# Where a spreadsheet would start a formula, whichever delimiter it splits the line at.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])(?![+-]?[\d.]+(?:[eE][+-]?\d+)?\Z)")


def inert(text: str) -> str:
    """`text` with an apostrophe before anything that a spreadsheet would run."""
    return _FORMULA.sub(r"\1'", text)


def print_csv(header: list[str], rows: Iterable[list[str]]) -> None:
    """Print the cells as they are: text from elsewhere must have passed through `inert`."""
    try:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
