"""A data set of arrays: files to split and scale, or a folder to map into memory as it is."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpjax.data._array_dataset import read_pair
from lpjax.data._array_files import map_npy
from lpjax.data._examples import Dataset, Examples
from lpjax.data._fit import check_split, fit


def arrays(
    path: str | os.PathLike[str],
    task: str | None = None,
    validation_share: float = 0.1,
    *,
    labels_path: str | os.PathLike[str] | None = None,
    label: str | None = None,
    seed: int = 0,
    standardize: bool | None = None,
    match_case: bool = False,
) -> Dataset:
    """Read `.npy`, `.npz` or IDX files, or map a folder of `.npy` files.

    Files are split and scaled as `table` does it, and give an `Encoded` data set. A folder holds
    `inputs.npy` and `labels.npy`, which are used as they are and may be larger than memory. It may
    also hold `validation_inputs.npy` and `validation_labels.npy`.

    Examples are on axis 0, and channels last. In a file, bytes of shape (N, height, width) are grey
    pictures and get a channel axis, and labels are numbers or strings (N,), values (N, K), or
    one-hot rows with `task="classes"`. A folder's labels are those of `Examples`. Files must fit in
    memory, and a compressed array may unpack to 4 GiB. Nothing is unpickled.

    A `.npz` file has its inputs under "inputs", "x", "x_train", "images", "features", "data" or
    "arr_0", and its labels under "labels", "y", "y_train", "label", "targets", "target" or "arr_1".

    Args:
        path: The file of the inputs, or the folder.
        task: That of `Examples`. By default a file's labels tell, and a folder has "classes".
        validation_share: The share of the rows to hold out; in a folder, from the end.
        labels_path: The file of the labels, unless `path` is a `.npz` file that has them.
        label: Their name in a `.npz` file, if it is not a usual one such as "labels" or "y".
        seed: Decides the split of files.
        standardize: Scale each entry of the last axis, and each target; by default in files.
        match_case: Take labels that differ only in letter case as different classes.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        if labels_path or label or seed or standardize or match_case:
            raise ValueError(
                f"{path} is a folder, whose arrays are used as they are. For labels_path, label, "
                "seed, standardize or match_case, give the file of the inputs as the path."
            )
        return _mapped(path, "classes" if task is None else task, validation_share)
    check_split(validation_share, seed)
    source = None if labels_path is None else Path(labels_path).expanduser()
    inputs, labels = read_pair(path, source, label, task, match_case)
    try:
        return fit(inputs, labels, validation_share, seed, standardize is not False)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _mapped(folder: Path, task: str, validation_share: float) -> Dataset:
    inputs, labels = map_npy(folder / "inputs.npy"), map_npy(folder / "labels.npy")
    held_out = folder / "validation_inputs.npy", folder / "validation_labels.npy"
    if any(file.exists() for file in held_out):
        train = Examples(inputs, labels, task)
        validation = Examples(map_npy(held_out[0]), map_npy(held_out[1]), task)
    else:
        train, validation = _split(inputs, labels, task, validation_share)
        if task == "classes" and len(unseen := np.setdiff1d(validation.labels, train.labels)):
            warnings.warn(
                f"Class {unseen[0]} is only in the last rows, which are held out. Shuffle them, or "
                "give inputs.npy as the path and labels.npy as labels_path.",
                stacklevel=3,
            )
    if task == "values":
        return Dataset(train, validation, train.labels.shape[1])
    # A language model reads and predicts the same tokens, so both count.
    numbered = [train.labels, validation.labels]
    numbered += [train.inputs, validation.inputs] if task == "tokens" else []
    return Dataset(train, validation, max(int(array.max()) for array in numbered) + 1)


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
