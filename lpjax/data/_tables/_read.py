"""From a file of any format, or a DataFrame, to a `Table`."""

import bz2
import copy
import gzip
import io
import lzma
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from lpjax.data._decode import decode, is_unicode
from lpjax.data._limits import check_table_size
from lpjax.data._tables._table import Table, warn
from lpjax.data._tables._text import parse
from lpjax.data._tables._typed import from_columnar, from_frame, read_sheet

Source = Any  # A path, or what `pyarrow.table` takes.
_STREAMS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zX": lzma.open}
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_INVISIBLE = "\ufeff\u200b\x1a"  # The last is the end-of-file mark of DOS.
# RuntimeError is that of an encrypted archive.
_DAMAGE = EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error


def read_table(
    path: Source,
    *,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a table of at most 512 MiB, finding its format, delimiter and header.

    If several lines could be the header, as with names above units, `header=True` takes the first.
    By default the last is taken with a warning, unless it resembles an example.

    Args:
        path: A file of delimited text, `.xlsx`, Parquet or Feather, compressed or not; or a
            DataFrame, or a dict of columns.
        decimal: "." or ",", where the numbers themselves do not settle the decimal mark.
        header: Whether the first row holds names, where it could be either.
        encoding: That of the text, such as "cp1251", if it is not UTF-8, UTF-16 or Windows-1252.
        sheet: The name of a workbook's sheet, if it is not the first.
    """
    return read_expecting((), path, decimal, header, encoding, sheet)


def read_expecting(
    names: Sequence[str],
    source: Source,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """As `read_table`, for a caller who knows `names` that a header would have."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    if not isinstance(header, bool | None):
        raise ValueError(f"header must be True, False or None, got {header!r}")
    if isinstance(source, Table):
        return copy.copy(source)
    is_file = isinstance(source, str | os.PathLike)
    path = os.path.expanduser(source) if is_file else f"the {type(source).__name__}"
    idle = {"sheet": sheet, "header": header, "encoding": encoding}
    with open(path, "rb") if is_file else io.BytesIO() as file:
        try:
            if not is_file:
                table = from_frame(source, path)
            elif (content := _unpack(file)).startswith((b"PAR1\x15", b"ARROW1\0")):
                table = from_columnar(content, path)
            elif content.startswith(_ZIP):
                _checked(zipfile.ZipFile(io.BytesIO(content)))
                title, content, unclear = read_sheet(content, sheet, decimal, path)
                content = _utf8(content, None, path)
                table = parse(content, f"{path}, sheet {title!r}", header, names, ",")
                table._unclear, idle = unclear, {"encoding": encoding}
            else:
                table = parse(_utf8(content, encoding, path), path, header, names)
                idle = {"sheet": sheet}
        except (ValueError, pa.ArrowException) as error:
            raise ValueError(f"cannot read {path}: {error}") from None
        except _DAMAGE as error:
            raise ValueError(f"cannot read {path}: damaged data ({error})") from None
    if not any(map(table._is_text, range(len(table._columns)))):
        idle["decimal"] = decimal
    if given := [f"{key}={value!r}" for key, value in idle.items() if value is not None]:
        raise ValueError(f"{given[0]} has no effect on {path}, whose format has no such choice")
    table._decimal = decimal
    return table


def _unpack(file: Any) -> bytes:
    """The bytes of a file, or of the one file inside it."""
    start = file.peek(4)
    opener = next((f for magic, f in _STREAMS.items() if start.startswith(magic)), None)
    size = 0 if opener else os.fstat(file.fileno()).st_size  # That of a pipe is 0 as well.
    check_table_size(size=size)
    content = file.read(size) if size else _limited(opener(file) if opener else file)
    if content.startswith(_ZIP):
        archive = zipfile.ZipFile(io.BytesIO(content))
        hidden = re.compile(r"(^|/)(\.|__MACOSX/|$)")
        members = [name for name in archive.namelist() if not hidden.search(name)]
        if "xl/workbook.xml" not in members:
            if len(members) != 1:
                raise ValueError(f"it holds {len(members)} files, {members[:5]}; unpack the table")
            content = _limited(_checked(archive).open(members[0]))
    return content


def _limited(file: Any) -> bytes:
    content = io.BytesIO()
    while piece := file.read(2**22):
        check_table_size(size=content.tell() + len(piece))
        content.write(piece)
    return content.getvalue()


def _checked(archive: zipfile.ZipFile) -> zipfile.ZipFile:
    check_table_size(size=sum(member.file_size for member in archive.filelist))
    if any(member.compress_type > zipfile.ZIP_DEFLATED for member in archive.filelist):
        raise ValueError("it is not compressed in the usual way; unpack it")  # Those are unbounded.
    return archive


def _utf8(content: bytes, encoding: str | None, path: str) -> bytes:
    """The text without what differs from one system to the next."""
    if content.startswith(_OLD_EXCEL):
        raise ValueError("it is an .xls file, or has a password; save it as plain .xlsx or CSV")
    if encoding is not None or not content.isascii() or b"\x1a" in content:
        try:
            text = decode(content) if encoding is None else content.decode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding, as cp1251 is") from None
        except UnicodeDecodeError as error:
            raise ValueError(f"byte {error.start + 1} does not fit {encoding}") from None
        if encoding is None and "\0" not in text and not is_unicode(content):
            word = re.search(r"[A-Za-z]{0,12}[^\x00-\x7f][^\s,;|]{0,12}", text)
            warn(
                f"{path} is not UTF-8, and is read as Windows-1252, which gives "
                f"{word and word[0]!r}. If that is wrong, give the encoding, such as cp1251 "
                "(--encoding for lpjax predict, data.encoding= for lpjax train, encoding= in "
                "Python)."
            )
        for mark in _INVISIBLE:
            text = text.replace(mark, "")
        content = unicodedata.normalize("NFC", text).encode()
    if b"\0" in content:
        raise ValueError("it is not plain text; save it as CSV in UTF-8")
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content
