"""From a user's inputs and labels to a data set: the split, then the scaling."""

import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpjax._checks import check_count
from lpjax.data._encoding import Encoded, Encoding, standardized
from lpjax.data._examples import Examples
from lpjax.data._labels import Labels

_CHUNK = 2**20  # Numbers held in float64 at a time.


def check_split(validation_share: object, seed: object) -> None:
    if not isinstance(validation_share, Real) or not 0 < float(validation_share) < 1:
        raise ValueError(f"validation_share must be above 0 and below 1, got {validation_share!r}")
    check_count("seed", seed, minimum=0)


def fit(
    inputs: NDArray[Any], labels: Labels, share: float, seed: int, standardize: bool, **layout: Any
) -> Encoded:
    """Split finite `inputs`, and scale both parts by the training part's statistics."""
    parts = _split(labels, share, seed)
    scales: dict[str, Any] = {}
    scales["lowest"], scales["highest"] = _range(inputs, parts[0])
    if standardize:
        scales["mean"], scales["spread"] = _statistics(inputs, parts[0])
    if standardize and labels.task == "values":
        scales["target_mean"], scales["target_spread"] = _statistics(labels.values, parts[0])
    encoding = Encoding(labels.task, inputs.shape[1:], labels.names, **scales, **layout)

    def examples(rows: NDArray[np.intp]) -> Examples:
        scaled, done = np.empty((len(rows), *inputs.shape[1:]), np.float32), 0
        for chunk in _chunks(inputs, rows):
            scaled[done : done + len(chunk)] = encoding.encode(chunk)
            done += len(chunk)
        wanted = labels.values[rows]
        if labels.task == "values":
            wanted = standardized(wanted, encoding.target_mean, encoding.target_spread)
        for array in scaled, wanted:
            if not (finite := np.isfinite(array).reshape(len(rows), -1).all(axis=1)).all():
                raise ValueError(f"row {rows[finite.argmin()] + 1} is too large for float32")
        return Examples(scaled, wanted, labels.task)

    return Encoded(examples(parts[0]), examples(parts[1]), len(labels.names), encoding)


def _split(labels: Labels, share: float, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Shuffled rows to train on and to validate with. A class of two or more is in both."""
    order = np.random.default_rng(seed).permutation(len(labels.values))
    groups = labels.values[order] if labels.task == "classes" else np.zeros(len(order), int)
    sizes = np.bincount(groups)
    quotas = np.minimum(np.maximum(np.rint(share * sizes), 1), sizes - 1)
    ranks = np.empty(len(order), int)  # The place of each row within its group.
    starts = np.repeat(sizes.cumsum() - sizes, sizes)
    ranks[np.argsort(groups, kind="stable")] = np.arange(len(order)) - starts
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


def _range(array: NDArray[Any], rows: NDArray[np.intp]) -> tuple[tuple[float, ...], ...]:
    """The least and the greatest value of each entry of the last axis."""
    axes = tuple(range(array.ndim - 1))
    ends = np.array([(chunk.min(axes), chunk.max(axes)) for chunk in _chunks(array, rows)])
    return tuple(ends[:, 0].min(axis=0).tolist()), tuple(ends[:, 1].max(axis=0).tolist())


def _statistics(array: NDArray[Any], rows: NDArray[np.intp]) -> tuple[tuple[float, ...], ...]:
    """The mean and the standard deviation of each entry of the last axis."""

    def chunks() -> Iterator[NDArray[np.float64]]:
        return (chunk.reshape(-1, array.shape[-1]) for chunk in _chunks(array, rows))

    # Measured from the first value, a constant has a spread of exactly 0. Measured in units of
    # the largest distance, no square overflows or vanishes.
    origin, count = next(chunks())[0], len(rows) * array[0].size // array.shape[-1]
    with np.errstate(over="ignore"):
        unit = np.max([np.abs(chunk - origin).max(axis=0) for chunk in chunks()], axis=0)
    if not np.isfinite(unit).all():
        raise ValueError("its numbers are too far apart for float64")
    unit[unit == 0] = 1
    mean = sum(((chunk - origin) / unit).sum(axis=0) for chunk in chunks()) / count
    squares = sum((((chunk - origin) / unit - mean) ** 2).sum(axis=0) for chunk in chunks())
    return tuple((origin + unit * mean).tolist()), tuple((unit * np.sqrt(squares / count)).tolist())


def _chunks(array: NDArray[Any], rows: NDArray[np.intp]) -> Iterator[NDArray[np.float64]]:
    step = max(1, _CHUNK // array[0].size)
    return (np.asarray(array[rows[i : i + step]], np.float64) for i in range(0, len(rows), step))
