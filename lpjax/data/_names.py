"""When two names are the same."""

import re
import unicodedata

COMMENT = re.compile(r"(?:#+|%|//)(\s|$)")


def fold(name: str) -> str:
    """`name` without what does not count in comparing: letter case and runs of spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def bare(name: str) -> str:
    """`name` folded, without a sign in front that may start a comment or be part of "% fat"."""
    return fold(name[sign.end() :] if (sign := COMMENT.match(name)) else name)
