"""Rows of totals, which spreadsheets put among the examples."""

import re
from collections.abc import Mapping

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
    """Look for a word such as "Total" in the first row, or in a block of rows at the end.

    Raise if the row's `values` are the sums or means of the examples, and else warn.
    """
    block, doubts = range(max(len(table) - _BLOCK, 2), len(table)), []
    for index in filter(table._is_text, range(table.width) if block else ()):
        column = table._columns[index]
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
            doubt = f"the row says {cell!r}, and is read as an example. If it is none, delete it."
            doubts.append(table._fault(row, index, doubt))
    for fault in doubts:
        warn(str(fault))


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
        for is_sum in np.isclose(cells, sums[: row - start + 1], rtol=1e-4, atol=0):
            for index in np.array([*values])[is_sum & (2 * is_sum.sum() > len(values))]:
                # In small, sparse or centred data, a row can be the sum of the others by chance.
                if abs(values[index][row]) / 2 > np.fmax.reduce(np.abs(values[index][:row])):
                    raise table._fault(row, index, f"it is the sum of its column, so {_ADVICE}")
