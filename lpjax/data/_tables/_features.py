"""The kind of each column, and its values as its `ColumnEncoding` takes them."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from lpjax.data._columns import ColumnEncoding
from lpjax.data._labels import MISSING
from lpjax.data._names import fold
from lpjax.data._tables._cells import TRUTHS, is_missing, kind_of, usual_kind
from lpjax.data._tables._dates import read_dates
from lpjax.data._tables._numbers import Numbers
from lpjax.data._tables._table import Table, warn

AS_CATEGORIES = "name it in data.categories=[COLUMN] (categories= in Python)"
_SAMPLE, _COUNTED, _FEW, _MOST_CATEGORIES = 100, 1000, 20, 100
Values = NDArray[np.float64]


def find_kind(table: Table, index: int) -> str:
    """That of most cells of a column: number, amount, date, boolean, text, or missing."""
    if not table._is_text(index):
        return "missing" if np.isnan(table._columns[index].to_numpy()).all() else "number"
    count = min(len(table), _SAMPLE if table.width < 1000 else 10)
    sample = (table._cell(i * len(table) // count, index) for i in range(count))
    kinds = {*map(kind_of, sample)} - {"missing"}
    if kinds in ({"number"}, {"amount"}, {"date"}):  # Reading them checks every cell.
        return kinds.pop()
    kind = usual_kind(counts := count_kinds(table, index))
    is_mixed = counts["boolean"] + counts["missing"] < counts.total()  # As yes, no and maybe.
    return "text" if kind == "boolean" and is_mixed else kind


def count_kinds(table: Table, index: int) -> Counter[str]:
    """The number of cells of each kind. Beyond the commonest cells, it is estimated."""
    cells, codes = table._distinct(index)
    order = np.argsort(-(counts := np.bincount(codes)), kind="stable")
    rare, step = order[_COUNTED:], 1 + len(order) // (2 * _COUNTED)
    counts[rare] *= step
    kinds = Counter[str]()
    for code in (*order[:_COUNTED], *np.random.default_rng(0).permutation(rare)[::step]):
        kinds[kind_of(cells[code].as_py())] += int(counts[code])
    return kinds


def why_no_input(table: Table, index: int, kind: str) -> str | None:
    """Why a network could learn nothing from a column."""
    if kind != "text":
        return "is empty" if kind == "missing" else None
    cells, codes = table._distinct(index)
    counts = np.bincount(codes)
    if (blank := cells.index("").as_py()) >= 0:
        counts[blank] = 0
    kinds, rows = np.count_nonzero(counts), counts.sum()
    is_spread = 2 * np.sort(counts)[-_MOST_CATEGORIES:].sum() < rows
    if is_spread or kinds > min(0.9 * rows, max(_FEW, rows / 2)):
        example = cells[int(counts.argmax())].as_py()[:40]
        return (
            f"has {kinds} different texts in {rows} rows, such as {example!r}, so it holds "
            f"identifiers or free text; if they are categories, {AS_CATEGORIES}"
        )
    return None


def learn(
    table: Table,
    index: int,
    kind: str,
    train: NDArray[np.intp],
    match_case: bool,
    day_first: bool | None,
    usual_order: bool | None,
) -> tuple[ColumnEncoding, Values]:
    """The encoding that the rows `train` give a column of text, and its values in all rows."""
    if kind == "text" and (numbers := (n := count_kinds(table, index))["number"] + n["amount"]):
        warn(
            f"{table._name(index)!r} is read as categories, though {numbers} of its {len(table)} "
            f"cells are numbers. Write all of them as numbers, or {AS_CATEGORIES}."
        )
    if kind in ("text", "category"):
        keys, cells, codes = _keys(table, index, match_case)
        counts = np.bincount(codes[train], minlength=len(keys))
        seen, names = Counter[str](), dict[str, str]()
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            seen[keys[code]] += counts[code]
            names.setdefault(keys[code], " ".join(cells[code].split()) if keys[code] else "")
        kept = sorted(seen, key=lambda key: (-seen[key], key))
        kept = sorted(kept if kind == "category" else kept[:_MOST_CATEGORIES])
        categories = tuple(names[key] for key in kept)
        column = ColumnEncoding("category", categories=categories, match_case=match_case)
        return column, _numbered(kept, keys)[codes]
    if kind == "date":
        values, order = read_dates(table, index, day_first, usual_order)
        return ColumnEncoding(
            "date", day_first=order, has_time=bool((values % 1 > 0).any())
        ), values
    return ColumnEncoding("boolean"), _truths(table, index)


def read(
    table: Table, index: int, column: ColumnEncoding, numbers: Numbers, day_first: bool | None
) -> Values:
    """The values of a column to predict from. What training did not have gets a warning."""
    if column.kind == "category":
        keys, _, codes = _keys(table, index, column.match_case)
        known = [_key(name, column.match_case) for name in column.categories]
        values = _numbered(known, keys)[codes]
        meaning = "is no category of the training rows, and counts as none of them"
    else:
        if column.kind == "date":
            values = read_dates(table, index, day_first, column.day_first)[0]
        elif column.kind == "boolean":
            values = _truths(table, index)
        else:
            values = numbers.read(index)
            _check_unit(table, index, numbers.units[index], column.unit, values)
        if column.fill is None:
            return table._complete(index, values)
        meaning = "is missing, and counts as the mean of the training rows"
    if not column.marks_missing and len(rows := np.flatnonzero(np.isnan(values))):
        cell = table._cell(rows[0], index)[:40]
        more = f" So it is in {len(rows)} of {len(table)} rows." * (len(rows) > 1)
        problem = f"{repr(cell) if cell else 'the empty cell'} {meaning}.{more}"
        warn(str(table._fault(rows[0], index, problem)))
    return values


def _check_unit(table: Table, index: int, unit: str, trained: str, values: Values) -> None:
    if unit == trained or np.isnan(values).all():
        return
    row = int(np.isnan(values).argmin())
    if unit and trained:
        raise table._cell_fault(row, index, f"is not in {trained}, as the training rows were")
    if "%" in (unit, trained):
        had = f"is read as {values[row]:g}; in training, " + (
            "100% was 1." if trained else "the column had no % sign."
        )
        warn(str(table._cell_fault(row, index, had)))


def _truths(table: Table, index: int) -> Values:
    cells, codes = table._distinct(index)
    truths, values = TRUTHS | {"1": 1.0, "0": 0.0}, np.full(len(cells), np.nan)
    for code, cell in enumerate(cells.to_pylist()):
        if (key := _key(cell, False)) in truths:
            values[code] = truths[key]
        elif not is_missing(cell):
            raise table._cell_fault(int((codes == code).argmax()), index, "is not true or false")
    return values[codes]


def _keys(table: Table, index: int, match_case: bool) -> tuple[list[str], list[str], NDArray]:
    distinct, codes = table._distinct(index)
    cells = distinct.to_pylist()
    return [_key(cell, match_case) for cell in cells], cells, codes


def _key(cell: str, match_case: bool) -> str:
    """What tells categories apart. pandas writes 7 as 7.0 in a column with gaps."""
    cell = re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(cell.split()))
    if re.fullmatch(r"-?\d(\.\d+)?e\+1\d", cell):  # A long whole number, as a float.
        cell = f"{float(cell):.0f}"
    return "" if MISSING.fullmatch(cell) else cell if match_case else fold(cell)


def _numbered(known: list[str], keys: list[str]) -> Values:
    numbers = {key: number for number, key in enumerate(known)}
    return np.array([numbers.get(key, np.nan) for key in keys], np.float64)
