"""Rows of totals, which spreadsheets put among the examples."""

import re
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from lpjax.data._tables._table import Table, warn

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|totale|totaal|sum(me|a|ma)?:?|gesamt(summe)?", re.I)
_MEAN = re.compile(r"(mean|average|avg|median|mittelwert):?", re.I)
_ADVICE = (
    "this looks like a row of totals; delete it and any other summary rows around it, or if it is "
    "an example, move it among them"
)
_BLOCK = 12  # The most summary rows at the end of a table; `describe` of pandas has 8.
Values = Mapping[int, NDArray[np.float64]]  # The columns of numbers, by their position.


@np.errstate(over="ignore", invalid="ignore")
def check_no_total_by_name(table: Table, values: Values) -> None:
    """Look for a word such as "Total" in any row, or "Mean" in a block of rows at the end.

    Raise if a first or last row's `values` are the sums or means of the examples, and else warn.
    """
    block, doubts = range(max(len(table) - _BLOCK, 2), len(table)), []
    for index in filter(table._is_text, sorted({*range(table.width)} - {*values}) if block else ()):
        column = table._columns[index]
        named = {*np.flatnonzero(table._matches(index, f"(?i)^({_TOTAL.pattern}|.+ total)$"))}
        cells = column[block.start :].to_pylist() + column[:1].to_pylist()
        for row, cell in zip((*block, 0), cells, strict=True):
            if not (_TOTAL.fullmatch(cell) or (row > 0 and _MEAN.fullmatch(cell))):
                continue
            # Each summary row has a name of its own, while the labels of examples recur.
            names = [name.lower() for name in column.to_pylist()]
            if any(names.count(name) > 1 for name in (names[row:] if row else names[:1]) if name):
                continue
            examples = [slice(end) for end in block if end <= row] or [slice(1, None)]
            if any(_sums_up(values, row, rows) for rows in examples):
                raise table._fault(row, index, f"with {cell!r}, {_ADVICE}")
            named.add(row)
        if named:
            says = f"the row says {table._cell(row := min(named), index)[:40]!r}"
            more = f" There are {len(named)} such rows." * (len(named) > 1)
            doubt = f"{says}, and is read as an example. If it is none, delete it.{more}"
            doubts.append(table._fault(row, index, doubt))
    for fault in doubts:
        warn(str(fault))


def rows_without_inputs(table: Table, inputs: Collection[int], values: Values) -> NDArray[np.bool_]:
    """Footers, units and sums under the label alone. One missing cell is only a gap."""
    bare = np.full(len(table), len(inputs) > 1)
    for column in values.values():
        bare &= np.isnan(column)
    if len(values) > 1 and bare.sum() <= max(_BLOCK, len(table) // 10):
        return bare
    for index in {*inputs} - {*values}:
        if bare.any():
            bare &= table._matches(index, "^-?$")
    return bare


def _sums_up(values: Values, row: int, rows: slice) -> bool:
    """Whether `row` has the sum or the mean, but for rounding, of most columns that vary."""
    fits = []
    for column in values.values():
        others = column[rows][~np.isnan(column[rows])]
        if len(others) and np.ptp(others) > 0 and not np.isnan(column[row]):
            errors = np.abs(column[row] - [others.sum(), others.mean()])
            fits.append(errors.min() <= 0.02 * others.std())
    return 2 * sum(fits) > len(fits)


@np.errstate(over="ignore", invalid="ignore")
def check_no_total_by_sum(table: Table, values: Values) -> None:
    """Raise if one of the last rows is, in most columns, the sum of the examples."""
    if (start := max(len(table) - _BLOCK, 5)) >= len(table) or not values:
        return
    last = np.array([column[start:] for column in values.values()]).T
    above = [np.nansum(column[:start]) for column in values.values()]
    sums = np.nancumsum([above, *last], axis=0)
    for row, cells in enumerate(last, start):
        known = np.count_nonzero(~np.isnan(cells))
        for is_sum in np.isclose(cells, sums[: row - start + 1], rtol=1e-4, atol=0):
            for index in np.array([*values])[is_sum & (2 * is_sum.sum() > known)]:
                # In small, sparse or centred data, a row can be the sum of the others by chance.
                if abs(values[index][row]) / 2 > np.fmax.reduce(np.abs(values[index][:row])):
                    raise table._fault(row, index, f"it is the sum of its column, so {_ADVICE}")
