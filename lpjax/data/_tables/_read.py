"""From a file to a table: CSV, TSV and columns set apart by white space."""

import gzip
import os
import re
import unicodedata
import warnings
import zlib
from collections.abc import Sequence

from lpjax.data._decode import decode, is_unicode
from lpjax.data._idx import GZIP_MAGIC
from lpjax.data._limits import MOST_TABLE_BYTES
from lpjax.data._tables._comments import warn_if_commented_out
from lpjax.data._tables._layout import find_table
from lpjax.data._tables._table import Table

# Invisible marks, and the end-of-file mark of DOS.
_INVISIBLE = "\ufeff\u200b\x1a"


def read_table(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a table of at most 256 MiB, gzipped or not, finding its encoding, delimiter and header.

    Args:
        path: The file.
        decimal: "." or ",", where the numbers themselves do not settle the decimal mark.
        header: Whether the first row holds names, where it could be either.
        encoding: That of the text, such as "cp1251", if it is not UTF-8, UTF-16 or Windows-1252.
    """
    return read_expecting((), os.fspath(path), decimal, header, encoding)


def read_expecting(
    names: Sequence[str], path: str, decimal: str | None, header: bool | None, encoding: str | None
) -> Table:
    """As `read_table`, for a caller who knows `names` that a header would have."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    if not isinstance(header, bool | None):
        raise ValueError(f"header must be True, False or None, got {header!r}")
    with open(path, "rb") as file:
        try:
            source = gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP_MAGIC) else file
            content = source.read(MOST_TABLE_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"cannot read {path}: damaged gzip data ({error})") from None
    try:
        text = _text(content, encoding)
        if encoding is None and not is_unicode(content):
            _warn_of_guess(path, text)
        layout = find_table(text, header, names)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    for doubt in layout.doubts:
        warnings.warn(f"{path}: {doubt}", stacklevel=3)
    warn_if_commented_out(path, layout.rows)
    return Table(path, layout, decimal)


def _text(content: bytes, encoding: str | None) -> str:
    if len(content) > MOST_TABLE_BYTES:
        raise ValueError(f"it is larger than {MOST_TABLE_BYTES >> 20} MiB, the limit for a table")
    try:
        text = decode(content) if encoding is None else content.decode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding, as cp1251 and shift_jis are") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start + 1} does not fit the encoding {encoding}") from None
    if "\0" in text:
        raise ValueError("it is not plain text; save it as CSV in UTF-8")
    for mark in _INVISIBLE:
        text = text.replace(mark, "")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _warn_of_guess(path: str, text: str) -> None:
    if word := re.search(r"[A-Za-z]{0,12}[^\x00-\x7f][^\s,;|]{0,12}", text):
        warnings.warn(
            f"{path} is not UTF-8, and is read as Windows-1252, which gives {word[0]!r}. If that "
            "is wrong, give the encoding, such as cp1251 or shift_jis (--encoding for lpjax "
            "predict, data.encoding= for lpjax train, encoding= in Python).",
            stacklevel=4,
        )
