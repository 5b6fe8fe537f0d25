"""A table in delimited text. Its first rows give the layout, and pyarrow reads the cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from lpjax.data._limits import check_table_size
from lpjax.data._names import COMMENT, bare
from lpjax.data._tables._cells import kind_of, marks
from lpjax.data._tables._header import Row, Top, usual_length
from lpjax.data._tables._table import Table, holds, name_lines, warn

_DELIMITERS = "\t;,| "  # A tie goes to the earlier one. The last stands for any white space.
_SPACE_BYTES = b" \t\xc2\xe2\xe3"  # With these, the spaces of UTF-8 start.
_TOP_ROWS, _TOP_LINES, _TOP_CELLS, _TOP_BYTES = 100, 10_000, 20_000, 2**23


def parse(
    content: bytes, path: str, has_header: bool | None, names: Sequence[str], delimiter: str = ""
) -> Table:
    """Read UTF-8 whose lines end in LF. `names` are some that a header would have."""
    is_sheet = bool(delimiter)
    parts = np.array_split(np.frombuffer(content, np.uint8), 1 + len(content) // 2**18)
    line_count = sum(int(np.count_nonzero(part == 10)) for part in parts) + (content[-1:] != b"\n")
    check_table_size(line_count)
    end = len(content) if len(content) <= _TOP_BYTES else content.rfind(b"\n", 0, _TOP_BYTES)
    if end < 0:
        raise ValueError(f"its first line is longer than {_TOP_BYTES >> 20} MiB, the limit")
    start = b"".join(itertools.islice(io.BytesIO(content[:end]), _TOP_LINES))
    if declared := re.match(rb'"?sep=([ -~\t])"?[ \t;,]*(?=\n)', start, re.I):  # Excel's.
        delimiter, start = declared[1].decode(), start[declared.end() :]
    delimiter = delimiter or max(_DELIMITERS, key=lambda sign: _fitness(start, sign, names))
    rows, comments = _top_rows(start, delimiter)
    if not rows:
        raise ValueError("it holds no table")
    top = Top(rows)
    header = (
        None if has_header is False else _header(top, comments, delimiter, has_header, names, path)
    )
    first = header.line + header.span if header and header in rows else top.start.line
    if not (rows := [row for row in rows if row.line >= first]):
        raise ValueError(f"it has no rows below line {first - 1}")
    width = _width(header, rows)
    check_table_size(line_count, width)

    file = io.BytesIO(content)
    above = [n for n, line in enumerate(itertools.islice(file, first - 1), 1) if line.strip()]
    lines = np.arange(first, line_count + 1, dtype=np.int32)
    columns = _regular(content, file.tell(), delimiter, width)
    if columns is None or len(columns[0]) != len(lines):
        signs_rows = any(row.is_comment() for row in rows)
        tidy, kept, dropped = _tidy(_records(file, delimiter, first), delimiter, width, signs_rows)
        columns, lines, above = _columns(tidy, ",", width, True), np.array(kept), above + dropped

    cells = header and (header.cells + [""] * width)[:width]
    if cells and COMMENT.fullmatch(cells[0]):  # A sign alone is no name.
        cells[0] = ""
    table = Table(path, cells, columns, lines, header.line if header else 0, delimiter)
    table = table._without(table._empty_rows())
    table._skipped = [line for line in table._skipped if line < table._lines[-1]]
    texts = content.split(b"\n") if table._skipped else []
    table._hollow = [line for line in table._skipped if is_sheet or texts[line - 1].strip(b" ")]
    table._skipped += [line for line in above if line != table._header_line]
    if any(holds(columns[0], sign) for sign in "#%/"):
        _warn_if_commented_out(table)
    return table


def _regular(
    content: bytes, start: int, delimiter: str, width: int
) -> list[pa.ChunkedArray] | None:
    """The columns, unless comments, runs of spaces or quotes after a space call for `_tidy`."""

    def has(text: str) -> bool:
        return content.find(text.encode(), start) >= 0

    has_quotes = has('"')
    pads_quotes = has_quotes and has(' "') and any(has(f'{c} "') for c in f"{delimiter} \n")
    if width == 1 or pads_quotes or (delimiter == " " and has("\t")):
        return None
    try:
        columns = _columns(pa.py_buffer(content).slice(start), delimiter, width, has_quotes)
    except pa.ArrowInvalid:
        return None
    if delimiter == " ":
        has_gaps = any(pc.min(pc.binary_length(cells)).as_py() == 0 for cells in columns)
        if has_gaps or any(holds(columns[0], sign) for sign in "#%/"):
            return None
    spaces = _SPACE_BYTES.replace(delimiter.encode(), b"")
    is_padded = any(content.find(byte, start) >= 0 for byte in spaces)
    return [*map(pc.utf8_trim_whitespace, columns)] if is_padded else columns


def _columns(
    body: pa.Buffer, delimiter: str, width: int, has_quotes: bool
) -> list[pa.ChunkedArray]:
    names = [*map(str, range(width))]
    return arrow_csv.read_csv(
        body,
        arrow_csv.ReadOptions(column_names=names, block_size=max(2**20, 2**10 * min(width, 2**18))),
        arrow_csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False
        ),
        arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    ).columns


def _records(file: io.BytesIO, delimiter: str, line: int = 1) -> Iterator[Row]:
    """Every record, of which a blank line has no cells. A quote that merges rows is an error."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for text in map(bytes.decode, file):
            taken.append(" ".join(text.split()) + "\n" if delimiter == " " else text)
            yield taken[-1]

    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True):
            if len(taken) > 1 and _has_stray_quote(taken, delimiter, len(cells)):
                raise ValueError(
                    f"a quote opens on line {line} and runs on to line {line + len(taken) - 1}; "
                    "close it or remove it, or if it holds one cell, put that on one line"
                )
            yield Row(line, [*map(str.strip, cells)] if taken[0].strip() else [], len(taken))
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise ValueError(f"line {line} cannot be read, perhaps for a quote: {error}") from None


def _has_stray_quote(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether the `lines` of one record end their quote badly, or are rows without the quotes."""
    unpadded = lines if delimiter == " " else [re.sub('" +', '"', line) for line in lines]
    try:
        cells = next(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    numeric = [i for i, cell in enumerate(cells) if marks(cell.strip())]
    rows = [own for line in lines if len(own := line.split(delimiter)) >= width > 1]
    values = (sum(kind_of(row[i].strip(' "\n')) != "text" for i in numeric) for row in rows)
    return sum(2 * count >= len(numeric) for count in values) > 1


def _is_remark(row: Row, delimiter: str, width: int) -> bool:
    """Whether `row` is a comment. One that has the table's columns may be a row, as "# 2,9" is."""
    if delimiter == " ":
        return bool(COMMENT.match(row.cells[0]))
    return row.is_comment() and not (width > 1 and row.extent() <= width <= len(row.cells))


def _top_rows(start: bytes, delimiter: str) -> tuple[list[Row], list[Row]]:
    """The first rows, and the comments among them."""
    rows, plain, cells = [], [], 0
    for row in _records(io.BytesIO(start), delimiter):
        check_table_size(columns=len(row.cells))
        if any(row.cells):
            rows.append(row)
            plain += [] if _is_remark(row, delimiter, 0) else [row]
            cells += len(row.cells)
        if len(plain) >= (_TOP_ROWS if cells < _TOP_CELLS else 10):
            break
    width = _width(None, plain or rows) if rows else 0
    comments = [row for row in rows if _is_remark(row, delimiter, width)]
    return [row for row in rows if not _is_remark(row, delimiter, width)], comments


def _fitness(start: bytes, delimiter: str, names: Sequence[str]) -> tuple[int, ...]:
    """Whether `delimiter` gives columns and a header, and how many digits and rows then fit."""
    if delimiter != " " and delimiter.encode() not in start:
        return (0,)
    try:
        rows = _top_rows(start, delimiter)[0]
    except ValueError:  # A stray quote must not let another delimiter win.
        return _fitness(start.replace(b'"', b""), delimiter, names) if b'"' in start else (1, 1)
    if not rows or (length := usual_length(rows)) == 1:
        return (0,)
    fitting = [row for row in rows if len(row.cells) == length]
    values = [cell for row in fitting for cell in row.cells if kind_of(cell) != "text"]
    digits = sum(map(str.isdigit, "".join(values)))
    is_named = {*map(bare, names)} & {bare(cell) for row in fitting for cell in row.cells}
    # Spaces are in titles and in names as well, so a line of words says nothing for them.
    has_header = delimiter != " " and (is_named or (digits and Top(rows).candidates))
    return 1, bool(has_header), digits, len(fitting)


def _header(
    top: Top,
    comments: list[Row],
    delimiter: str,
    wanted: bool | None,
    names: Sequence[str],
    path: str,
) -> Row | None:
    width = _width(None, top.full)
    # `numpy.savetxt` puts the names into the last comment above the rows.
    for line, cells, _ in [row for row in comments if row.line < top.start.line][-1:]:
        words = " ".join(cells).lstrip("#%/").split()
        words = cells if delimiter == " " and len(words) < width else words
        is_named = {*map(bare, words)} & {*map(bare, names)}
        fits = len(words) == width and not any(map(marks, words))
        if (
            fits
            and not (top.candidates and top.kinds)
            and (is_named or not top.header(names, False, path))
        ):
            return Row(line, words)
    if header := top.header(names, bool(wanted), path):
        return header
    top.check_no_header(path)
    for title in [row for row in top.rows if row.line < top.start.line][-1:]:
        is_prose = any(" " in cell or marks(cell) for cell in title.cells)
        count = sum(map(bool, title.cells))
        if count > 1 and (delimiter != " " or abs(count - width) == 1) and not is_prose:
            raise _miscount(title.line, count, width)
        whole = (cell.lstrip("+-").isdigit() for row in top.full for cell in row.cells)
        if (delimiter, width, len(title.cells)) == (",", 2, 1) and all(whole):
            raise ValueError(
                f"line {top.start.line} may hold two numbers or one with a decimal comma; name "
                "both columns, or use decimal points"
            )
    return None


def _miscount(line: int, names: int, width: int) -> ValueError:
    return ValueError(
        f"line {line} has {names} names, but the rows have {width} columns; if the first holds "
        "row names, as from R's write.table, give it a name too"
    )


def _width(header: Row | None, rows: list[Row]) -> int:
    """The number of columns. The header must name them all, and have no units below it."""
    length = usual_length(rows)
    width = max(row.extent() for row in rows if len(row.cells) == length)
    if header is None:
        return width
    if len(header.cells) == width - 1:
        raise _miscount(header.line, width - 1, width)
    first, *others = rows
    numeric = [i for i in range(length) if all(marks("".join(r.cells[i : i + 1])) for r in others)]
    words = [i for i, cell in enumerate(first.cells) if kind_of(cell) == "text"]
    if others and not any(map(marks, first.cells)) and {*words} & {*numeric}:
        raise ValueError(
            f"line {first.line} is below the header but has no number; if it holds units or a "
            f"remark, delete it, and if it is the header, delete line {header.line}"
        )
    return max(width, header.extent())


def _tidy(
    records: Iterator[Row], delimiter: str, width: int, signs_rows: bool
) -> tuple[pa.Buffer, list[int], list[int]]:
    """The records as plain CSV, the lines that they came from, and the lines that are comments."""
    out, kept, dropped = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), [], []
    writer = csv.writer(out)
    for row in records:
        if row.cells == [""] and width == 1:
            raise ValueError(f"on line {row.line}, the cell is empty")
        cells = row.cells if any(row.cells) else [""] * width
        is_remark = any(cells) and _is_remark(row, delimiter, width)
        # Where rows start with the sign, a line of numbers with another length is a faulty row.
        if is_remark and not (signs_rows and any(marks(bare(cell)) for cell in cells)):
            dropped.append(row.line)
        elif len(cells) < width or any(cells[width:]):
            raise ValueError(f"the table has {width} columns, but line {row.line} has {len(cells)}")
        else:
            writer.writerow(cells[:width])
            kept.append(row.line)
    return pa.py_buffer(out.detach().getvalue()), kept, dropped


def _warn_if_commented_out(table: Table) -> None:
    """A sign in front of every row is part of its first cell. In front of some, it may not be."""
    signed = table._matches(0, "^(#|% |// )")
    if signed.any() and not signed.all():
        is_code = table._matches(0, r"(?i)^#([\da-f]*|n/a|\w+(/0)?[!?])$")  # As #12 and #ff0000.
        if lines := table._lines[signed & ~is_code].tolist():
            warn(
                f"{table._path}, {name_lines(lines)}: what starts like a comment has the table's "
                "columns, and is read as a row. To leave it out, delete it."
            )
