"""Memory-mapped examples."""

import tracemalloc

import numpy as np
import pytest

from lpjax.data import Examples, arrays, batches


def save(folder, **named):
    for name, array in named.items():
        np.save(folder / f"{name}.npy", array)


def test_mapped_arrays_are_never_held_whole(tmp_path):
    inputs = np.lib.format.open_memmap(tmp_path / "inputs.npy", "w+", np.uint8, (5000, 10_000))
    inputs[:, 0] = np.arange(5000) % 7
    inputs.flush()
    save(tmp_path, labels=np.arange(5000) % 7)
    tracemalloc.start()
    try:
        dataset = arrays(tmp_path)
        batch = next(batches(dataset.train, 16, seed=0))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < inputs.nbytes / 5
    assert (len(dataset.train), len(dataset.validation), dataset.classes) == (4500, 500, 7)
    assert (batch.inputs.dtype, batch.labels.dtype) == (np.float32, np.int32)
    np.testing.assert_array_equal(batch.inputs[:, 0], batch.labels)


def test_a_fault_beyond_the_first_chunk_is_found():
    inputs = np.zeros((300, 10_000), np.float16)
    inputs[299, 5] = np.nan
    with pytest.raises(ValueError, match="input 299 "):
        Examples(inputs, np.zeros(300))


@pytest.mark.parametrize(("task", "outputs"), [("tokens", 10), ("values", 2)])
def test_own_validation_files_and_other_tasks(tmp_path, task, outputs):
    ones = np.ones((3, 2), int)
    save(tmp_path, inputs=ones, labels=ones, validation_inputs=[[9, 0]], validation_labels=[[0, 1]])
    dataset = arrays(tmp_path, task)
    assert (len(dataset.train), len(dataset.validation), dataset.classes) == (3, 1, outputs)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels": np.zeros(9)}, "10 rows, but labels.npy 9"),
        ({"labels": np.array([{}] * 10)}, "labels.npy is not a whole .npy file of numbers"),
        ({"labels": 3}, "single number"),
        ({"labels": [0] * 9 + [-1]}, "counting from row 9.* label 0 is -1"),
        ({"inputs": np.ones((2, 1)), "labels": [0, 1]}, "validation_share=0.1"),
        ({"validation_inputs": [[1]]}, "validation_labels.npy"),
    ],
)
def test_bad_files_are_named(tmp_path, files, message):
    save(tmp_path, **{"inputs": np.ones((10, 1)), "labels": np.zeros(10), **files})
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        arrays(tmp_path)
