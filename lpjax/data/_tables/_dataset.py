"""A data set from a user's table."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lpjax.data import _labels
from lpjax.data._array_files import holds_arrays
from lpjax.data._encoding import Encoded
from lpjax.data._fit import check_split, fit
from lpjax.data._labels import Labels
from lpjax.data._tables._numbers import is_missing, marks
from lpjax.data._tables._read import read_expecting
from lpjax.data._tables._table import Column, Mark, Table
from lpjax.data._tables._totals import check_no_total_by_name, check_no_total_by_sum

Columns = Column | Sequence[Column]
_IGNORE = "leave it out with data.ignore=[COLUMN] (ignore= in Python)"


@dataclass(frozen=True, eq=False)
class EncodedTable(Encoded):
    """A data set with the line that says how its table was read."""

    _account: str = field(default="", repr=False)


def table(
    path: str | os.PathLike[str],
    label: Columns,
    *,
    task: str | None = None,
    columns: Columns | None = None,
    ignore: Columns = (),
    validation_share: float = 0.2,
    seed: int = 0,
    standardize: bool = True,
    match_case: bool = False,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Encoded:
    """Read a table as `read_table` does, split its rows at random and scale its columns.

    Args:
        path: A CSV or TSV file, or columns set apart by white space.
        label: The column to predict, by name or by position from 0; several for "values".
        task: "classes" or "values". By default the labels tell, where they leave no doubt.
        columns: The inputs; by default all the other columns.
        ignore: Columns that are not inputs.
        validation_share: The share of the rows, or of each class, to validate with.
        seed: Decides the split.
        standardize: Give inputs and targets mean 0 and variance 1 over the training part.
        match_case: Take labels that differ only in letter case, or as 1.1 and 1.10 do, as
            different classes.
        decimal: That of `read_table`.
        header: That of `read_table`. By default, a first row with the label's name is the header.
        encoding: That of `read_table`.
    """
    check_split(validation_share, seed)
    _labels.check_task(task)
    path = Path(path).expanduser()
    if holds_arrays(path):
        raise ValueError(f"{path} is not a table of text. Use data=arrays (data.arrays in Python).")
    found = read_expecting(_names(label), str(path), decimal, header, encoding)
    targets = _indices(found, label)
    if not targets:
        raise ValueError("label must name a column.")
    indices = _inputs(found, columns, targets, _indices(found, ignore))
    mark = found._find_mark([*indices, *targets])
    inputs = _numbers(found, indices, mark)
    check_no_total_by_name(found, inputs)
    check_no_total_by_sum(found, indices, inputs)
    labels = _read_labels(found, targets, mark, task, match_case)
    names = tuple(found.names[i] for i in indices) if found.names else ()
    layout = {"columns": names, "positions": tuple(indices), "table_width": found.width}
    with _naming(found):
        dataset = fit(inputs, labels, validation_share, seed, standardize, **layout)
    return EncodedTable(**vars(dataset), _account=found._account(mark))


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
        return [table.index(int(given))]
    if not isinstance(given, Sequence):
        raise ValueError(f"a column is a name or a position, got {given!r}")
    return list(dict.fromkeys(index for item in given for index in _indices(table, item)))


def _inputs(
    table: Table, columns: Columns | None, targets: list[int], ignored: list[int]
) -> list[int]:
    if columns is None:
        chosen = {i for i in range(table.width) if not _is_padding(table, i)} - {*targets}
    elif both := (chosen := {*_indices(table, columns)}) & {*targets}:
        raise ValueError(f"{_name(table, min(both))!r} cannot be both an input and the label.")
    if not (indices := sorted(chosen - {*ignored})):
        raise ValueError(f"{table._path} has no column left to be an input.")
    for index in indices if table.names else ():
        if not (name := _name(table, index, "")):
            raise table._fault(0, index, f"the column has no name; give it one, or {_IGNORE}")
        table.index(name)  # Two of one name could not be told apart in predicting.
    return indices


def _is_padding(table: Table, index: int) -> bool:
    """Whether a column without a name is empty, or the row names that pandas and R put first."""
    if _name(table, index, ""):
        return False
    cells = table._cells(index)
    if table.names and index == 0 and len(set(cells)) == len(cells):
        warnings.warn("The first column has no name, and is left out as an index.", stacklevel=5)
        return True
    return not any(cells)


def _numbers(table: Table, indices: list[int], mark: Mark) -> NDArray[np.float64]:
    try:
        values = table._numbers(indices, mark)
    except ValueError:
        for index in indices:
            if not any(map(marks, cells := table._cells(index))):
                problem = f"{cells[0][:40]!r} is not a number" if cells[0] else "the cell is empty"
                raise table._fault(0, index, f"{problem}; if it is no input, {_IGNORE}") from None
        raise
    counts_rows = (np.diff(np.sort(values, axis=0), axis=0) == 1).all(axis=0) & (values[0] % 1 == 0)
    if len(values) > 9 and len(indices) > 1 and counts_rows.any():
        name = _name(table, indices[counts_rows.argmax()])
        warnings.warn(f"{name!r} counts the rows. If it is no input, {_IGNORE}.", stacklevel=3)
    return values


def _read_labels(
    table: Table, targets: list[int], mark: Mark, task: str | None, match_case: bool
) -> Labels:
    names = tuple(_name(table, index) for index in targets)
    if task == "classes" and len(targets) > 1:
        raise ValueError(f"Classes need one label column, got {len(targets)}.")
    if task == "values" or len(targets) > 1:
        return Labels("values", table._numbers(targets, mark), names)

    cells = table.text(index := targets[0])
    words = {cell for cell in set(cells) if not marks(cell)}
    is_numeric = 2 * sum(cell in words for cell in cells) < len(cells)
    # A stray word among numbers is a fault, unless the user says that these are classes.
    if not is_numeric or (task == "classes" and not all(map(is_missing, words))):
        with _naming(table):
            return _labels.text_classes(
                cells, task, match_case, lambda row, problem: table._fault(row, index, problem)
            )
    values = table._numbers(targets, mark)
    with _naming(table):
        if (task or _labels.infer_task(values[:, 0])) == "values":
            return Labels("values", values, names)
        # Long codes have more digits than a float.
        pairs = zip(cells, values[:, 0].tolist(), strict=True)
        keys = [int(cell) if cell.isdecimal() else value for cell, value in pairs]
        if mark.sign == ",":
            cells = [cell.replace(".", "").replace(",", ".") for cell in cells]
        cells = [cell.replace("\u2212", "-") for cell in cells]
        return _labels.classes(list(zip(keys, cells, strict=True)) if match_case else keys, cells)


def _name(table: Table, index: int, default: str | None = None) -> str:
    name = table.names[index] if table.names else ""
    return name or (f"column_{index}" if default is None else default)


@contextlib.contextmanager
def _naming(table: Table) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if str(error).startswith(f"{table._path}, line"):
            raise
        raise ValueError(f"{table._path}: {error}") from None
