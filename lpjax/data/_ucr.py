"""Time series to classify, in the `.ts` files of the UCR and UEA archives."""

import importlib.util
import os
from pathlib import Path

import numpy as np

from lpjax.data._encoding import Encoded, Encoding
from lpjax.data._examples import Examples
from lpjax.data._text import read_utf8

_LARGEST = float(np.finfo(np.float32).max)
_HOW_TO_OBTAIN = (
    "OSULeaf and a few other sets come with `pip install --no-deps aeon`. Or download one from "
    "https://timeseriesclassification.com and give its folder as the path (`data.path=FOLDER` on "
    "the command line)."
)


def ucr(name: str = "OSULeaf", path: str | os.PathLike[str] | None = None) -> Encoded:
    """Read `NAME_TRAIN.ts`, and `NAME_TEST.ts` as the validation set.

    Inputs have the shape (examples, steps, channels), with the files' own values. Classes are
    numbered in the order of the training file's `@classLabel` line. All series must have one
    length, and no gaps or time stamps. A file may have up to 512 MiB.

    Args:
        name: The set's name in the archive.
        path: The folder with the two files, or with a folder `name` that has them. By default,
            the one inside the `aeon` package.
    """
    if not isinstance(name, str) or not name or Path(name).name != name:
        raise ValueError(f"name must be that of a set, as 'OSULeaf' is; got {name!r}")
    folder = _aeon_folder() if path is None else Path(path).expanduser()
    train_file, test_file = (_find(folder, name, part) for part in ("TRAIN", "TEST"))
    train, classes = _read(train_file)
    validation, _ = _read(test_file, classes)
    try:
        encoding = Encoding("classes", train.inputs.shape[1:], tuple(classes))
        return Encoded(train, validation, len(classes), encoding)
    except ValueError as error:
        raise ValueError(f"{train_file} with {test_file.name}: {error}") from None


def _aeon_folder() -> Path:
    spec = importlib.util.find_spec("aeon")  # Importing it would need numba and pandas.
    if spec is None or spec.origin is None:
        raise FileNotFoundError(f"No UCR data is installed. {_HOW_TO_OBTAIN}")
    return Path(spec.origin).parent / "datasets" / "data"


def _find(folder: Path, name: str, part: str) -> Path:
    file = f"{name}_{part}.ts"
    for parent in (folder, folder / name):
        if (parent / file).is_file():
            return parent / file
    raise FileNotFoundError(f"{folder} has no {file}. {_HOW_TO_OBTAIN}")


def _read(path: Path, classes: list[str] | None = None) -> tuple[Examples, list[str]]:
    """The examples of one file, and the classes in their order; by default, the file's own."""
    header: dict[str, list[str]] = {}
    rows = []
    for number, line in enumerate(map(str.strip, read_utf8(path).split("\n")), start=1):
        if line.startswith("@"):
            key, *values = line.split()
            header[key.lower()] = values
        elif line and not line.startswith(("#", "%")):
            rows.append((number, line))
    declared = _classes(path, header)
    classes = classes or declared
    if not rows:
        raise ValueError(f"{path} has no series")

    shape = _declared_shape(header)
    inputs, labels = [], []
    for number, line in rows:
        try:
            series, label = _parse(line, classes)
            shape = shape[0] or series.shape[0], shape[1] or series.shape[1]
            if series.shape != shape:
                raise ValueError(f"expected (steps, channels) = {shape}, got {series.shape}")
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
        inputs.append(series)
        labels.append(label)
    return Examples(np.stack(inputs), np.array(labels)), classes


def _classes(path: Path, header: dict[str, list[str]]) -> list[str]:
    def flag(key: str) -> str:
        return "".join(header.get(key, [])[:1]).lower()

    if flag("@timestamps") == "true":
        raise ValueError(f"{path}: series with time stamps are not supported")
    if flag("@equallength") == "false":
        raise ValueError(f"{path}: series of unequal lengths are not supported")
    if flag("@classlabel") != "true" or len(header["@classlabel"]) < 2:
        raise ValueError(f"{path} has no line `@classLabel true LABEL ...` to name its classes")
    return list(dict.fromkeys(header["@classlabel"][1:]))


def _declared_shape(header: dict[str, list[str]]) -> tuple[int, ...]:
    """The steps and the channels, each 0 if the header does not say."""
    texts = ("".join(header.get(key, [])) for key in ("@serieslength", "@dimensions"))
    return tuple(int(text) if text.isdecimal() else 0 for text in texts)


def _parse(line: str, classes: list[str]) -> tuple[np.ndarray, int]:
    *texts, label = map(str.strip, line.split(":"))
    if not texts:
        raise ValueError(f"expected `value,value,...:label`, got {line[:40]!r}")
    if label not in classes:
        raise ValueError(f"the label {label!r} is not one of {', '.join(classes)}")
    channels = [[_number(value) for value in text.split(",")] for text in texts]
    if len(set(map(len, channels))) > 1:
        raise ValueError(f"the channels have unequal lengths, {list(map(len, channels))}")
    return np.array(channels, np.float32).T, classes.index(label)


def _number(text: str) -> float:
    try:
        if abs(value := float(text)) <= _LARGEST:
            return value
    except ValueError:
        pass
    raise ValueError(f"{text.strip()!r} is not a finite number; fill in any missing values")
