"""A data set from a user's table."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from numbers import Integral
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lpjax.data import _labels
from lpjax.data._array_files import holds_arrays
from lpjax.data._columns import ColumnEncoding
from lpjax.data._encoding import Encoded, EncodedTable
from lpjax.data._fit import check_split, fit_columns, split
from lpjax.data._labels import Labels
from lpjax.data._tables._cells import marks
from lpjax.data._tables._dates import shown_order
from lpjax.data._tables._features import AS_CATEGORIES, count_kinds, find_kind, learn, why_no_input
from lpjax.data._tables._numbers import Numbers
from lpjax.data._tables._read import Source, read_expecting
from lpjax.data._tables._table import Column, Table, warn
from lpjax.data._tables._totals import (
    check_no_total_by_name,
    check_no_total_by_sum,
    rows_without_inputs,
)

Columns = Column | Sequence[Column]
_IGNORE = "leave it out with data.ignore=[COLUMN] (ignore= in Python)"
_STRAY = f"; correct it, or for categories {AS_CATEGORIES}, or {_IGNORE}"
_NUMERIC = "number", "amount"
_PLAIN = r"^-?[\d.,]+(e[+-]?\d+)?$"


def table(
    path: Source,
    label: Columns,
    *,
    task: str | None = None,
    columns: Columns | None = None,
    ignore: Columns = (),
    categories: Columns = (),
    validation_share: float = 0.2,
    seed: int = 0,
    standardize: bool = True,
    match_case: bool = False,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    day_first: bool | None = None,
) -> Encoded:
    """Read a table as `read_table` does, split its rows at random and encode its columns.

    Args:
        path: A file or a DataFrame, as for `read_table`.
        label: The column to predict, by name or by position from 0, with -1 the last; several for
            "values". A number beyond the last position is a name, such as a year.
        task: "classes" or "values". By default the labels tell, where they leave no doubt.
        columns: The inputs; by default all the others, but for identifiers and free text. They keep
            the file's order.
        ignore: Columns that are not inputs.
        categories: Inputs that hold categories, whatever they look like.
        validation_share: The share of the rows, or of each class, to validate with.
        seed: Decides the split.
        standardize: Give inputs and targets mean 0 and variance 1 over the training part.
        match_case: Tell apart labels and categories that differ only in letter case, and labels
            that differ as 1.1 and 1.10 do.
        decimal: That of `read_table`.
        header: That of `read_table`. By default, a first row with the label's name is the header.
        encoding: That of `read_table`.
        sheet: That of `read_table`.
        day_first: Whether 01/02/2024 is in February, where no date in its column tells.
    """
    check_split(validation_share, seed)
    _labels.check_task(task)
    if isinstance(path, str | os.PathLike) and holds_arrays(Path(path).expanduser()):
        raise ValueError(f"{path} is not a table. Use data=arrays (data.arrays in Python).")
    found = read_expecting(_names(label), path, decimal, header, encoding, sheet)
    if not (targets := _indices(found, label)):
        raise ValueError("label must name a column.")
    found = _with_labels(found, targets, task)
    kinds = _inputs(found, columns, targets, _indices(found, ignore), _indices(found, categories))
    numeric = [index for index, kind in kinds.items() if kind in _NUMERIC]
    numbers = Numbers(found, [*numeric, *targets])
    values = {index: numbers.read(index, _STRAY) for index in numeric}
    if (bare := rows_without_inputs(found, kinds, values)).any():
        if bare.all():
            raise ValueError(f"{found._path}: no row has both a label and inputs")
        rows = found._name_rows(found._lines[bare].tolist())
        warn(f"{found._path}, {rows}: a row without numbers to learn from is left out.")
        found = numbers.table = found._without(bare)
        values = {index: column[~bare] for index, column in values.items()}
    orders = {shown_order(found, i) for i, kind in kinds.items() if kind == "date"}
    if day_first is not None and not orders:
        raise ValueError(f"{found._path}: no input holds dates, so day_first has no effect")
    order = orders.pop() if len(orders := orders - {None}) == 1 else None
    check_no_total_by_name(found, values)
    check_no_total_by_sum(found, values)
    if len(kinds) > 1 and (counter := next((i for i in values if _counts(values[i])), -1)) >= 0:
        warn(f"{found._name(counter)!r} counts the rows. If it is no input, {_IGNORE}.")
    with _naming(found):
        labels = _read_labels(found, targets, numbers, task, match_case)
        if labels.task == "values":
            check_no_total_by_sum(found, dict(zip(targets, labels.values.T, strict=True)))
        parts = split(labels, validation_share, seed)
        learnt = [
            (ColumnEncoding("number", unit=numbers.units[i]), values.pop(i))
            if i in values
            else learn(found, i, kind, parts[0], match_case, day_first, order)
            for i, kind in kinds.items()
        ]
        names = tuple(map(found._name, kinds)) if found.names else ()
        width = max(found.width, max(kinds) + 1)
        layout = {"columns": names, "positions": tuple(kinds), "table_width": width}
        # A point that was only found would silence the doubt about a later 1.200.
        decimal = decimal or ("," if numbers.mark == "," else None)
        account = found._account(numbers.mark)
        found._release()
        dataset = fit_columns(learnt, labels, parts, standardize, decimal=decimal, **layout)
    return EncodedTable(**vars(dataset), _account=account)


def _names(given: Columns) -> list[str]:
    """The names that `given` may stand for, as `_indices` reads it."""
    if isinstance(given, str):
        parts = [given, *(part.strip(" '\"") for part in given.strip("[]").split(","))]
        return [part for part in parts if not re.fullmatch(r"[-\d\s,]*", part)]
    return [name for item in given for name in _names(item)] if isinstance(given, Sequence) else []


def _indices(table: Table, given: Columns) -> list[int]:
    """Text is a name if it can be, and else a position or a list such as "a,b" or "[a,b]"."""
    if isinstance(given, str) and given not in table:
        if re.fullmatch(r"\s*-?\d{1,9}\s*", given):
            return [table.index(int(given))]
        if "," in given or re.fullmatch(r"\[.*\]", given):
            given = [part.strip(" '\"") for part in given.strip("[]").split(",") if part.strip()]
    if isinstance(given, str):
        return [table.index(given)]
    if isinstance(given, Integral) and not isinstance(given, bool):
        is_name = int(given) >= table.width and str(given) in table  # Such as a year.
        return [table.index(str(given) if is_name else int(given))]
    if not isinstance(given, Sequence):
        raise ValueError(f"a column is a name or a position, got {given!r}")
    return list(dict.fromkeys(index for item in given for index in _indices(table, item)))


def _label_kind(table: Table, index: int) -> str:
    """Unless most labels are numbers, "none" and "-" are classes like any other word."""
    kind = find_kind(table, index)
    if kind in _NUMERIC and table._is_text(index) and not table._matches(index, _PLAIN).all():
        counts, words = count_kinds(table, index), table._matches(index, "(?i)^(none|-)$").sum()
        if 2 * (counts["number"] + counts["amount"]) <= counts.total() - counts["missing"] + words:
            return "text"
    return kind


def _with_labels(table: Table, targets: list[int], task: str | None) -> Table:
    """`table` without the rows whose label is missing."""
    gaps = np.zeros(len(table), bool)
    for index in targets:
        is_numeric = task == "values" or len(targets) > 1 or _label_kind(table, index) in _NUMERIC
        words = ("|[+-]nan|(?-i:na|NA|NaT)" + "|none|-" * (task != "classes")) * is_numeric
        if table._is_text(index):
            gaps |= table._matches(index, f"(?i)^({_labels.MISSING.pattern}{words})$")
        else:
            gaps |= np.isnan(table._columns[index].to_numpy())
        if gaps.all():
            raise ValueError(f"{table._path}: no row has a label in {table._name(index)!r}")
    if gaps.any():
        rows = table._name_rows(table._lines[gaps].tolist())
        warn(f"{table._path}, {rows}: a row without a label is left out.")
    return table._without(gaps)


def _inputs(
    table: Table, columns: Columns | None, targets: list[int], ignored: list[int], coded: list[int]
) -> dict[int, str]:
    """The position and the kind of each input."""
    chosen = {*range(table.width)} - {*targets} if columns is None else {*_indices(table, columns)}
    if both := {*chosen, *coded} & {*targets}:
        raise ValueError(f"{table._name(min(both))!r} cannot be both an input and the label.")
    for index in range(table.width, len(table._columns)) if columns is None else ():
        if index in coded:
            chosen.add(index)
        elif index not in targets + ignored:
            warn(f"The index {table._name(index)!r} is left out. To use it, name it in columns=.")
    kinds = {}
    for index in sorted(chosen - {*ignored}):
        kind = "category" if index in coded else find_kind(table, index)
        if index in table._categorical and kind not in ("text", "missing"):
            kind = "category"
        has_name = bool(table.names and table.names[index])
        if columns is None and not has_name and kind == "missing":
            continue
        is_index = columns is None and index == 0 and table.names and not has_name
        if is_index and len(table._distinct(0)[0]) == len(table):  # As pandas and R write it.
            warn("The first column has no name, and is left out as an index.")
        elif reason := why_no_input(table, index, kind):
            if columns is not None:
                raise ValueError(f"{table._path}: {table._name(index)!r} {reason}.")
            warn(f"{table._name(index)!r} is left out: it {reason}.")
        elif table.names and not has_name:
            raise table._fault(0, index, f"the column has no name; give it one, or {_IGNORE}")
        else:
            kinds[index] = kind
            if table.names:  # Two of one name could not be told apart in predicting.
                table.index(table.names[index])
    if not kinds:
        raise ValueError(f"{table._path} has no column left to be an input.")
    return kinds


def _counts(values: NDArray[np.float64]) -> bool:
    is_run = len(values) > 9 and values[0] % 1 == 0 and np.ptp(values) == len(values) - 1
    return bool(is_run and (np.diff(np.sort(values)) == 1).all())


def _read_labels(
    table: Table, targets: list[int], numbers: Numbers, task: str | None, match_case: bool
) -> Labels:
    @cache
    def values() -> Labels:
        read = [table._complete(index, numbers.read(index)) for index in targets]
        return Labels("values", np.stack(read, axis=1), tuple(map(table._name, targets)))

    if task == "classes" and len(targets) > 1:
        raise ValueError(f"classes need one label column, got {len(targets)}")
    if task == "values" or len(targets) > 1:
        return values()
    kind = _label_kind(table, index := targets[0])
    if kind == "number" and not task and _labels.infer_task(values().values[:, 0]) == "values":
        return values()
    distinct, codes = table._distinct(index)
    if kind == "amount" and not task and len(distinct) > max(2, min(_labels.FEW, len(table) // 2)):
        if len(distinct) == len(table) or len(distinct) > max(_labels.FEW, len(table) // 2):
            return values()
        warn(f"The labels' {len(distinct)} amounts are taken as classes; or {_labels.SAY_TASK}.")
    cells = distinct.to_pylist()
    # A stray word among numbers is a fault, unless the user says that these are classes.
    if kind != "number" or not all(map(marks, cells)):
        return _labels.text_classes(
            cells, task, match_case, lambda row, problem: table._fault(row, index, problem), codes
        )
    firsts = np.empty(len(cells))
    firsts[codes] = values().values[:, 0]
    # Long codes have more digits than a float.
    pairs = zip(cells, firsts.tolist(), strict=True)
    keys = [int(cell) if cell.isdecimal() else value for cell, value in pairs]
    if numbers.mark == "," and table._is_text(index):
        cells = [cell.replace(".", "").replace(",", ".") for cell in cells]
    cells = [cell.replace("\u2212", "-") for cell in cells]
    return _labels.classes(
        list(zip(keys, cells, strict=True)) if match_case else keys, cells, codes
    )


@contextlib.contextmanager
def _naming(table: Table) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if str(error).startswith(f"{table._path}, "):
            raise
        raise ValueError(f"{table._path}: {error}") from None
