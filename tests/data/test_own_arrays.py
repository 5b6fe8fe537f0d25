"""Data sets from a user's `.npy`, `.npz` and IDX files."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lpjax import data
from lpjax.data import _limits

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 3, 2), np.uint8)
LABELS = np.repeat([3, 7], 10).astype(np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def test_every_format_gives_the_same_data(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(IMAGES))
    np.save(tmp_path / "y.npy", LABELS[:, None].astype(">i8"))
    np.savez_compressed(tmp_path / "both.npz", X=IMAGES, kind=LABELS.astype("S1"))
    (tmp_path / "images.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "labels").write_bytes(idx(LABELS))
    first, *others = (
        data.arrays(tmp_path / "x.npy", labels_path=tmp_path / "y.npy"),
        data.arrays(tmp_path / "both.npz", label="kind"),
        data.arrays(tmp_path / "images.gz", labels_path=tmp_path / "labels"),
    )
    assert (first.encoding.outputs, first.encoding.input_shape) == (("3", "7"), (3, 2, 1))
    assert sorted(first.validation.labels) == [0, 1]
    assert_allclose([first.train.inputs.mean(), first.train.inputs.std()], [0, 1], atol=1e-6)
    pixels = np.rint(first.train.inputs[..., 0] * first.encoding.spread + first.encoding.mean)
    rows = [IMAGES.tolist().index(image) for image in pixels.tolist()]
    assert_array_equal(np.array([3, 7])[first.train.labels], LABELS[rows])
    for other in others:
        assert other.encoding == first.encoding
        assert_array_equal(other.train.inputs, first.train.inputs)
        assert_array_equal(other.train.labels, first.train.labels)


def test_one_hot_rows_need_the_task(tmp_path):
    np.savez(path := tmp_path / "a.npz", np.arange(20.0), np.eye(2)[np.arange(20) % 2])
    with pytest.raises(ValueError, match="may be one-hot"):
        data.arrays(path)
    plain = data.arrays(path, "classes", standardize=False).train
    assert_array_equal(plain.labels, plain.inputs[:, 0] % 2)
    assert data.arrays(path, "values").encoding.outputs == ("output_0", "output_1")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"x": IMAGES, "y": np.array([{}] * 20)}, "y holds Python objects"),
        ({"x": IMAGES, "y": LABELS[1:]}, "20 inputs, but .* 19 labels"),
        ({"x": IMAGES}, "no array called labels or y"),
        ({"x": IMAGES * 1j, "y": LABELS}, "real numbers"),
        ({"x": [[0, 1], [2, np.nan]], "y": [0, 1]}, r"entry \[1, 1\] is nan"),
        ({"x": [1, 2, 3], "y": ["a", "", "b"]}, "label 1: the cell is empty"),
        ({"x": [], "y": []}, "not a row for each example"),
    ],
)
def test_a_bad_archive_is_named(tmp_path, members, message):
    np.savez(tmp_path / "a.npz", **members)
    with pytest.raises(ValueError, match=rf"a\.npz.*{message}"):
        data.arrays(tmp_path / "a.npz")


def test_archives_are_refused_before_they_are_unpacked(tmp_path, monkeypatch):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(ValueError, match="too short for its shape"):
        data.arrays(path)
    np.savez_compressed(path, x=np.zeros(10**4), y=np.zeros(10**4))
    monkeypatch.setattr(_limits, "MOST_UNPACKED_BYTES", 10**4)
    with pytest.raises(ValueError, match="limit for compressed data"):
        data.arrays(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="cannot read"):
        data.arrays(path)


def test_a_folder_is_used_as_it_is(tmp_path):
    np.save(tmp_path / "inputs.npy", IMAGES)
    np.save(tmp_path / "labels.npy", LABELS)
    with pytest.warns(UserWarning, match="Class 7 is only in the last rows"):
        assert data.arrays(tmp_path, validation_share=0.5).classes == 8
    with pytest.raises(ValueError, match="is a folder"):
        data.arrays(tmp_path, standardize=True)
    with pytest.raises(ValueError, match="holds only inputs"):
        data.arrays(tmp_path / "inputs.npy")
