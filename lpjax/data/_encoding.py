"""The way from a user's numbers and labels to a network's, and back."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lpjax._checks import check_choice, check_count
from lpjax.data._columns import ColumnEncoding
from lpjax.data._examples import Dataset

_FORMAT_VERSION = 2
_SINCE_VERSION_2 = {"column_encodings", "decimal"}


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
        columns: The names of the input columns, if they came from a table with a header.
        positions, table_width: Where they stood in their table, and its number of columns.
        lowest, highest: The range of the training inputs along the last axis, if it is known;
            -1 to 1 for those that are never scaled.
        column_encodings: How each of these columns becomes inputs. Without them, each is one
            number that may not be missing.
        decimal: The decimal mark that was given for the table, or the comma that it showed.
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
    column_encodings: tuple[ColumnEncoding, ...] = ()
    decimal: str | None = None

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
        self._check("column_encodings", range(2**31), ColumnEncoding)
        count = len(self.column_encodings) or math.prod(self.input_shape)
        self._check("columns", (0, count), str)
        self._check("positions", (count * bool(self.table_width),), int)
        widths = [column.width for column in self.column_encodings]
        if widths and self.input_shape != (sum(widths),):
            raise ValueError(f"column_encodings give {sum(widths)} inputs, not {self.input_shape}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")

    def _check(self, name: str, lengths: Any, kind: Any = object) -> None:
        items = getattr(self, name)
        fits = isinstance(items, tuple) and len(items) in lengths
        if not fits or not all(isinstance(item, kind) for item in items):
            raise ValueError(f"{name} has the wrong length or type: {str(items)[:60]}")
        if not all(math.isfinite(item) for item in items if isinstance(item, float)):
            raise ValueError(f"{name} is not finite")

    def _is_plain(self) -> bool:
        """Whether each column is one number, and one input."""
        return all(
            column.kind == "number" and column.width == 1 for column in self.column_encodings
        )

    def _input_names(self) -> list[str]:
        """For each input, the name of its column."""
        widths = [column.width for column in self.column_encodings] or 1
        return np.repeat(self.columns, widths).tolist() if self.columns else []

    def encode(self, inputs: Any, **reading: Any) -> NDArray[np.float32]:
        """Turn examples as the user has them into a batch of the network's inputs.

        Args:
            inputs: A DataFrame, a dict of columns or the path of a table, in which the columns are
                found by name; the path of an array; or an array, with the columns in their order.
            reading: `decimal`, `header`, `encoding`, `sheet` and `day_first`, as for `table`.
        """
        from lpjax.data._inputs import is_table, read_inputs, warn_if_far

        features, _ = read_inputs(self, inputs, **reading)
        if is_table(inputs):
            warn_if_far(features, self.lowest, self.highest, self._input_names())
        return standardized(features, self.mean, self.spread)

    def decode(self, outputs: ArrayLike) -> NDArray[Any]:
        """Turn a network's outputs into the names of classes, or into the targets' units."""
        if self.task == "values":
            return np.asarray(outputs, np.float64) * self.target_spread + self.target_mean
        return np.array(self.outputs)[np.argmax(outputs, axis=-1)]

    def to_json(self) -> str:
        """Return the text of a run's `data.json`."""
        entries = {"format_version": _FORMAT_VERSION, **asdict(self)}
        entries["column_encodings"] = [column.entries() for column in self.column_encodings]
        lines = (f'  "{key}": {json.dumps(value)}' for key, value in entries.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> "Encoding":
        """Read what `to_json` wrote, or raise ValueError."""
        try:
            entries = json.loads(text)
            if (version := entries.pop("format_version", None)) not in (1, _FORMAT_VERSION):
                raise ValueError(
                    f"it has format version {version}, but this lpjax reads 1 to {_FORMAT_VERSION}"
                )
            needed = cls.__dataclass_fields__.keys() - {"lowest", "highest"}
            needed -= _SINCE_VERSION_2 if version == 1 else set()
            if missing := sorted(needed - entries.keys()):
                raise ValueError(f"it has no {missing[0]}")
            columns = entries.get("column_encodings", ())
            entries["column_encodings"] = [ColumnEncoding(**column) for column in columns]
            entries |= {key: tuple(x) for key, x in entries.items() if isinstance(x, list)}
            return cls(**entries)
        except (AttributeError, OverflowError, TypeError, RecursionError):
            raise ValueError("it does not describe a data set") from None


@dataclass(frozen=True, eq=False)
class Encoded(Dataset):
    """A data set with the `encoding` that made it from the user's numbers and labels."""

    encoding: Encoding


@dataclass(frozen=True, eq=False)
class EncodedTable(Encoded):
    """A data set with the line that says how its table was read."""

    _account: str = field(default="", repr=False)


def standardized(values: ArrayLike, mean: ArrayLike, spread: ArrayLike) -> NDArray[np.float32]:
    """Rounded to float32 last, so that numbers with a large offset keep their digits."""
    with np.errstate(over="ignore", invalid="ignore"):  # Callers refuse what is not finite.
        centred = np.asarray(values, np.float64) - np.asarray(mean)
        return (centred / np.where(np.equal(spread, 0), np.inf, spread)).astype(np.float32)


def numbered(count: int, stem: str = "") -> tuple[str, ...]:
    """Names for outputs that have none."""
    return tuple(f"{stem}{number}" for number in range(count))
