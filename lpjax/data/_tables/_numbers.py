"""Columns of numbers, percentages and money, which share one decimal mark."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lpjax.data._tables._cells import OTHER_MARK, is_missing, kind_of, marks, split_unit, to_number
from lpjax.data._tables._table import Table, holds

_UNCLEAR = (
    "has a mark that may set off decimals or thousands; give the decimal mark (--decimal for "
    "lpjax predict, data.decimal=comma or point for lpjax train, decimal= in Python)"
)
_GAPS = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "?", "-"]


class Numbers:
    """Reads the columns `indices`. The user's `usual` mark holds unless they show another.

    Attributes:
        mark: the decimal mark, or None if nothing tells.
        units: the currency or "%" of each column that has been read, or "".
    """

    def __init__(self, table: Table, indices: Sequence[int], usual: str | None = None) -> None:
        self.table, self._indices, self.units = table, indices, dict[int, str]()
        # A shown mark settles the cells that have it. A given one makes thousands of the other.
        shown = self._shown(indices)
        self._is_given = bool(table._decimal or (shown and shown == usual))
        usual = usual if usual != table._delimiter else None
        self.mark = table._decimal or shown or usual
        self._is_known = self.mark is not None and self.mark in (table._decimal, usual)
        self._is_sure = bool(self.mark) or table._delimiter == ","
        self.mark = self.mark or ("." if self._is_sure else self._mark_of_other_columns())

    def read(self, index: int, advice: str = "") -> NDArray[np.float64]:
        """The values of a column, with NaN for those that are missing."""
        table, cells = self.table, self.table._columns[index]
        self.units[index] = ""
        if not table._is_text(index):
            values = cells.cast(pa.float64(), safe=False).to_numpy()
        else:
            if not self._is_sure:
                self._check_no_thousands(index)
            values = self._quickly(index) if self.mark else None
            values = self._one_by_one(index, advice) if values is None else values
            if not self._is_known:
                self._check_own_mark(index)
        if (infinite := np.isinf(values)).any():
            raise table._cell_fault(int(infinite.argmax()), index, "is infinite or too large")
        return values / 100 if self.units[index] == "%" else values

    def _quickly(self, index: int) -> NDArray[np.float64] | None:
        """The values, if all are written alike and in a common way."""
        cells, mark = self.table._columns[index], self.mark or "."
        if mark == ".":
            with contextlib.suppress(pa.ArrowInvalid):  # A cast that fails is slow, so by parts.
                return pa.chunked_array(part.cast(pa.float64()) for part in cells.chunks).to_numpy()
        top = [split_unit(cell) for cell in cells[:20].to_pylist()]
        unit = next((unit for numeral, unit in top if unit and marks(numeral)), "")
        cells = pc.if_else(pc.is_in(cells, pa.array(_GAPS)), None, cells)
        if unit or holds(cells, OTHER_MARK[mark]):
            groups = rf"|[1-9]\d{{0,2}}([{OTHER_MARK[mark]}]\d{{3}})+" * self._has_groups(unit)
            number, sign = rf"(\d+{groups})([{mark}]\d*)?", re.escape(unit)
            form = rf"^-?({number} ?{sign}|{sign} ?{number})$"
            if not pc.all(pc.match_substring_regex(cells, form)).as_py():
                return None
            for extra in filter(None, (unit, " ", OTHER_MARK[mark])):
                cells = pc.replace_substring(cells, extra, "") if holds(cells, extra) else cells
        with contextlib.suppress(pa.ArrowInvalid):
            cells = pc.replace_substring(cells, ",", ".") if mark == "," else cells
            parts = [part.cast(pa.float64()) for part in cells.chunks]
            self.units[index] = unit
            return pa.chunked_array(parts).to_numpy()
        return None

    def _one_by_one(self, index: int, advice: str) -> NDArray[np.float64]:
        cells, codes = self.table._distinct(index)
        amounts = [("", "") if is_missing(c) else split_unit(c) for c in cells.to_pylist()]
        column_unit = next((unit for numeral, unit in amounts if unit and marks(numeral)), "")
        values, mark = np.full(len(cells), math.nan), self.mark
        for code, (numeral, unit) in enumerate(amounts):
            if not (numeral or unit):
                continue
            fitting, is_marked = marks(numeral), "." in numeral or "," in numeral
            if not fitting:
                problem = f"is not a finite number{advice}"
            elif mark and mark not in fitting:
                problem = f"does not have the table's decimal mark, {mark!r}"
            elif (
                is_marked
                and not (mark and (mark in numeral or self._has_groups(unit)))
                and (len(fitting) == 2)
            ):
                problem = _UNCLEAR
            elif unit != column_unit and (unit or (column_unit == "%" and numeral.strip("0.,"))):
                problem = f"is not in {column_unit}, as others in its column are"
            else:
                values[code] = to_number(numeral, mark or fitting[0])
                continue
            raise self.table._cell_fault(int((codes == code).argmax()), index, problem)
        self.units[index] = column_unit
        return values[codes]

    def _has_groups(self, unit: str) -> bool:
        """Whether the mark that is not the decimal one sets off thousands, as in $1,234."""
        is_usual = unit not in ("", "%") if self.mark == "," else unit.endswith((*"$£¥₹",))
        return is_usual or self._shows_groups

    @cached_property
    def _shows_groups(self) -> bool:
        numerals = self._numerals(self._indices, OTHER_MARK[self.mark or "."])
        return self._is_given or any(marks(numeral) == self.mark for numeral in numerals)

    def _numerals(self, indices: Sequence[int], signs: str) -> Iterator[str]:
        """The numerals that have one of `signs`, found only as far as they are asked for."""
        for index in filter(self.table._is_text, indices):
            for part in self.table._columns[index].chunks:
                if any(holds(pa.chunked_array([part]), sign) for sign in signs):
                    for start in range(0, len(part), 1000):
                        cells = part[start : start + 1000].unique().to_pylist()
                        yield from (split_unit(c)[0] for c in cells if {*signs} & {*c})

    def _shown(self, indices: Sequence[int]) -> str | None:
        """The decimal mark of the first cell that allows only one."""
        return next((m for m in map(marks, self._numerals(indices, ".,")) if len(m) == 1), None)

    def _mark_of_other_columns(self) -> str | None:
        """They may hold versions or lists, so their mark leaves "950, 1.200" in doubt."""
        table = self.table
        others = {*range(table.width)} - {*self._indices}
        shown = {index: sign for index in others if (sign := self._shown([index]))}
        kinds = ({*map(kind_of, table._columns[index][:100].to_pylist())} for index in shown)
        if len(signs := {*shown.values()}) == 1 and any("text" not in own for own in kinds):
            return signs.pop()
        # Semicolons and decimal commas suggest a country that writes 1.234 for a whole number.
        return None if table._delimiter == ";" or "," in signs else "."

    def _check_own_mark(self, index: int) -> None:
        """Money seldom has three decimals, and a workbook's text need not follow its numbers."""
        table, mark = self.table, self.mark or "."
        is_money = self.units[index] not in ("", "%")
        if index in table._unclear or (is_money and not self._shown([index])):
            rows = table._matches(index, rf"(^|\D)[1-9]\d?\d?[{mark}]\d{{3}}(\D|$)")
            if rows.any():
                raise table._cell_fault(int(rows.argmax()), index, _UNCLEAR)

    def _check_no_thousands(self, index: int) -> None:
        """Raise for a column such as 950, 1.200, 870.

        A program that writes "95" would write 1.2 without zeros at its end. Without such zeros, the
        doubt is real where "1.234" would be under a hundredth of a whole number in its column.
        """
        mark, table = self.mark or ".", self.table
        if not holds(table._columns[index], mark):
            return
        numerals = [split_unit(cell)[0] for cell in table._distinct(index)[0].to_pylist()]
        marked = [numeral for numeral in numerals if mark in numeral and marks(numeral)]
        if whole := [abs(to_number(n, mark)) for n in numerals if mark not in n and marks(n)]:
            small = max(whole) / 100
            if any(n.endswith("0") or abs(to_number(n, mark)) < small for n in marked):
                raise table._cell_fault(
                    int(table._matches(index, f"[{mark}]").argmax()), index, _UNCLEAR
                )
