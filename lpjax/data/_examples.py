"""Labelled examples, checked once so that later code can trust them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lpjax._checks import check_count


@dataclass(frozen=True, eq=False)
class Examples:
    """Finite `inputs` (examples, features...) and their class `labels` (examples,), from 0.

    Other numeric arrays are converted to float32 and int32.
    """

    inputs: NDArray[np.float32]
    labels: NDArray[np.int32]

    def __post_init__(self) -> None:
        inputs, labels = np.asarray(self.inputs), np.asarray(self.labels)
        for name, array in ("inputs", inputs), ("labels", labels):
            if not np.can_cast(array.dtype, np.float64, "same_kind"):
                raise ValueError(f"{name} must be real numbers, got dtype {array.dtype}")
        if inputs.ndim < 2 or inputs.size == 0:
            raise ValueError(
                f"inputs need a non-empty shape (examples, features...), got {inputs.shape}"
            )
        if labels.shape != inputs.shape[:1]:
            raise ValueError(
                f"{len(inputs)} inputs need labels of shape ({len(inputs)},), got {labels.shape}"
            )
        with np.errstate(over="ignore", invalid="ignore"):  # What does not fit is reported below.
            object.__setattr__(self, "inputs", inputs.astype(np.float32, copy=False))
            object.__setattr__(self, "labels", labels.astype(np.int32, copy=False))
        finite = np.isfinite(self.inputs).all(axis=tuple(range(1, inputs.ndim)))
        if not finite.all():
            raise ValueError(f"input {finite.argmin()} has a value that is not finite in float32")
        valid = (self.labels == labels) & (self.labels >= 0)
        if not valid.all():
            first = valid.argmin()
            raise ValueError(
                f"labels must be class numbers 0, 1, 2, ..., but label {first} is {labels[first]}"
            )

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples to train on and to validate with, of one shape, with labels below `classes`."""

    train: Examples
    validation: Examples
    classes: int

    def __post_init__(self) -> None:
        check_count("classes", self.classes)
        shapes = self.train.inputs.shape[1:], self.validation.inputs.shape[1:]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"training examples have shape {shapes[0]}, but validation examples {shapes[1]}"
            )
        for name, examples in ("train", self.train), ("validation", self.validation):
            if examples.labels.max() >= self.classes:
                raise ValueError(
                    f"{name} has the label {examples.labels.max()}, "
                    f"but {self.classes} classes allow only 0 to {self.classes - 1}"
                )
