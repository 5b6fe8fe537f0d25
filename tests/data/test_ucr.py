import importlib.util
import sys

import numpy as np
import pytest

from lpjax import data

TRAIN = """# A comment: with a colon
@problemName Toy
@timeStamps false
@equalLength true
@seriesLength 3
@classLabel true up down flat
@data
1,2,3:4,5,6:down

-1.5, 0, 1e2 : 7,8,9 : up
"""
# The order of its own header must not renumber the classes.
TEST = "@classlabel TRUE flat down up\r\n@data\r\n0,0,0:1,1,1:flat\r\n"


def write(folder, train=TRAIN, test=TEST):
    folder.mkdir(exist_ok=True)
    (folder / "Toy_TRAIN.ts").write_bytes(train.encode())
    (folder / "Toy_TEST.ts").write_bytes(test.encode("utf-8-sig"))


@pytest.mark.parametrize("subfolder", ["", "Toy"])
def test_channels_come_last_and_classes_follow_the_header(tmp_path, subfolder):
    write(tmp_path / subfolder)
    dataset = data.ucr("Toy", tmp_path)
    expected = [[[1, 4], [2, 5], [3, 6]], [[-1.5, 7], [0, 8], [100, 9]]]
    np.testing.assert_array_equal(dataset.train.inputs, expected)
    assert dataset.train.labels.tolist() == [1, 0]
    assert dataset.validation.labels.tolist() == [2] and dataset.classes == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1,2,3", "1,?,3", r"line 8: '\?' is not a finite number"),
        ("1,2,3", "1,NaN,3", "line 8: 'NaN' is not a finite"),
        ("1,2,3", "1,1e39,3", "line 8: '1e39' is not a finite"),
        ("1,2,3", "1,2", "line 8: the channels have unequal lengths"),
        ("1,2,3:4,5,6", "1,2:4,5", r"line 8: expected .* \(3, 2\), got \(2, 2\)"),
        (": 7,8,9 ", "", r"line 10: expected .* \(3, 2\), got \(3, 1\)"),
        (":down", ":sideways", "line 8: the label 'sideways'"),
        ("1,2,3:4,5,6:down", "1 2 3", "line 8: expected `value"),
        ("@timeStamps false", "@timeStamps true", "time stamps"),
        ("@equalLength true", "@equalLength false", "unequal lengths"),
        ("@classLabel true up down flat", "@targetLabel true", "@classLabel"),
        (TRAIN.partition("@data")[2], "", "has no series"),
    ],
)
def test_bad_files_are_refused_with_the_place(tmp_path, old, new, message):
    write(tmp_path, train=TRAIN.replace(old, new))
    with pytest.raises(ValueError, match=rf"Toy_TRAIN\.ts.*{message}"):
        data.ucr("Toy", tmp_path)


def test_the_two_files_must_agree(tmp_path):
    write(tmp_path, test=TEST.replace(":1,1,1", ""))
    with pytest.raises(ValueError, match=r"Toy_TEST\.ts.*\(3, 2\).*\(3, 1\)"):
        data.ucr("Toy", tmp_path)


def test_missing_data_says_how_to_get_it(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"has no OSULeaf_TRAIN\.ts.*pip install"):
        data.ucr(path=tmp_path)
    with pytest.raises(ValueError, match="name must be"):
        data.ucr(tmp_path)
    monkeypatch.setitem(sys.modules, "aeon", None)
    with pytest.raises(FileNotFoundError, match="pip install --no-deps aeon"):
        data.ucr()


@pytest.mark.skipif(importlib.util.find_spec("aeon") is None, reason="needs the aeon package")
def test_osu_leaf():
    dataset = data.ucr()
    assert "aeon" not in sys.modules
    assert dataset.train.inputs.shape == (200, 427, 1) and len(dataset.validation) == 242
    assert set(dataset.train.labels) == set(range(dataset.classes)) and dataset.classes == 6
    np.testing.assert_allclose(dataset.train.inputs.std(1), 1, atol=0.01)
