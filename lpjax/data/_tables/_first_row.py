"""First rows that may be a header, an example, or neither."""

from collections.abc import Sequence

from lpjax.data._tables._header import Row, sample, usual_length
from lpjax.data._tables._lookalikes import may_be_example, recurs
from lpjax.data._tables._names import bare
from lpjax.data._tables._numbers import is_missing, marks, to_number

_SAY_HEADER = (
    "say whether it is a header (--header true or false for lpjax predict, data.header= for "
    "lpjax train, header= in Python)"
)
_ROW_NAMES = (
    "; if the first holds row names, as from R's write.table, give it a name too, or write the "
    "file with row.names=FALSE"
)
_FAR = 10  # In ranges of the rest of the column.


def find_named(rows: list[Row], start: int, names: Sequence[str], is_sure: bool) -> int | None:
    """The index of the last row up to `start` that has `names`, or one of them that is a word.

    Unless there `is_sure` to be a header, row `start` may be an example that only looks like one.
    """
    wanted, length = {bare(name) for name in names}, usual_length(rows)
    for index in range(min(start, len(rows) - 2), -1, -1) if wanted else ():
        row = rows[index]
        found = {i: name for i, cell in enumerate(row.cells) if (name := bare(cell)) in wanted}
        has_names = {*found.values()} == wanted or not all(map(marks, found.values()))
        if not has_names or not length - 1 <= row.extent() <= length:
            continue
        if index == start and not is_sure and all(recurs(row, i, rows[start + 1 :]) for i in found):
            raise _names_or_row(row)
        return index
    return None


def check_no_example(rows: list[Row], index: int) -> None:
    """Raise if the row that passes for the header may be an example."""
    if may_be_example(rows, index):
        raise _names_or_row(rows[index])


def check_header(header: Row, rows: list[Row], width: int) -> None:
    """Raise if the header is one name short, or has a row of units below it."""
    if len(header.cells) == width - 1:
        raise _miscount(header.line, width - 1, width)
    first, *others = sample(rows)
    has_words = not any(map(marks, first.cells)) and not all(map(is_missing, first.cells))
    if has_words and others and all(any(map(marks, row.cells)) for row in others):
        raise ValueError(
            f"line {first.line} is below the header but has no number; if it holds units or a "
            "remark, delete it"
        )


def check_no_header(above: list[Row], rows: list[Row], delimiter: str, width: int) -> None:
    """Raise if a table that seems to have no header may have one after all."""
    first, *others = sample(rows)
    if _numbers_the_columns(first, others):
        raise ValueError(f"line {first.line} may number the columns or be a row; {_SAY_HEADER}")
    if _stands_out(first, rows[1:]):
        raise ValueError(
            f"the numbers of line {first.line} lie far outside their columns, so they may be "
            f"names; {_SAY_HEADER}"
        )
    if not above:
        return
    line, title = above[-1]
    names = sum(map(bool, title))
    is_prose = any(" " in cell or marks(cell) for cell in title)
    if names > 1 and (delimiter != " " or abs(names - width) == 1) and not is_prose:
        raise _miscount(line, names, width)
    whole = (cell.lstrip("+-").isdigit() for row in rows for cell in row.cells)
    if (delimiter, width, len(title)) == (",", 2, 1) and all(whole):
        raise ValueError(
            f"line {first.line} may hold two numbers or one with a decimal comma; name both "
            "columns, or use decimal points"
        )


def _miscount(line: int, names: int, width: int) -> ValueError:
    advice = _ROW_NAMES * (names == width - 1)
    return ValueError(f"line {line} has {names} names, but the rows have {width} columns{advice}")


def _names_or_row(row: Row) -> ValueError:
    return ValueError(f"line {row.line} may name the columns or be a row; {_SAY_HEADER}")


def _numbers_the_columns(first: Row, others: list[Row]) -> bool:
    """Whether `first` is 0, 1, ..., as pandas names columns, and too long or odd for an example."""
    columns = [i for i, cell in enumerate(first.cells) if marks(cell)]
    counts = all(first.cells[i] == str(number) for number, i in enumerate(columns))
    if not counts or len(columns) < 2 or len(others) < 2:
        return False
    return len(columns) > 4 or not all(
        any(cell.lstrip("+-").isdigit() for row in others for cell in row.cells[i : i + 1])
        for i in columns
    )


def _stands_out(first: Row, others: list[Row]) -> bool:
    """Whether most numbers of `first` are far from their columns, and no row shares its words."""
    others = [row for row in others if len(row.cells) == len(first.cells)]
    words = [i for i, cell in enumerate(first.cells) if cell and not marks(cell)]
    if len(others) < (2 if words else 5) or any(recurs(first, i, others) for i in words):
        return False
    far, some = [], sample(others)
    for index, cell in enumerate(first.cells):
        column = [cell, *(row.cells[index] for row in some)]
        if all(found := list(map(marks, column))):
            value, *rest = (to_number(c, mark[0]) for c, mark in zip(column, found, strict=True))
            low, high = min(rest), max(rest)
            far.append(max(low - value, value - high) > _FAR * (high - low) > 0)
    return 2 * sum(far) > len(far) > 1
