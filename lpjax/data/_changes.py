"""Whether weights that were trained on one data set mean the same on another."""

import numpy as np

from lpjax.data._columns import ColumnEncoding
from lpjax.data._encoding import Encoding

_MEANINGS = {
    "task": "task",
    "input_shape": "shape of an example",
    "columns": "input columns",
    "positions": "input columns",
    "outputs": "classes or targets",
}


def check_unchanged(then: Encoding, now: Encoding) -> None:
    """Raise if a run that began with the encoding `then` cannot go on with `now`."""
    if change := _change(then, now):
        raise ValueError(
            f"The run's weights would mean something else on these data: {change}. Restore the "
            "data and their options, or start a new run."
        )


def _change(then: Encoding, now: Encoding) -> str | None:
    if len(then.positions) == len(now.positions) and _folded(then.columns) == _folded(now.columns):
        names = then.columns or then.positions
        for column, one, other in zip(names, _columns(then), _columns(now), strict=False):
            if _meaning(one) != _meaning(other):
                return f'the column {column!r} changed from "{one}" to "{other}"'
    for name, meaning in _MEANINGS.items():
        before, after = getattr(then, name), getattr(now, name)
        if name == "positions" and then.columns:  # Named columns may move, if their order stays.
            continue
        if name == "columns":
            before, after = _folded(before), _folded(after)
        if before != after:
            return f"the {meaning} changed from {str(before)[:100]} to {str(after)[:100]}"
    for prefix, part in ("", "inputs"), ("target_", "targets"):
        spread = np.array(getattr(then, f"{prefix}spread"))
        for name in f"{prefix}mean", f"{prefix}spread":
            before, after = np.array(getattr(then, name)), np.array(getattr(now, name))
            if before.shape != after.shape or (abs(after - before) > 1e-6 * spread).any():
                return (
                    f"the scaling of the {part} changed. It comes from the training rows, so one "
                    "row more or another split changes it, unless a run has standardize off"
                )
    return None


def _columns(encoding: Encoding) -> tuple[ColumnEncoding, ...]:
    return encoding.column_encodings or (ColumnEncoding("number"),) * len(encoding.positions)


def _meaning(column: ColumnEncoding) -> tuple[object, ...]:
    """Not how the column is written, nor its fill, which changes with the scaling."""
    return column.kind, column.width, _folded(column.categories)


def _folded(names: tuple[str, ...]) -> list[str]:
    return [name.casefold() for name in names]
