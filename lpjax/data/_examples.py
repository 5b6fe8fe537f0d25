"""Labelled examples, checked once so that later code can trust them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpjax._checks import check_choice, check_count

# The dtypes of each task's inputs and labels.
_DTYPES: dict[str, tuple[Any, Any]] = {
    "classes": (np.float32, np.int32),
    "tokens": (np.int32, np.int32),
    "values": (np.float32, np.float32),
}
_CHUNK = 2**20  # Numbers checked at a time, so that checks need little memory.


@dataclass(frozen=True, eq=False)
class Examples:
    """`inputs` and the `labels` that a network should give them, both with the examples on axis 0.

    | task | inputs | labels |
    |---|---|---|
    | "classes" | float32 (N, features...) | int32 (N,), class numbers from 0 |
    | "tokens" | int32 (N, T), from 0 | int32 (N, T), the class at each position |
    | "values" | float32 (N, features...) | float32 (N, K) |

    Other numeric arrays are converted. An `np.memmap` stays on disk in its own dtype, and only
    what `take` reads of it is converted.
    """

    inputs: NDArray[Any]
    labels: NDArray[Any]
    task: str = "classes"

    def __post_init__(self) -> None:
        check_choice("task", self.task, _DTYPES)
        inputs, labels = _numbers("input", self.inputs), _numbers("label", self.labels)
        _check_shapes(self.task, inputs.shape, labels.shape)
        for name, array, dtype in zip(
            ("input", "label"), (inputs, labels), _DTYPES[self.task], strict=True
        ):
            if dtype is np.float32:
                _check_finite(name, array)
            else:
                _check_numbered(name, array)
            kept = array if isinstance(array, np.memmap) else array.astype(dtype, copy=False)
            object.__setattr__(self, f"{name}s", kept)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: slice | NDArray[np.integer]) -> "Examples":
        """The examples at `rows`, in the task's dtypes."""
        return Examples(np.asarray(self.inputs[rows]), np.asarray(self.labels[rows]), self.task)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples to train on and to validate with, of one task and shape.

    `classes` is the number of a network's outputs: labels are below it, or have that many values.
    """

    train: Examples
    validation: Examples
    classes: int

    def __post_init__(self) -> None:
        check_count("classes", self.classes)
        if self.train.task != self.validation.task:
            raise ValueError(
                f"training examples have the task {self.train.task!r}, "
                f"but validation examples {self.validation.task!r}"
            )
        shapes = self.train.inputs.shape[1:], self.validation.inputs.shape[1:]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"training examples have shape {shapes[0]}, but validation examples {shapes[1]}"
            )
        for name, examples in ("train", self.train), ("validation", self.validation):
            if examples.task == "values":
                if examples.labels.shape[1] != self.classes:
                    raise ValueError(
                        f"{name} has {examples.labels.shape[1]} values for each example, "
                        f"but classes, the number of outputs, is {self.classes}"
                    )
            elif (largest := int(examples.labels.max())) >= self.classes:
                raise ValueError(
                    f"{name} has the label {largest}, "
                    f"but {self.classes} classes allow only 0 to {self.classes - 1}"
                )


def _numbers(name: str, given: Any) -> NDArray[Any]:
    array = given if isinstance(given, np.memmap) else np.asarray(given)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ValueError(f"{name}s must be real numbers, got dtype {array.dtype}")
    return array


def _check_shapes(task: str, inputs: tuple[int, ...], labels: tuple[int, ...]) -> None:
    if len(inputs) < 2 or 0 in inputs:
        raise ValueError(f"inputs need a non-empty shape (examples, features...), got {inputs}")
    count = inputs[0]
    if task == "classes" and labels != (count,):
        raise ValueError(f"{count} inputs need labels of shape ({count},), got {labels}")
    if task == "tokens" and (len(inputs) != 2 or labels != inputs):
        raise ValueError(
            f"tokens need inputs and labels of one shape (examples, positions), "
            f"got {inputs} and {labels}"
        )
    if task == "values" and (len(labels) != 2 or labels[0] != count or labels[1] == 0):
        raise ValueError(f"{count} inputs need values of shape ({count}, outputs), got {labels}")


def _check_finite(name: str, array: NDArray[Any]) -> None:
    if first := _first_invalid(array, lambda x: np.isfinite(x.astype(np.float32, copy=False))):
        raise ValueError(f"{name} {first[0]} has a value that is not finite in float32")


def _check_numbered(name: str, array: NDArray[Any]) -> None:
    if first := _first_invalid(array, lambda x: (x.astype(np.int32, copy=False) == x) & (x >= 0)):
        kind, verb = ("class", "is") if array.ndim == 1 else ("token", "has")
        raise ValueError(
            f"{name}s must be {kind} numbers 0, 1, 2, ..., "
            f"but {name} {first[0]} {verb} {array[first]}"
        )


def _first_invalid(
    array: NDArray[Any], is_valid: Callable[[NDArray[Any]], NDArray[np.bool_]]
) -> tuple[int, ...] | None:
    rows = max(1, _CHUNK * len(array) // array.size)
    for start in range(0, len(array), rows):
        with np.errstate(over="ignore", invalid="ignore"):  # What does not fit is invalid.
            valid = is_valid(array[start : start + rows])
        if not valid.all():
            row, *rest = map(int, np.unravel_index(valid.argmin(), valid.shape))
            return start + row, *rest
    return None
