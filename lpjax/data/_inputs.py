"""Examples to predict from, as users give them."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpjax.data._array_files import INPUT_NAMES, check_numbers, holds_arrays, read_array
from lpjax.data._encoding import Encoding

_FAR = 3  # In lengths of the training range.


def is_table(source: Any) -> bool:
    """Whether `source` is a file or has named columns, and is no array."""
    is_frame = hasattr(source, "columns") or hasattr(source, "names")
    return is_frame or isinstance(source, str | os.PathLike | Mapping)


def read_inputs(
    of: Encoding, source: Any, aliases: Sequence[Sequence[str]] = (), **reading: Any
) -> tuple[NDArray[Any], str | None]:
    """Finite, unscaled examples of `of.input_shape`, and how their table was read, if from one.

    `aliases` has, for each input of an encoding without columns, the names that its column may
    have, best first.
    """
    if isinstance(source, str | os.PathLike) and holds_arrays(path := Path(source).expanduser()):
        source = read_array(path, INPUT_NAMES)
        if of._is_plain() and not (of.column_encodings and _has_gaps(source)):
            check_numbers(path, source)
            return _reshaped(path, source, of.input_shape), None
    elif not is_table(source):
        if of._is_plain() and not (of.column_encodings and _has_gaps(source)):
            if (shape := np.shape(source))[1:] != of.input_shape:
                raise ValueError(f"expected examples of shape {of.input_shape}, got {shape[1:]}")
            if given := [key for key, value in reading.items() if value is not None]:
                raise ValueError(f"{given[0]} has no effect on an array of numbers")
            return np.asarray(source), None
        source = np.asarray(source, None if hasattr(source, "dtype") else object)
    from lpjax.data._tables._inputs import read_features

    return read_features(of, source, aliases, **reading)


def _has_gaps(array: Any) -> bool:
    array = np.asarray(array)
    return array.dtype.kind not in "biuf" or bool(np.isnan(array).any())


def _reshaped(path: Path, array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    def squeezed(sizes: tuple[int, ...]) -> list[int]:
        return [size for size in sizes if size > 1]

    is_batch = squeezed(array.shape[1:]) in (squeezed(shape), [math.prod(shape)])
    if not is_batch and squeezed(array.shape) != squeezed(shape):
        raise ValueError(
            f"{path} has the shape {array.shape}, but the network takes "
            f"(examples, {', '.join(map(str, shape))}), or such examples flattened into rows"
        )
    return array.reshape(-1, *shape)


def warn_if_far(
    inputs: NDArray[Any], lowest: Sequence[float], highest: Sequence[float], names: Sequence[str]
) -> None:
    """A network answers anything, so other units or a wrong column would go unnoticed."""
    if not len(lowest):
        return
    low, high = np.array(lowest), np.array(highest)
    with np.errstate(over="ignore"):
        margin = np.where(high > low, _FAR * (high - low), np.inf)
        far = (inputs < low - margin) | (inputs > high + margin)
    if far.any():
        place = np.unravel_index(far.argmax(), far.shape)
        name = f" for {names[place[1]]!r}" if inputs.ndim == 2 and names else ""
        warnings.warn(
            f"Inputs lie far outside the training range in {far.reshape(len(far), -1).any(1).sum()}"
            f" of {len(far)} rows; row {place[0] + 1} has {inputs[place]:g}{name}. Check their "
            "units and their order.",
            stacklevel=3,
        )
