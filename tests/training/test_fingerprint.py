"""A resumed run notices other data."""

import dataclasses
import json

import numpy as np
import pytest

from lpjax import data
from lpjax.training import Run, train
from lpjax.training._feed import Data
from lpjax.training._storage._fingerprint import check_fingerprint, fingerprint
from tests.training.resumable import DATASET, MODEL, OPTIMIZER, STEPS


def noted(dataset):
    return fingerprint(Data.of(dataset, None, None, 0))


def test_other_examples_warn_and_other_classes_are_refused(finished):
    def resume(dataset):
        options = {"steps": STEPS, "batch_size": 8, "progress": False}
        train(MODEL, dataset, OPTIMIZER, run=Run(finished, resume=True), **options)

    with pytest.warns(UserWarning, match="the training examples have other values. Its") as caught:
        resume(dataclasses.replace(DATASET, train=data.peaks(24, 8, seed=3).train))
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="had classes=5, but these have 6"):
        resume(dataclasses.replace(DATASET, classes=6))


def test_the_same_tokens_for_other_characters_are_refused(tmp_path):
    notes = []
    for word in ("abc", "abd"):
        (tmp_path / word).write_text(word * 20)
        notes.append(json.loads(json.dumps(noted(data.text(tmp_path / word, context=2)))))
    with pytest.raises(ValueError, match="had alphabet='abc', but these have 'abd'"):
        check_fingerprint(*notes)


def test_a_table_keeps_its_columns_and_its_scaling(tmp_path):
    def notes(header, count=10, **options):
        rows = (f"{i}.5,{i * i},{'pn'[i % 2]}" for i in range(count))
        (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
        return json.loads(json.dumps(noted(data.table(tmp_path / "t.csv", "k", **options))))

    stored = notes("a,b,k")
    with pytest.raises(ValueError, match=r"columns changed from \['a', 'b'\] to \['b', 'a'\]"):
        check_fingerprint(stored, notes("b,a,k"))
    with pytest.raises(ValueError, match=r"scaling of the inputs changed.*one row more"):
        check_fingerprint(stored, notes("a,b,k", 11))
    with pytest.warns(UserWarning, match="other data"):
        check_fingerprint(*(notes("a,b,k", count, standardize=False) for count in (10, 11)))
    del stored["encoding"]  # As in older checkpoints.
    check_fingerprint(stored, notes("a,b,k"))


def test_a_mapped_array_is_sampled_to_its_last_row_whatever_its_dtype(tmp_path):
    def of(inputs):
        examples = data.Examples(inputs, np.zeros(len(inputs), int))
        return noted(data.Dataset(examples, examples, 1))

    mapped = np.memmap(tmp_path / "inputs", np.uint8, "w+", shape=(5000, 2))
    before = of(mapped)
    assert before == of(np.zeros((5000, 2)))
    mapped[-1] = 1
    assert of(mapped) != before
