"""The IDX reader, and the data sets that come in that format."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

from lpjax.data import fashion_mnist, read_idx

CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


def header(code, *shape):
    return struct.pack(f">xxBB{len(shape)}I", code, len(shape), *shape)


def encode(array):
    values = array.astype(array.dtype.newbyteorder(">")).tobytes()
    return header(CODES[array.dtype.name], *array.shape) + values


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
@pytest.mark.parametrize("dtype", CODES)
def test_reads_every_dtype_whatever_the_name(tmp_path, dtype, shape, pack):
    array = np.random.default_rng(0).integers(-999, 999, shape).astype(dtype)
    path = tmp_path / ("array.gz" if pack is bytes else "array")
    path.write_bytes(pack(encode(array)))
    np.testing.assert_array_equal(read_idx(path), array, strict=True)


GOOD = header(8, 2, 3) + bytes(6)
ZIPPED = gzip.compress(GOOD)
DAMAGED = {
    "empty": (b"", "truncated: the header"),
    "web page": (b"<!DOCTYPE html>", "not an IDX file: it starts with b'<!DO'"),
    "unknown type": (header(10, 1) + b"\0", "not an IDX file"),
    "short header": (GOOD[:7], "truncated: the list of sizes"),
    "short data": (GOOD[:-1], r"\(2, 3\) needs 6 bytes, but 5 remain"),
    "trailing data": (GOOD + b"\n", "trailing data"),
    "trailing zipped data": (gzip.compress(GOOD + bytes(10**6)), "trailing data"),
    "absurd sizes": (header(14, *[2**32 - 1] * 4), "truncated: the declared shape"),
    "absurd zipped sizes": (gzip.compress(header(8, 2**31, 2**31)), "the limit"),
    "absurd rank": (header(8, *[1] * 255) + b"\0", "dimension"),
    "short gzip": (ZIPPED[:-5], "damaged gzip"),
    "wrong checksum": (ZIPPED[:-8] + bytes(4) + ZIPPED[-4:], "damaged gzip"),
    "corrupt gzip": (ZIPPED[:10] + b"\xff" * 20, "damaged gzip"),
    "junk after gzip": (ZIPPED + b"junk", "damaged gzip"),
}


@pytest.mark.parametrize(("content", "message"), DAMAGED.values(), ids=list(DAMAGED))
def test_damage_is_reported_with_the_file(tmp_path, content, message):
    (tmp_path / "bad.idx").write_bytes(content)
    with pytest.raises(ValueError, match=rf"bad\.idx: .*{message}"):
        read_idx(tmp_path / "bad.idx")


@pytest.mark.parametrize("name", ["missing", "."])
def test_only_files_are_read(tmp_path, name):
    with pytest.raises(FileNotFoundError, match="is not a file"):
        read_idx(tmp_path / name)


IMAGES = np.linspace(0, 255, 24).astype(np.uint8).reshape(4, 2, 3)
LABELS = np.uint8([0, 2, 1, 0])


def write_folder(folder, pattern="{0}-{1}-ubyte", images=IMAGES, labels=LABELS):
    for part, rows in ("train", slice(None)), ("t10k", slice(2)):
        for kind, rank, array in ("images", "idx3", images), ("labels", "idx1", labels):
            path = folder / pattern.format(f"{part}-{kind}", rank)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(
                (gzip.compress if path.suffix == ".gz" else bytes)(encode(array[rows]))
            )


@pytest.mark.parametrize(
    "pattern",
    [
        "{0}-{1}-ubyte",
        "{0}-{1}-ubyte.gz",
        "{0}.{1}-ubyte",
        "{0}.{1}-ubyte.gz",
        "{0}-{1}-ubyte/{0}.{1}-ubyte",
    ],
)
def test_reads_a_folder_under_the_usual_names(tmp_path, pattern):
    write_folder(tmp_path, pattern)
    data = fashion_mnist(str(tmp_path))
    np.testing.assert_allclose(data.train.inputs, IMAGES[..., None] / 255, rtol=1e-7)
    assert data.validation.labels.tolist() == [0, 2]
    assert data.classes == 3


def test_missing_files_come_with_advice(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere is not a folder.*apt install"):
        fashion_mnist(tmp_path / "nowhere")
    write_folder(tmp_path)
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(FileNotFoundError, match=r"no t10k-labels-idx1-ubyte.*apt install"):
        fashion_mnist(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": LABELS[:3]}, "train-labels-idx1-ubyte: 4 inputs need labels"),
        ({"images": LABELS}, "train-images-idx3-ubyte: expected uint8 images"),
        ({"images": np.float32(IMAGES)}, "got float32"),
    ],
)
def test_mismatched_files_are_named(tmp_path, options, message):
    write_folder(tmp_path, **options)
    with pytest.raises(ValueError, match=message):
        fashion_mnist(tmp_path)


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs dataset-fashion-mnist"
)
def test_the_real_fashion_mnist():
    data = fashion_mnist()
    assert data.train.inputs.shape == (60_000, 28, 28, 1)
    assert np.bincount(data.validation.labels).tolist() == [1000] * 10
    assert data.train.inputs.mean() == pytest.approx(0.286, abs=1e-3)
