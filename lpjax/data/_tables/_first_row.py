"""First rows that may be a header, an example, or neither."""

from collections.abc import Sequence

from lpjax.data._tables._header import Row, sample, usual_length
from lpjax.data._tables._lookalikes import has_label, may_be_example, recurs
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
            f"remark, delete it, and if it is the header, delete line {header.line}"
        )


def check_no_counting(rows: list[Row]) -> list[str]:
    """Raise if the first row is 0, 1, 2, ..., as pandas names columns. Fewer give a warning."""
    first, *others = sample(rows)
    numbers = [cell for cell in first.cells if marks(cell)]
    counts = numbers and all(cell == str(number) for number, cell in enumerate(numbers))
    if not counts or not others or has_label(first, others):
        return []
    doubt = f"line {first.line} may number the columns or be a row"
    if len(numbers) > 2 or not first.cells[0]:  # The index of pandas has no name.
        raise ValueError(f"{doubt}; {_SAY_HEADER}")
    if all(recurs(first, index, others) for index in range(len(first.cells))):
        return []
    return [f"{doubt}, and is read as a row; {_SAY_HEADER}."]


def check_no_header(above: list[Row], rows: list[Row], delimiter: str, width: int) -> None:
    """Raise if a table that seems to have no header may have one after all."""
    first = rows[0]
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


def _stands_out(first: Row, others: list[Row]) -> bool:
    """Whether most numbers of `first` are far from their columns, and no row shares its words."""
    others = [row for row in others if len(row.cells) == len(first.cells)]
    words = [i for i, cell in enumerate(first.cells) if cell and not marks(cell)]
    if len(others) < (2 if words else 5) or has_label(first, others):
        return False
    far, some = [], sample(others)
    for index, cell in enumerate(first.cells):
        column = [cell, *(row.cells[index] for row in some)]
        if all(found := list(map(marks, column))):
            value, *rest = (to_number(c, mark[0]) for c, mark in zip(column, found, strict=True))
            low, high = min(rest), max(rest)
            far.append(max(low - value, value - high) > _FAR * (high - low) > 0)
    return 2 * sum(far) > len(far) > 1
