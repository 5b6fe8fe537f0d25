"""Rows of totals, which spreadsheets put among the examples."""

import re
import warnings

import numpy as np
from numpy.typing import NDArray

from lpjax.data._tables._table import Table

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|totale|totaal|sum(me|a|ma)?:?|gesamt(summe)?", re.I)
_MEAN = re.compile(r"(mean|average|avg|median|mittelwert):?", re.I)
_ADVICE = (
    "this looks like a row of totals; delete it and any other summary rows around it, or if it is "
    "an example, move it among them"
)
_BLOCK = 12  # The most summary rows at the end of a table; `describe` of pandas has 8.


def check_no_total_by_name(table: Table, values: NDArray[np.float64]) -> None:
    """Look for a word such as "Total" in the first row, or in a block of rows at the end.

    Raise if the row's `values` are the sums or means of the examples, and else warn.
    """
    if (count := len(table)) < 3:
        return
    block, doubts = range(max(count - _BLOCK, 2), count), []
    for row in (*block, 0):
        for index, cell in enumerate(table._layout.rows[row].cells):
            if not (_TOTAL.fullmatch(cell) or (row > 0 and _MEAN.fullmatch(cell))):
                continue
            column = [other.lower() for other in table._cells(index)]
            # Each summary row has a name of its own, while the labels of examples recur.
            names = column[row:] if row else column[:1]
            if any(column.count(name) > 1 for name in names if name):
                continue
            examples = [values[:end] for end in block if end <= row] or [values[1:]]
            if any(_sums_up(values[row], others) for others in examples):
                raise table._fault(row, index, f"with {cell!r}, {_ADVICE}")
            doubt = f"the row says {cell!r}, and is read as an example. If it is none, delete it."
            doubts.append(table._fault(row, index, doubt))
    for fault in doubts:
        warnings.warn(str(fault), stacklevel=3)


def _sums_up(row: NDArray[np.float64], others: NDArray[np.float64]) -> bool:
    """Whether `row` has the sum or the mean, but for rounding, of most columns that vary."""
    with np.errstate(over="ignore", invalid="ignore"):
        varies, slack = np.ptp(others, axis=0) > 0, 0.02 * others.std(axis=0)
        fits = (np.abs(row - [others.sum(axis=0), others.mean(axis=0)]) <= slack).any(axis=0)
    return bool(2 * fits[varies].sum() > varies.sum())


def check_no_total_by_sum(table: Table, indices: list[int], values: NDArray[np.float64]) -> None:
    """Raise if one of the last `values`, the columns `indices`, is the sum of the examples."""
    block = range(max(len(values) - _BLOCK, 5), len(values))
    with np.errstate(over="ignore", invalid="ignore"):
        sums = [values[:end].sum(axis=0) for end in block]
        for ends, row in enumerate(block, 1):
            for total in sums[:ends]:
                is_sum = np.isclose(values[row], total, rtol=1e-4, atol=0)
                if 2 * is_sum.sum() <= len(indices):
                    continue
                # In small, sparse or centred data, a row can be the sum of the others by chance.
                is_sum &= np.abs(values[row]) / 2 > np.abs(values[:row]).max(axis=0)
                if is_sum.any():
                    problem = f"it is the sum of its column, so {_ADVICE}"
                    raise table._fault(row, indices[is_sum.argmax()], problem)
