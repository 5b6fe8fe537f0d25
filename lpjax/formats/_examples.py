"""Reading the files of examples and labels."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from lpjax.formats._config import Config
from lpjax.formats._numbers import Floats, number_rows

_LABEL_ROUNDING = 1e-3


def read_examples(config: Config, *, validation: bool = False) -> tuple[Floats, Floats]:
    """The training or the validation set: inputs, and one-hot labels (examples, classes).

    Inputs are (examples, features), or for a convolutional network (examples, side, side, 1).
    """
    prefix, count = ("fval", "nvalidation") if validation else ("ftrain", "ntraining")
    inputs = np.array([row for _, row in _rows(config, f"{prefix}_ex", count, "nfeatures")])
    labels = np.array(
        [_label(*row) for row in _rows(config, f"{prefix}_labels", count, "nclasses")]
    )
    if config.network_type == "convolutional":
        side = math.isqrt(config.nfeatures)
        inputs = inputs.reshape(-1, side, side, 1)
    return inputs, labels


def _rows(config: Config, file: str, count: str, width: str) -> Iterator[tuple[str, Floats]]:
    """The first rows of a file. `file`, `count` and `width` are the keys that describe it."""
    path, wanted, columns = config.file(file), getattr(config, count), getattr(config, width)
    found, place = 0, str(path)
    for place, row in islice(number_rows(path), wanted):
        if len(row) != columns:
            raise ValueError(f"{place}: expected {width} = {columns} values, found {len(row)}.")
        found += 1
        yield place, row
    if found < wanted:
        raise config.error(count, f"the data end after {found} rows, at {place}")


def _label(place: str, row: Floats) -> Floats:
    if row.min() < 0 or abs(row.sum() - 1) > _LABEL_ROUNDING:
        raise ValueError(f"{place}: a label must be one-hot, or probabilities that add up to 1.")
    return row
