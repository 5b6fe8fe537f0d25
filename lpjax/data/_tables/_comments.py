"""Telling comments from rows and headers that only start like them."""

import re
import warnings

from lpjax.data._tables._header import Row, find_header, usual_length
from lpjax.data._tables._names import COMMENT, bare
from lpjax.data._tables._numbers import is_missing, marks
from lpjax.data._tables._records import name_lines

_CODE = re.compile(r"#[\da-f]*", re.I)  # Such as #12 and #ff0000.


def set_comments_aside(rows: list[Row], delimiter: str) -> tuple[list[Row], list[Row]]:
    """Return the rows and the comments. Dropping a row such as "# 2,9" would shift the rest."""
    comments = {row.line: row for row in rows if _starts_as_comment(row, delimiter)}
    plain = [row for row in rows if row.line not in comments]
    if comments and delimiter != " " and (length := usual_length(plain or rows)) > 1:
        header = find_header(plain)[0] if plain else None
        top = header or next((row for row in plain if len(row.cells) == length), rows[-1])
        width = max(row.extent() for row in plain or rows if len(row.cells) == length)
        if header is None and (names := _last_names(comments, top.line, width)):
            header = top = names
        signs_rows = False
        for row in list(comments.values()):
            is_below = row.line > top.line or (header is None and any(map(marks, row.cells)))
            if is_below and len(row.cells) >= width and row.extent() <= length:
                del comments[row.line]
                top, signs_rows = min(top, row), True
        # Where rows start with the sign, a line of numbers with another length is a faulty row.
        for row in list(comments.values()) if signs_rows else ():
            if row.line > top.line and any(marks(bare(cell)) for cell in row.cells):
                del comments[row.line]
    return [row for row in rows if row.line not in comments], list(comments.values())


def warn_if_commented_out(path: str, rows: list[Row]) -> None:
    """A sign in front of every row is part of its first cell. In front of some, it may not be."""
    signed = [row for row in rows if row.cells[0].startswith(("#", "% ", "// "))]
    lines = [r.line for r in signed if not (_CODE.fullmatch(r.cells[0]) or is_missing(r.cells[0]))]
    if lines and len(signed) < len(rows):
        warnings.warn(
            f"{path}, {name_lines(lines)}: what starts like a comment has the table's columns, "
            "and is read as a row. To leave it out, delete it.",
            stacklevel=4,
        )


def _last_names(comments: dict[int, Row], line: int, width: int) -> Row | None:
    """The last comment above `line` that has a word for each column."""
    above = (row for row in reversed(comments.values()) if row.line < line)
    return next((r for r in above if r.extent() == width and not any(map(marks, r.cells))), None)


def _starts_as_comment(row: Row, delimiter: str) -> bool:
    """Rows such as "#N/A,1", "#ff0000,1" and "#,1" do not."""
    if not (sign := COMMENT.match(row.cells[0])):
        return False
    return delimiter == " " or bool(sign[1]) or not any(map(marks, row.cells))


def commented_header(
    comments: list[Row], first_line: int, width: int, delimiter: str
) -> Row | None:
    """The names in the last comment above the rows, which is where `numpy.savetxt` puts them."""
    for line, (marked, *others) in [row for row in comments if row.line < first_line][-1:]:
        first = marked.lstrip("#%/").strip()
        names = [first, *others] if first or len(others) < width else others
        if len(names) == 1:
            names = first.split()
        if len(names) == width and not any(map(marks, names)):
            keeps_sign = delimiter != " " and first and names[0] == first  # As in "% fat".
            return Row(line, [marked, *names[1:]] if keeps_sign else names)
    return None
