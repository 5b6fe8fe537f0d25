"""Rows of totals, which spreadsheets put among the examples."""

import re

import numpy as np
from numpy.typing import NDArray

from lpjax.data._tables._table import Table

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|totale|totaal|sum(me|a|ma)?:?|gesamt(summe)?", re.I)
_MEAN = re.compile(r"(mean|average|avg|median|mittelwert):?", re.I)
_ADVICE = "this looks like a row of totals, and not an example; delete it"


def check_no_total_by_name(table: Table) -> None:
    """Raise if the first or last row is the only one to have a word such as "Total" in a column."""
    if len(table) < 3:
        return
    for row in (len(table) - 1, 0):
        for index, cell in enumerate(table._layout.rows[row].cells):
            is_word = _TOTAL.fullmatch(cell) or (row > 0 and _MEAN.fullmatch(cell))
            if is_word and sum(c.lower() == cell.lower() for c in table._cells(index)) == 1:
                raise table._fault(row, index, f"with {cell!r}, {_ADVICE}")


def check_no_total_by_sum(table: Table, indices: list[int], values: NDArray[np.float64]) -> None:
    """Raise if the last of `values`, the columns `indices`, is the sum of the others."""
    with np.errstate(over="ignore", invalid="ignore"):
        is_sum = np.isclose(values[-1], values[:-1].sum(axis=0), rtol=1e-4, atol=0)
    # In small, sparse or centred data, a row can be the sum of the others by chance.
    stands_out = np.abs(values[-1]) / 2 > np.abs(values[:-1]).max(axis=0, initial=0)
    if len(values) > 5 and 2 * is_sum.sum() > len(indices) and (is_sum & stands_out).any():
        index = indices[(is_sum & stands_out).argmax()]
        raise table._fault(len(table) - 1, index, f"it is the sum of its column, so {_ADVICE}")
