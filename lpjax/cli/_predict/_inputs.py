"""The examples in the file given to `lpjax predict`."""

import math
import sys
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lpjax.cli._predict._predictor import Predictor
from lpjax.data import Table
from lpjax.data.internal import (
    INPUT_NAMES,
    check_no_total_by_name,
    check_numbers,
    holds_arrays,
    read_array,
    read_expecting,
)

_FAR = 3  # In lengths of the training range.


def read_inputs(
    path: Path, predictor: Predictor, decimal: str | None, header: bool | None, encoding: str | None
) -> NDArray:
    """Finite numbers of shape (examples, *predictor.shape), from a table or an array."""
    if holds_arrays(path):
        return _from_array(path, predictor.shape)
    expected = [names[0] for names in predictor.inputs]
    table = read_expecting(expected, str(path), decimal, header, encoding)
    columns = _columns(table, path, predictor)
    mark = table._find_mark(columns, predictor.decimal)
    values = table._numbers(columns, mark)
    check_no_total_by_name(table, values)
    print(f"lpjax: {table._account(mark)}", file=sys.stderr)
    return values.reshape(len(table), *predictor.shape)


def warn_if_far(inputs: NDArray, predictor: Predictor) -> None:
    """A network answers anything, so other units or a wrong column would go unnoticed."""
    if not len(predictor.lowest):
        return
    low, high = np.array(predictor.lowest), np.array(predictor.highest)
    with np.errstate(over="ignore"):
        margin = np.where(high > low, _FAR * (high - low), np.inf)
        far = (inputs < low - margin) | (inputs > high + margin)
    if far.any():
        place = np.unravel_index(far.argmax(), far.shape)
        is_named = inputs.ndim == 2 and predictor.inputs
        name = f" for {predictor.inputs[place[1]][0]!r}" if is_named else ""
        warnings.warn(
            f"Inputs lie far outside the training range in {far.reshape(len(far), -1).any(1).sum()}"
            f" of {len(far)} rows; row {place[0] + 1} has {inputs[place]:g}{name}. Check their "
            "units and their order.",
            stacklevel=2,
        )


def _from_array(path: Path, shape: tuple[int, ...]) -> NDArray:
    def squeezed(sizes: tuple[int, ...]) -> list[int]:
        return [size for size in sizes if size > 1]

    array = read_array(path, INPUT_NAMES)
    check_numbers(path, array)
    is_batch = squeezed(array.shape[1:]) in (squeezed(shape), [math.prod(shape)])
    if not is_batch and squeezed(array.shape) != squeezed(shape):
        raise ValueError(
            f"{path} has the shape {array.shape}, but the network takes "
            f"(examples, {', '.join(map(str, shape))}), or such examples flattened into rows"
        )
    return array.reshape(-1, *shape)


def _columns(table: Table, path: Path, predictor: Predictor) -> list[int]:
    """The position of each input in `table`."""
    inputs, count = predictor.inputs, math.prod(predictor.shape)
    # One known name is enough: by position, that column might feed another input.
    has_names = any(name in table for names in inputs for name in names)
    if table.names and inputs and (predictor.needs_names or has_names):
        return _named(table, path, predictor)
    if table.width == count:
        return list(range(count))
    if table.width == predictor.table_width:
        return list(predictor.positions)
    if table.width == count + 1 and "label" in table:
        label = table.index("label")
        return [index for index in range(table.width) if index != label]
    if table.names is None and inputs:
        raise ValueError(
            f"{path} has {table.width} columns and no header, but the network has "
            f"{count} inputs; add a header with their names, such as {inputs[0][0]!r}"
        )
    raise ValueError(
        f"{path} has {table.width} columns, but the network has {count} inputs; "
        "give only those, in their order"
    )


def _named(table: Table, path: Path, predictor: Predictor) -> list[int]:
    owners: dict[int, str] = {}
    for names in predictor.inputs:
        index = table.index(next((name for name in names if name in table), names[0]))
        if index in owners:
            raise ValueError(
                f"{path}: column {index + 1} would serve both {owners[index]!r} and {names[0]!r}; "
                "give each its own, spelt exactly"
            )
        owners[index] = names[0]
    return list(owners)
