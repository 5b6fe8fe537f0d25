"""A data set from a user's `.npz` file, or pair of `.npy` or IDX files."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpjax.data import _array_files as files
from lpjax.data import _labels
from lpjax.data._encoding import numbered
from lpjax.data._labels import Labels
from lpjax.data._limits import check_fits


def read_pair(
    path: Path, labels_path: Path | None, label: str | None, task: str | None, match_case: bool
) -> tuple[NDArray[Any], Labels]:
    """Finite inputs, each of at least one axis, and their labels."""
    _labels.check_task(task)
    inputs = files.read_array(path, files.INPUT_NAMES)
    if labels_path is None and not files.is_archive(path):
        raise ValueError(
            f"{path} holds only inputs. Give the file of their labels as data.labels_path=FILE "
            "(labels_path= in Python)."
        )
    source = labels_path or path
    if label is not None and not files.is_archive(source):
        raise ValueError(f"label names an array in a .npz file, but {source} is not one.")
    names = files.LABEL_NAMES if label is None else [label]
    labels = files.read_array(source, names, or_only=source != path and label is None)
    if labels_path is None and len(members := files.member_names(path)) > 2:
        message = f"Of {members[:12]} in {path}, one array of inputs and one of labels are used."
        warnings.warn(message, stacklevel=3)
    if len(inputs) != len(labels):
        raise ValueError(f"{path} has {len(inputs)} inputs, but {source} {len(labels)} labels")

    advice = "A folder with inputs.npy and labels.npy is mapped, and may be larger."
    check_fits(str(path), 5 * inputs.size + 8 * labels.size + 64 * len(labels), advice)
    files.check_numbers(path, inputs)
    if labels.dtype.kind not in "SU":
        files.check_numbers(source, labels)
    is_grey = inputs.ndim == 3 and inputs.dtype == np.uint8
    try:
        read = _read_labels(np.asarray(labels), task, match_case)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    return inputs[..., None] if is_grey or inputs.ndim == 1 else inputs, read


def _read_labels(labels: NDArray[Any], task: str | None, match_case: bool) -> Labels:
    if labels.ndim > 2:
        raise ValueError(f"labels need the shape (examples,) or (examples, K), got {labels.shape}")
    labels = labels.reshape(len(labels), -1)
    width = labels.shape[1]
    if labels.dtype.kind in "SU":
        if task == "values" or width > 1:
            raise ValueError("labels of text are classes, and there is one for each example")
        cells = np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
        return _labels.text_classes(cells[:, 0].tolist(), task, match_case, _fault)
    if width > 1 and task != "values":
        is_one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
        if task == "classes" and not is_one_hot:
            raise ValueError(f"classes need one label for each example, or one-hot rows of {width}")
        if is_one_hot and task is None:
            raise ValueError(f"the labels may be one-hot classes or values; {_labels.SAY_TASK}")
        if is_one_hot:
            labels, width = labels.argmax(axis=1)[:, None], 1
    if width > 1 or (task or _labels.infer_task(labels[:, 0].astype(np.float64))) == "values":
        return Labels("values", labels.astype(np.float64), numbered(width, "output_"))
    return _labels.classes(labels[:, 0].tolist(), labels[:, 0].astype(str).tolist())


def _fault(row: int, problem: str) -> ValueError:
    return ValueError(f"label {row}: {problem}")
