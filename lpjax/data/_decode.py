"""Bytes to text, as editors and spreadsheets save it."""

import codecs


def decode(content: bytes) -> str:
    """Read UTF-16 with a byte-order mark, UTF-8, or else Windows-1252. Binary data keeps a NUL."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            return content.decode("utf-16")
        except UnicodeDecodeError:
            raise ValueError("its UTF-16 text is cut short or damaged") from None
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")
