"""From a user's inputs and labels to a data set: the split, then the scaling."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpjax._checks import check_count
from lpjax.data._columns import ColumnEncoding
from lpjax.data._encoding import Encoded, Encoding, standardized
from lpjax.data._examples import Examples
from lpjax.data._labels import Labels
from lpjax.data._limits import check_fits

_CHUNK = 2**20  # Numbers held in float64 at a time.
_UNSCALED: dict[str, tuple[float, ...]] = {
    "lowest": (-1.0,),
    "highest": (1.0,),
    "mean": (0.0,),
    "spread": (1.0,),
}
Parts = tuple[NDArray[np.intp], NDArray[np.intp]]  # The rows to train on and to validate with.


def check_split(validation_share: object, seed: object) -> None:
    if not isinstance(validation_share, Real) or not 0 < float(validation_share) < 1:
        raise ValueError(f"validation_share must be above 0 and below 1, got {validation_share!r}")
    check_count("seed", seed, minimum=0)


def fit(
    inputs: NDArray[Any], labels: Labels, share: float, seed: int, standardize: bool
) -> Encoded:
    """Split finite `inputs`, and scale both parts by the training part's statistics."""
    parts = split(labels, share, seed)
    scales = _scales(lambda: _chunks(inputs, parts[0]), standardize)
    rows, done = np.concatenate(parts), 0
    scaled = np.empty(inputs.shape, np.float32)
    for chunk in _chunks(inputs, rows):
        scaled[done : done + len(chunk)] = standardized(chunk, scales["mean"], scales["spread"])
        done += len(chunk)
    return _encoded(scaled, labels, parts, standardize, **scales)


def fit_columns(
    columns: list[tuple[ColumnEncoding, NDArray[np.float64]]],
    /,
    labels: Labels,
    parts: Parts,
    standardize: bool,
    **layout: Any,
) -> Encoded:
    """As `fit`, for columns and their values. Only one input at a time is held in float64."""
    rows, count = np.concatenate(parts), len(parts[0])
    for place, (column, values) in enumerate(columns):
        values = values[rows]
        columns[place] = column.with_fill(values[:count]), values
    width = sum(column.width for column, _ in columns)
    check_fits(
        f"{len(rows)} rows of {width} inputs", 8 * len(rows) * width, "Use fewer categories."
    )
    scaled, each = np.empty((width, len(rows)), np.float32), []
    step = max(1, _CHUNK // width)
    features = (pair for column, values in columns for pair in column.features(values))
    for out, (feature, needs_scaling) in zip(scaled, features, strict=True):
        train = np.split(feature[:count, None], range(step, count, step))
        each.append(
            scales := _scales(train.__iter__, standardize, width > 1)
            if needs_scaling
            else _UNSCALED
        )
        out[:] = standardized(feature, scales["mean"], scales["spread"])
    layout |= {key: tuple(scales[key][0] for scales in each) for key in each[0]}
    if not standardize:
        del layout["mean"], layout["spread"]
    layout["column_encodings"] = tuple(column for column, _ in columns)
    return _encoded(np.ascontiguousarray(scaled.T), labels, parts, standardize, **layout)


def _encoded(
    scaled: NDArray[np.float32], labels: Labels, parts: Parts, standardize: bool, **entries: Any
) -> Encoded:
    """`scaled` has the rows of both `parts`, in their order."""
    rows, cut = np.concatenate(parts), len(parts[0])
    wanted = labels.values[rows]
    if labels.task == "values":
        scales = _scales(lambda: _chunks(labels.values, parts[0]), standardize)
        entries |= {"target_mean": scales["mean"], "target_spread": scales["spread"]}
        wanted = standardized(wanted, scales["mean"], scales["spread"])
    for array in scaled, wanted:
        if not (finite := np.isfinite(array)).all():
            row = rows[finite.reshape(len(rows), -1).all(axis=1).argmin()]
            raise ValueError(f"row {row + 1} is too large for float32")
    train, validation = (
        Examples(scaled[part], wanted[part], labels.task) for part in (slice(cut), slice(cut, None))
    )
    encoding = Encoding(labels.task, scaled.shape[1:], labels.names, **entries)
    return Encoded(train, validation, len(labels.names), encoding)


def split(labels: Labels, share: float, seed: int) -> Parts:
    """Shuffled rows to train on and to validate with. A class of two or more is in both."""
    order = np.random.default_rng(seed).permutation(len(labels.values))
    groups = labels.values[order] if labels.task == "classes" else np.zeros(len(order), int)
    sizes = np.bincount(groups)
    quotas = np.minimum(np.maximum(np.rint(share * sizes), 1), sizes - 1)
    ranks = np.empty(len(order), int)  # The place of each row within its group.
    starts = np.repeat(sizes.cumsum() - sizes, sizes)
    ranks[np.argsort(groups.astype(np.min_scalar_type(len(sizes))), kind="stable")] = (
        np.arange(len(order)) - starts
    )
    held_out = ranks < quotas[groups]
    if not held_out.any():
        raise ValueError(
            "it has one row, which cannot serve both to train and to validate"
            if len(order) == 1
            else f"no two of its {len(order)} rows have the same label; is it the right column?"
        )
    if lone := [repr(labels.names[i]) for i in np.flatnonzero(sizes == 1)]:
        shown = ", ".join(lone[:5]) + ", ..." * (len(lone) > 5)
        warnings.warn(f"Classes with one example cannot be validated: {shown}.", stacklevel=4)
    return order[~held_out], order[held_out]


def _scales(
    pieces: Callable[[], Iterable[NDArray[np.float64]]], standardize: bool, in_order: bool = False
) -> dict[str, tuple[float, ...]]:
    """The range, the mean and the standard deviation of each entry of the last axis.

    `in_order` sums a lone column as NumPy sums a matrix's, so that the last bits are the same.
    """

    def total(chunk: NDArray[np.float64]) -> NDArray[np.float64]:
        return chunk.cumsum(axis=0)[-1] if in_order else chunk.sum(axis=0)

    def chunks() -> Iterator[NDArray[np.float64]]:
        return (piece.reshape(-1, piece.shape[-1]) for piece in pieces())

    lows, highs, counts = zip(*((c.min(0), c.max(0), len(c)) for c in chunks()), strict=True)
    low, high, count = np.min(lows, axis=0), np.max(highs, axis=0), sum(counts)
    scales = {"lowest": low, "highest": high, "mean": np.zeros(1), "spread": np.ones(1)}
    if standardize:
        # Measured from the first value, a constant has a spread of exactly 0. Measured in units of
        # the largest distance, no square overflows or vanishes.
        origin = next(chunks())[0]
        with np.errstate(over="ignore"):
            unit = np.maximum(high - origin, origin - low)
        if not np.isfinite(unit).all():
            raise ValueError("its numbers are too far apart for float64")
        unit[unit == 0] = 1
        mean = sum(total((chunk - origin) / unit) for chunk in chunks()) / count
        squares = sum(total(((chunk - origin) / unit - mean) ** 2) for chunk in chunks())
        scales |= {"mean": origin + unit * mean, "spread": unit * np.sqrt(squares / count)}
    return {name: tuple(values.tolist()) for name, values in scales.items()}


def _chunks(array: NDArray[Any], rows: NDArray[np.intp]) -> Iterator[NDArray[np.float64]]:
    step = max(1, _CHUNK // array[0].size)
    return (np.asarray(array[rows[i : i + step]], np.float64) for i in range(0, len(rows), step))
