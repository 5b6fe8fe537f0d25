"""Arrays in `.npy`, `.npz` and IDX files. Nothing is ever unpickled."""

import contextlib
import gzip
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from lpjax.data._idx import GZIP_MAGIC, read_idx
from lpjax.data._limits import check_fits, check_unpacked

INPUT_NAMES = ("inputs", "x", "x_train", "images", "features", "data", "arr_0")
LABEL_NAMES = ("labels", "y", "y_train", "label", "targets", "target", "arr_1")
_NPY, _ZIP, _IDX = b"\x93NUMPY", b"PK\x03\x04", b"\0\0"
_BAD_NPY = (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError)
# RuntimeError is that of an encrypted archive, or of an unknown compression.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, RuntimeError)


def holds_arrays(path: Path) -> bool:
    """Whether a file is in one of these formats, and not text. A pipe is left unread."""
    if not path.is_file():
        return False
    start = _start(path)
    is_idx = start.startswith(_IDX) and start[2:3] >= b"\x08" and start[2:3] <= b"\x0e"
    return start.startswith(_NPY) or is_idx or path.suffix.lower() in (".npy", ".npz")


def is_archive(path: Path) -> bool:
    return _start(path).startswith(_ZIP)


def read_array(path: Path, names: Sequence[str], *, or_only: bool = True) -> NDArray[Any]:
    """The array in a file. Of an archive, the first of `names`, or else perhaps its only one."""
    start = _start(path)
    if start.startswith(_ZIP):
        array = _read_member(path, names, or_only)
    elif start.startswith(_NPY) or path.suffix.lower() == ".npy":
        array = map_npy(path)
    elif start.startswith(_IDX):
        array = read_idx(path)
    else:
        raise ValueError(f"{path} is not a .npy, .npz or IDX file. For a table, use data=table.")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(
            f"{path} holds an array of shape {array.shape}, not a row for each example"
        )
    return array


def map_npy(file: Path) -> NDArray[Any]:
    try:
        array = npy.open_memmap(file, mode="r")
    except _BAD_NPY as error:
        raise ValueError(f"{file} is not a whole .npy file of numbers: {error}") from error
    if array.ndim == 0:
        raise ValueError(f"{file} holds a single number, not a row for each example")
    return array


def check_numbers(path: Path, array: NDArray[Any]) -> None:
    """Raise unless `array` is of finite, real numbers, which it looks at a piece at a time."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{path} must hold real numbers, but its dtype is {array.dtype}")
    step = max(1, 2**20 // array[0].size)
    for start in range(0, len(array) * (array.dtype.kind == "f"), step):
        if len(faults := np.argwhere(~np.isfinite(array[start : start + step]))):
            row, *rest = faults[0].tolist()
            index = [start + row, *rest]
            raise ValueError(f"{path}: the entry {index} is {array[tuple(index)]}")


def member_names(path: Path) -> list[str]:
    with _archive(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _read_member(path: Path, names: Sequence[str], or_only: bool) -> NDArray[Any]:
    members = member_names(path)
    found = [name for name in names[:1] if name in members]
    found += [member for name in names for member in members if member.lower() == name.lower()]
    if not (found := found or members * (or_only and len(members) == 1)):
        raise ValueError(
            f"{path} has no array called {' or '.join(names[:2])}; it has {members[:12]}"
        )
    with _archive(path) as archive:
        member = archive.getinfo(f"{found[0]}.npy")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is not compressed as NumPy does it")  # These unpack unbounded.
        if member.compress_type == zipfile.ZIP_DEFLATED:
            check_unpacked(member.file_size)
        check_fits(found[0], member.file_size, "Use a folder of .npy files.")
        with archive.open(member) as file:
            is_first = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = header(file)
            if dtype.hasobject:
                raise ValueError(f"{found[0]} holds Python objects; save numbers or plain strings")
            if math.prod(shape) * dtype.itemsize > member.file_size:
                raise ValueError(f"{found[0]} is too short for its shape, {shape}")
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (*_BAD_NPY, *_BAD_ZIP) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        if not file.peek().startswith(GZIP_MAGIC):
            return file.read(8)
        try:
            start = gzip.GzipFile(fileobj=file).read(8)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path}: damaged gzip data ({error})") from None
    if start.startswith((_NPY, _ZIP)):
        raise ValueError(f"{path} is a NumPy file inside a gzip file; unpack it")
    return start
