"""The inputs of a trained network in a table to predict from."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpjax.data._columns import ColumnEncoding
from lpjax.data._encoding import Encoding
from lpjax.data._tables._features import read
from lpjax.data._tables._numbers import Numbers
from lpjax.data._tables._read import Source, read_expecting
from lpjax.data._tables._table import Table, warn
from lpjax.data._tables._totals import check_no_total_by_name

Names = Sequence[Sequence[str]]  # For each input, the names that its column may have, best first.


def read_features(
    of: Encoding, source: Source, aliases: Names, day_first: bool | None = None, **reading: Any
) -> tuple[NDArray[np.float64], str]:
    """Unscaled examples, and the line that says how their table was read."""
    names = aliases or [[name] for name in of.columns]
    if isinstance(source, np.ndarray):
        table = read_expecting((), _by_position(source), **reading)
        table.names, table._path = None, "the array"
    else:
        table = read_expecting([own[0] for own in names], source, **reading)
    columns = of.column_encodings or [ColumnEncoding("number")] * math.prod(of.input_shape)
    if day_first is not None and not any(column.kind == "date" for column in columns):
        raise ValueError("no input holds dates, so day_first has no effect")
    if table._hollow and of.column_encodings:  # Only these fill gaps, so it may be an example.
        rows = table._name_rows(table._hollow)
        warn(f"{table._path}, {rows}: a row of empty cells gets no output, so later ones move up.")
    found = dict(zip(_positions(table, of, names, len(columns)), columns, strict=True))
    numeric = [index for index, column in found.items() if column.kind == "number"]
    numbers = Numbers(table, numeric, of.decimal)
    values = {i: read(table, i, column, numbers, day_first) for i, column in found.items()}
    check_no_total_by_name(table, {index: values[index] for index in numeric})
    features = np.stack([x for i in found for x, _ in found[i].features(values[i])], axis=1)
    return features.reshape(len(table), *of.input_shape), table._account(numbers.mark)


def _by_position(rows: NDArray[Any]) -> dict[str, Any]:
    if rows.ndim != 2:
        raise ValueError(f"expected a row for each example, got the shape {rows.shape}")
    return {str(index): column for index, column in enumerate(rows.T)}


def _positions(table: Table, of: Encoding, names: Names, count: int) -> list[int]:
    # One known name is enough: by position, that column might feed another input.
    if table.names and (of.columns or any(name in table for own in names for name in own)):
        return _named(table, names)
    if table.width == count:
        return list(range(count))
    if table.width == of.table_width:
        return list(of.positions)
    if table.width == count + 1 and "label" in table:
        return [index for index in range(table.width) if index != table.index("label")]
    if table.names is None and names:
        raise ValueError(
            f"{table._path} has {table.width} columns and no header, but the network has "
            f"{count} inputs; add a header with their names, such as {names[0][0]!r}"
        )
    raise ValueError(
        f"{table._path} has {table.width} columns, but the network has {count} inputs; "
        "give only those, in their order"
    )


def _named(table: Table, names: Names) -> list[int]:
    owners: dict[int, str] = {}
    for own in names:
        index = table.index(next((name for name in own if name in table), own[0]))
        if index in owners:
            raise ValueError(
                f"{table._path}: column {index + 1} would serve both {owners[index]!r} and "
                f"{own[0]!r}; give each its own, spelt exactly"
            )
        owners[index] = own[0]
    return list(owners)
