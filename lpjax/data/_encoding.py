"""The way from a user's numbers and labels to a network's, and back."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lpjax._checks import check_choice, check_count
from lpjax.data._examples import Dataset

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Encoding:
    """All that a trained network needs to know of its data.

    Attributes:
        task: That of `Examples`.
        input_shape: The shape of one example.
        outputs: The name of each class, or of each target.
        mean, spread: The network sees (x - mean) / spread. There is one of each, or one for each
            entry of the last axis. A spread of 0 marks a constant, which it sees as 0.
        target_mean, target_spread: The same for the targets of "values".
        columns: The inputs' names, if they came from a table with a header.
        positions, table_width: Where the inputs stood in their table, and its number of columns.
        lowest, highest: The range of the training inputs along the last axis, if it is known.
    """

    task: str
    input_shape: tuple[int, ...]
    outputs: tuple[str, ...]
    mean: tuple[float, ...] = (0.0,)
    spread: tuple[float, ...] = (1.0,)
    target_mean: tuple[float, ...] = (0.0,)
    target_spread: tuple[float, ...] = (1.0,)
    columns: tuple[str, ...] = ()
    positions: tuple[int, ...] = ()
    table_width: int = 0
    lowest: tuple[float, ...] = ()
    highest: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_choice("task", self.task, ("classes", "tokens", "values"))
        check_count("table_width", self.table_width, minimum=0)
        for name in ("input_shape", "outputs"):
            self._check(name, range(1, 2**31))
        for size in self.input_shape:
            check_count("each size of input_shape", size)
        for name in ("mean", "spread"):
            self._check(name, (1, self.input_shape[-1]), float | int)
            self._check(f"target_{name}", (1, len(self.outputs)), float | int)
        self._check("lowest", (0, self.input_shape[-1]), float | int)
        self._check("highest", (len(self.lowest),), float | int)
        self._check("outputs", (len(self.outputs),), str)
        self._check("columns", (0, math.prod(self.input_shape)), str)
        self._check("positions", (math.prod(self.input_shape) * bool(self.table_width),), int)

    def _check(self, name: str, lengths: Any, kind: Any = object) -> None:
        items = getattr(self, name)
        fits = isinstance(items, tuple) and len(items) in lengths
        if not fits or not all(isinstance(item, kind) for item in items):
            raise ValueError(f"{name} has the wrong length or type: {str(items)[:60]}")
        if not all(math.isfinite(item) for item in items if isinstance(item, float)):
            raise ValueError(f"{name} is not finite")

    def encode(self, inputs: ArrayLike) -> NDArray[np.float32]:
        """Scale a batch of examples in the user's units as the training examples were."""
        if (shape := np.shape(inputs))[1:] != self.input_shape:
            raise ValueError(f"expected examples of shape {self.input_shape}, got {shape[1:]}")
        return standardized(inputs, self.mean, self.spread)

    def decode(self, outputs: ArrayLike) -> NDArray[Any]:
        """Turn a network's outputs into the names of classes, or into the targets' units."""
        if self.task == "values":
            return np.asarray(outputs, np.float64) * self.target_spread + self.target_mean
        return np.array(self.outputs)[np.argmax(outputs, axis=-1)]

    def to_json(self) -> str:
        """Return the text of a run's `data.json`."""
        entries = {"format_version": _FORMAT_VERSION, **asdict(self)}
        lines = (f'  "{key}": {json.dumps(value)}' for key, value in entries.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> "Encoding":
        """Read what `to_json` wrote, or raise ValueError."""
        try:
            entries = json.loads(text)
            if (version := entries.pop("format_version", None)) != _FORMAT_VERSION:
                raise ValueError(
                    f"it has format version {version}, but this lpjax reads {_FORMAT_VERSION}"
                )
            needed = cls.__dataclass_fields__.keys() - {"lowest", "highest"}
            if missing := sorted(needed - entries.keys()):
                raise ValueError(f"it has no {missing[0]}")
            entries |= {key: tuple(x) for key, x in entries.items() if isinstance(x, list)}
            return cls(**entries)
        except (AttributeError, TypeError, RecursionError):
            raise ValueError("it does not describe a data set") from None


@dataclass(frozen=True, eq=False)
class Encoded(Dataset):
    """A data set with the `encoding` that made it from the user's numbers and labels."""

    encoding: Encoding


def standardized(values: ArrayLike, mean: ArrayLike, spread: ArrayLike) -> NDArray[np.float32]:
    """Rounded to float32 last, so that numbers with a large offset keep their digits."""
    with np.errstate(over="ignore", invalid="ignore"):  # Callers refuse what is not finite.
        centred = np.asarray(values, np.float64) - np.asarray(mean)
        return (centred / np.where(np.equal(spread, 0), np.inf, spread)).astype(np.float32)


def numbered(count: int, stem: str = "") -> tuple[str, ...]:
    """Names for outputs that have none."""
    return tuple(f"{stem}{number}" for number in range(count))
