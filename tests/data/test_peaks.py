"""The generated peaks problem."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

from lpjax.data import peaks

REFERENCE = Path(__file__).parents[3] / "shared" / "reference" / "peaks"


def test_default_is_balanced_shuffled_and_disjoint():
    data = peaks()
    assert data.classes == 5
    for examples, size in (data.train, 5000), (data.validation, 1000):
        assert examples.inputs.shape == (size, 2)
        assert 2.9 < np.abs(examples.inputs).max() <= 3
        assert np.bincount(examples.labels).tolist() == [size // 5] * 5
        assert len(np.unique(np.diff(examples.labels[:200]))) == 9
    assert len(np.unique(np.vstack([data.train.inputs, data.validation.inputs]), axis=0)) == 6000


def test_classes_rise_from_the_lowest_pit_to_the_highest_peak():
    train = peaks().train
    landmarks = [(0.23, -1.63), (-1.35, 0.2), (2.5, -2.5), (1.29, 0), (0, 1.58)]
    _, nearest = KDTree(train.inputs).query(landmarks)
    assert train.labels[nearest].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.skipif(not REFERENCE.is_dir(), reason="the C++ reference's data is not present")
def test_classes_cover_the_same_regions_as_in_the_reference():
    points = np.loadtxt(REFERENCE / "features_training.dat")
    labels = np.loadtxt(REFERENCE / "labels_training.dat").argmax(1)
    train = peaks(100_000).train
    assert np.mean(train.labels[KDTree(train.inputs).query(points)[1]] == labels) > 0.99


def test_each_part_depends_only_on_the_seed_and_its_own_size():
    data = peaks(7, 3, seed=1)
    assert np.bincount(data.train.labels).tolist() == [2, 2, 1, 1, 1]
    np.testing.assert_array_equal(data.train.inputs, peaks(7, 9, seed=1).train.inputs)
    np.testing.assert_array_equal(data.validation.inputs, peaks(9, 3, seed=1).validation.inputs)
    assert not np.array_equal(data.train.inputs, peaks(7, 3, seed=2).train.inputs)


@pytest.mark.parametrize("name", ["train_size", "validation_size", "seed"])
def test_bad_arguments_are_named(name):
    with pytest.raises(ValueError, match=f"{name} must be an integer"):
        peaks(**{name: -1})
