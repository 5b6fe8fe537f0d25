"""The IDX format of MNIST: two zero bytes, a type code, a rank, the sizes, then the values."""

import gzip
import math
import os
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from lpjax.data._limits import check_unpacked

_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 20


def read_idx(path: str | os.PathLike[str]) -> np.ndarray:
    """Return the array in an IDX file, gzipped or not, in native byte order.

    Raises:
        FileNotFoundError: If `path` is not a file.
        ValueError: If the file is damaged, is not in this format, or unpacks to over 4 GiB.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    with path.open("rb") as file:
        try:
            compressed = file.peek().startswith(GZIP_MAGIC)
            return _parse(gzip.GzipFile(fileobj=file) if compressed else file)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path}: damaged gzip data ({error})") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def _parse(stream: BufferedIOBase) -> np.ndarray:
    magic = _read(stream, 4, "the header")
    if magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
        raise ValueError(f"not an IDX file: it starts with {bytes(magic)!r}")
    dtype, rank = np.dtype(_DTYPES[magic[2]]), magic[3]
    shape = struct.unpack(f">{rank}I", _read(stream, 4 * rank, "the list of sizes"))
    size = math.prod(shape) * dtype.itemsize
    if isinstance(stream, gzip.GzipFile):
        check_unpacked(size)
    values = _read(stream, size, f"the declared shape {shape}")
    if stream.read(1):
        raise ValueError(f"trailing data after the declared shape {shape}")
    return np.frombuffer(values, dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def _read(stream: BufferedIOBase, size: int, purpose: str) -> bytearray:
    """Read in chunks, so that memory follows what the file holds and not what it claims."""
    data = bytearray()
    while len(data) < size:
        chunk = stream.read(min(size - len(data), _CHUNK_BYTES))
        if not chunk:
            raise ValueError(f"truncated: {purpose} needs {size} bytes, but {len(data)} remain")
        data += chunk
    return data
