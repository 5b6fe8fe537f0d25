"""Text as editors and spreadsheets save it."""

import re
from collections.abc import Iterator
from pathlib import Path

from lpjax.data.internal import decode

# Typographic minus signs and spaces, invisible marks, and the end-of-file mark of DOS.
_PLAIN = str.maketrans("\u2212\u2013\u00a0", "-- ", "\ufeff\u200b\x1a")
# A spreadsheet's error values are bad data. Taken for comments, they would shift the rows below.
# So are Microsoft C's "1.#QNAN" and "1.#INF", which would read as 1.
COMMENT = re.compile(r"(?<!\d\.)#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)")


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the place, for messages, and the text of each line that is not blank or a comment."""
    for number, line in enumerate(re.split("\r\n|\r|\n", _read(path)), start=1):
        text = line.translate(_PLAIN).strip()
        if text and not (COMMENT.match(text) or text.startswith(("%", "//"))):
            yield f"{path}, line {number}", text


def _read(path: Path) -> str:
    try:
        text = decode(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if "\0" in text:
        raise ValueError(f"{path} is not a text file. Save it as plain text in UTF-8.")
    return text


def to_number(text: str) -> float | None:
    """The value of a number as C or Fortran print it, or None if `text` is something else."""
    try:
        return float(text.lower().replace("d", "e"))
    except ValueError:
        return None
