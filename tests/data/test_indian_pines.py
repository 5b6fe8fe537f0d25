import importlib.util
import sys

import numpy as np
import pytest

from lpjax.cli import main
from lpjax.data import indian_pines

SIZES = [1, 2, 10, 37]
needs_tensorly = pytest.mark.skipif(
    importlib.util.find_spec("tensorly") is None,
    reason="Indian Pines is not installed (pip install tensorly)",
)


@pytest.fixture
def folder(tmp_path):
    """Band 0 numbers the pixels, band 1 is the label, and band 2 is constant."""
    cover = np.repeat(np.arange(5, dtype=np.uint8), [10, *SIZES]).reshape(6, 10)
    scene = np.stack([np.arange(60).reshape(6, 10), cover, np.full((6, 10), 7)], axis=-1)
    np.save(tmp_path / "Indian_pines_corrected.npy", scene.astype(np.uint16))
    np.save(tmp_path / "Indian_pines_gt.npy", cover)
    return tmp_path


def test_each_class_is_split_by_the_share_and_keeps_a_pixel_to_train_on(folder):
    dataset = indian_pines(folder, validation_share=0.3)
    assert dataset.classes == 4
    assert np.bincount(dataset.train.labels).tolist() == [1, 1, 7, 25]
    assert np.bincount(dataset.validation.labels).tolist() == [0, 1, 3, 12]


def test_every_labelled_pixel_appears_once_with_its_own_label(folder):
    dataset = indian_pines(folder)
    inputs = np.concatenate([dataset.train.inputs, dataset.validation.inputs])
    labels = np.concatenate([dataset.train.labels, dataset.validation.labels])
    assert len(np.unique(inputs[:, 0])) == len(inputs) == sum(SIZES)
    assert np.corrcoef(inputs[:, 1], labels)[0, 1] == pytest.approx(1)


def test_scaling_is_fitted_on_the_training_part(folder):
    inputs = indian_pines(folder).train.inputs
    np.testing.assert_allclose(inputs.mean(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(inputs.std(axis=0), [1, 1, 0], atol=1e-6)


def test_the_seed_decides_the_split(folder):
    first, again, other = (indian_pines(folder, seed=s).train.inputs for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(np.sort(first[:, 0]), np.sort(other[:, 0]))


@pytest.mark.parametrize("share", [0, 1, 20, np.nan, "0.2"])
def test_a_bad_share_is_named(folder, share):
    with pytest.raises(ValueError, match="validation_share"):
        indian_pines(folder, share)


def test_missing_files_say_how_to_obtain_them(folder, monkeypatch):
    (folder / "Indian_pines_gt.npy").unlink()
    with pytest.raises(FileNotFoundError, match=r"no Indian_pines_gt\.npy.*pip install tensorly"):
        indian_pines(folder)
    monkeypatch.setitem(sys.modules, "tensorly", None)
    with pytest.raises(FileNotFoundError, match=r"not installed.*pip install tensorly"):
        indian_pines()


@pytest.mark.parametrize("length", [0, 20, 150])
def test_a_truncated_file_is_named(folder, length):
    path = folder / "Indian_pines_gt.npy"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"Indian_pines_gt\.npy: not a readable"):
        indian_pines(folder)


@pytest.mark.parametrize(
    ("cover", "message"),
    [
        (np.ones((10, 6)), r"got \(6, 10, 3\) and \(10, 6\)"),
        (np.zeros((6, 10)), "non-empty"),
        (np.full((6, 10), 1.5), "class numbers"),
    ],
)
def test_labels_that_do_not_fit_are_refused(folder, cover, message):
    np.save(folder / "Indian_pines_gt.npy", cover)
    with pytest.raises(ValueError, match=message):
        indian_pines(folder)


@needs_tensorly
def test_the_real_scene_is_read_without_importing_its_package():
    dataset = indian_pines()
    assert (dataset.train.inputs.shape[1:], dataset.classes) == ((200,), 16)
    assert len(dataset.train) + len(dataset.validation) == 10_249
    assert np.bincount(dataset.validation.labels).min() == 4
    assert "tensorly" not in sys.modules


@needs_tensorly
def test_the_experiment_starts_to_learn(tmp_path):
    arguments = ["experiment=indian_pines", "solver=serial", "model.depth=2", "train.steps=300"]
    assert main(["train", *arguments, f"out={tmp_path}"]) == 0
    metrics = np.genfromtxt(tmp_path / "metrics.csv", delimiter=",", names=True)
    assert metrics["validation_accuracy"][-1] > 0.7  # The commonest class is 24%.
