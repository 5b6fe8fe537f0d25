"""Rows of totals, which spreadsheets put among the examples."""

import re
import warnings

import numpy as np
from numpy.typing import NDArray

from lpjax.data._tables._table import Table

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|totale|totaal|sum(me|a|ma)?:?|gesamt(summe)?", re.I)
_MEAN = re.compile(r"(mean|average|avg|median|mittelwert):?", re.I)
_ADVICE = "this looks like a row of totals; delete it, or if it is an example, move it among them"


def check_no_total_by_name(table: Table, values: NDArray[np.float64]) -> None:
    """Look for a first or last row that is the only one with a word such as "Total" in a column.

    Raise if its `values` are the sums or means of the others, and else warn.
    """
    if len(table) < 3:
        return
    for row in (len(table) - 1, 0):
        for index, cell in enumerate(table._layout.rows[row].cells):
            is_word = _TOTAL.fullmatch(cell) or (row > 0 and _MEAN.fullmatch(cell))
            if is_word and sum(c.lower() == cell.lower() for c in table._cells(index)) == 1:
                if _sums_up(values[row], np.delete(values, row, axis=0)):
                    raise table._fault(row, index, f"with {cell!r}, {_ADVICE}")
                doubt = (
                    f"the row says {cell!r}, and is read as an example. If it is none, delete it."
                )
                warnings.warn(str(table._fault(row, index, doubt)), stacklevel=3)


def _sums_up(row: NDArray[np.float64], others: NDArray[np.float64]) -> bool:
    """Whether `row` has the sum or the mean, but for rounding, of most columns that vary."""
    with np.errstate(over="ignore", invalid="ignore"):
        varies, slack = np.ptp(others, axis=0) > 0, 0.02 * others.std(axis=0)
        fits = (np.abs(row - [others.sum(axis=0), others.mean(axis=0)]) <= slack).any(axis=0)
    return bool(2 * fits[varies].sum() > varies.sum())


def check_no_total_by_sum(table: Table, indices: list[int], values: NDArray[np.float64]) -> None:
    """Raise if the last of `values`, the columns `indices`, is the sum of the others."""
    with np.errstate(over="ignore", invalid="ignore"):
        is_sum = np.isclose(values[-1], values[:-1].sum(axis=0), rtol=1e-4, atol=0)
    # In small, sparse or centred data, a row can be the sum of the others by chance.
    stands_out = np.abs(values[-1]) / 2 > np.abs(values[:-1]).max(axis=0, initial=0)
    if len(values) > 5 and 2 * is_sum.sum() > len(indices) and (is_sum & stands_out).any():
        index = indices[(is_sum & stands_out).argmax()]
        raise table._fault(len(table) - 1, index, f"it is the sum of its column, so {_ADVICE}")
