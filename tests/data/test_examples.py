"""Examples, data sets and batching."""

from itertools import islice

import numpy as np
import pytest

from lpjax.data import Dataset, Examples, batches

NUMBERED = Examples(np.arange(11)[:, None], np.arange(11))


def test_examples_are_converted():
    examples = Examples([[1, 2], [3, 4], [5, 6]], [0.0, 2.0, 1.0])
    assert (examples.inputs.dtype, examples.labels.dtype) == (np.float32, np.int32)
    assert examples.labels.tolist() == [0, 2, 1]
    assert len(examples) == 3


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        ([1, 2], [0, 1], r"got \(2,\)"),
        (np.zeros((0, 2)), [], "non-empty"),
        ([[1], [2]], [0], r"2 inputs need labels of shape \(2,\), got \(1,\)"),
        ([[1], [2]], np.eye(2), r"got \(2, 2\)"),
        ([[1], [np.nan]], [0, 1], "input 1 .* not finite"),
        ([[1e300], [2]], [0, 1], "input 0 .* not finite in float32"),
        ([[1j], [2]], [0, 1], "inputs must be real numbers"),
        ([[1], [2]], ["a", "b"], "labels must be real numbers"),
        ([[1], [2]], [0, -1], "label 1 is -1"),
        ([[1], [2]], [0.5, 1], "label 0 is 0.5"),
        ([[1], [2]], [0, np.nan], "label 1 is nan"),
        ([[1], [2]], [0, 2**32], "label 1 is 4294967296"),
    ],
)
def test_bad_examples_are_refused(inputs, labels, message):
    with pytest.raises(ValueError, match=message):
        Examples(inputs, labels)


def test_inconsistent_data_sets_are_refused():
    with pytest.raises(ValueError, match=r"shape \(1,\), but validation examples \(2,\)"):
        Dataset(NUMBERED, Examples([[1, 2]], [0]), 11)
    with pytest.raises(ValueError, match="validation has the label 10, but 10 classes"):
        Dataset(Examples([[1]], [0]), NUMBERED, 10)


def first_labels(count, **options):
    return np.stack([batch.labels for batch in islice(batches(NUMBERED, 3, **options), count)])


def test_each_epoch_is_a_new_draw_without_repeats():
    epochs = first_labels(3 * 8, seed=0).reshape(8, 9)
    assert all(len(set(epoch)) == 9 for epoch in epochs)
    assert len(np.unique(epochs, axis=0)) == 8
    assert set(epochs.flat) == set(range(11))


def test_a_batch_keeps_inputs_with_their_labels():
    batch = next(batches(NUMBERED, 11, seed=0))
    np.testing.assert_array_equal(batch.inputs[:, 0], batch.labels)


@pytest.mark.parametrize("start", [1, 3, 7, 10**12])
def test_a_batch_depends_only_on_the_seed_and_its_number(start):
    resumed = first_labels(6, seed=5, start=start)
    np.testing.assert_array_equal(resumed, first_labels(7, seed=5, start=start - 1)[1:])
    assert not np.array_equal(resumed, first_labels(6, seed=6, start=start))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((12, 0), "only 11 examples"),
        ((0, 0), "batch_size"),
        ((1, -1), "seed"),
        ((1, 0, -1), "start"),
    ],
)
def test_bad_batching_fails_before_the_first_batch(args, message):
    with pytest.raises(ValueError, match=message):
        batches(NUMBERED, *args)


@pytest.mark.parametrize(
    ("task", "dtypes"), [("tokens", (np.int32, np.int32)), ("values", (np.float32, np.float32))]
)
def test_batches_keep_the_task_and_its_dtypes(task, dtypes):
    batch = next(batches(Examples(np.ones((4, 2)), np.ones((4, 2), np.uint8), task), 3, seed=0))
    assert (batch.task, batch.inputs.dtype, batch.labels.dtype) == (task, *dtypes)


@pytest.mark.parametrize(
    ("task", "inputs", "labels", "message"),
    [
        ("words", [[1]], [0], "unknown task 'words'"),
        ("tokens", [[1, 2]], [0], "one shape"),
        ("tokens", [[1, 2], [3, 0.5]], [[0, 0]] * 2, "input 1 has 0.5"),
        ("tokens", [[1, 2]], [[0, -1]], "label 0 has -1"),
        ("values", [[1], [2]], [0, 1], r"values of shape \(2, outputs\)"),
        ("values", [[1], [2]], [[0], [np.inf]], "label 1 .* not finite"),
    ],
)
def test_bad_tokens_and_values_are_refused(task, inputs, labels, message):
    with pytest.raises(ValueError, match=message):
        Examples(inputs, labels, task)


def test_data_sets_have_one_task_and_as_many_outputs_as_values():
    values = Examples([[1]], [[-5.0, 7.0]], "values")
    with pytest.raises(ValueError, match=r"2 values for each example, but classes.* is 3"):
        Dataset(values, values, 3)
    with pytest.raises(ValueError, match="task 'classes', but validation examples 'values'"):
        Dataset(NUMBERED, values, 11)
