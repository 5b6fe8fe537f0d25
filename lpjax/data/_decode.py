"""Bytes to text, as editors and spreadsheets save it."""

import codecs


def is_unicode(content: bytes) -> bool:
    """Whether `decode` can tell the encoding, and need not fall back on Windows-1252."""
    try:
        content.decode("utf-8")
    except UnicodeDecodeError:
        return content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return True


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
