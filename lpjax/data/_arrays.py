"""A data set of `.npy` files, mapped into memory rather than read."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpjax.data._examples import Dataset, Examples


def arrays(
    path: str | os.PathLike[str], task: str = "classes", validation_share: float = 0.1
) -> Dataset:
    """Map `inputs.npy` and `labels.npy` in the folder `path`, which may be larger than memory.

    Args:
        path: The folder. It may also hold `validation_inputs.npy` and `validation_labels.npy`.
        task: That of `Examples`.
        validation_share: Without those two files, this share of the rows is held out, from the end.
    """
    folder = Path(path).expanduser()
    inputs, labels = _map(folder / "inputs.npy"), _map(folder / "labels.npy")
    held_out = folder / "validation_inputs.npy", folder / "validation_labels.npy"
    if any(file.exists() for file in held_out):
        train = Examples(inputs, labels, task)
        validation = Examples(_map(held_out[0]), _map(held_out[1]), task)
    else:
        train, validation = _split(inputs, labels, task, validation_share)
    if task == "values":
        return Dataset(train, validation, train.labels.shape[1])
    # A language model reads and predicts the same tokens, so both count.
    numbered = [train.labels, validation.labels]
    numbered += [train.inputs, validation.inputs] if task == "tokens" else []
    return Dataset(train, validation, max(int(array.max()) for array in numbered) + 1)


def _map(file: Path) -> NDArray[Any]:
    try:
        array = np.lib.format.open_memmap(file, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{file} is not a whole .npy file of numbers: {error}") from error
    if array.ndim == 0:
        raise ValueError(f"{file} holds a single number, not a row for each example")
    return array


def _split(
    inputs: NDArray[Any], labels: NDArray[Any], task: str, share: float
) -> tuple[Examples, Examples]:
    if len(inputs) != len(labels):
        raise ValueError(f"inputs.npy has {len(inputs)} rows, but labels.npy {len(labels)}")
    cut = len(inputs) - round(share * len(inputs)) if 0 < share < 1 else 0
    if not 0 < cut < len(inputs):
        raise ValueError(
            f"validation_share={share} leaves none of the {len(inputs)} examples to train on, "
            "or none to validate with"
        )
    train = Examples(inputs[:cut], labels[:cut], task)
    try:
        return train, Examples(inputs[cut:], labels[cut:], task)
    except ValueError as error:
        raise ValueError(f"counting from row {cut}, {error}") from None
