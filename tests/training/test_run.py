import csv
import json
import shutil
from pathlib import Path

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lpjax.data import peaks
from lpjax.layers import Classifier, Dense, DenseStep
from lpjax.models import ResNet
from lpjax.training import Record, Run, evaluate, load_params, train

VERSION_1 = Path(__file__).parent / "run_v1"


def rows(folder):
    with open(folder / "metrics.csv", newline="") as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_folder_holds_the_whole_run(model, dataset, tmp_path):
    run = Run(tmp_path, config="seed: 0\n")
    params, history = train(model, dataset, optax.adam(0.01), steps=5, validate_every=2, run=run)

    assert (tmp_path / "config.yaml").read_text() == "seed: 0\n"
    for row, record in zip(rows(tmp_path), history, strict=True):
        written = [float(row[name] or "nan") for name in Record._fields]
        np.testing.assert_allclose(written, np.array(record, dtype=float), rtol=1e-6)
    assert summary(tmp_path)["steps"] == 5
    assert summary(tmp_path)["validation_accuracy"] == history[-1].validation_accuracy
    chex.assert_trees_all_equal(load_params(tmp_path), params)
    assert evaluate(model, load_params(tmp_path, 4), dataset.validation) == history[3][-2:]
    with pytest.raises(FileNotFoundError, match=r"only of \[4, 5\]"):
        load_params(tmp_path, 2)

    assert rows(VERSION_1)[0].keys() <= rows(tmp_path)[0].keys()
    assert summary(VERSION_1).keys() <= summary(tmp_path).keys()


@pytest.mark.parametrize(("every", "noticed", "saved"), [(2, 4, 2), (3, 5, 3)])
def test_divergence_stops_and_keeps_only_good_checkpoints(
    model, dataset, tmp_path, every, noticed, saved
):
    ruins_step_4 = optax.sgd(lambda count: jnp.where(count < 3, 0.1, jnp.nan))
    with pytest.raises(FloatingPointError, match=f"loss is nan at step {noticed}"):
        train(model, dataset, ruins_step_4, steps=9, validate_every=every, run=Run(tmp_path))
    assert len(rows(tmp_path)) == noticed
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [str(saved)]
    chex.assert_tree_all_finite(load_params(tmp_path))
    assert not (tmp_path / "summary.json").exists()


def test_nothing_is_overwritten(tmp_path):
    record = Record(1, 0.1, 1.5, 0.5, 2, 1e-3, True, 2, 1e-3, True)
    first, second = Run(tmp_path), Run(tmp_path)
    first.log(record)
    for attempt in (lambda: Run(tmp_path), lambda: second.log(record), lambda: first.log(record)):
        with pytest.raises(FileExistsError, match="Choose another folder"):
            attempt()
    with pytest.raises(NotADirectoryError, match=r"metrics\.csv is a file"):
        Run(tmp_path / "metrics.csv" / "run")
    assert len(rows(tmp_path)) == 1


def test_version_1_run_from_two_devices_still_loads():
    model = ResNet(Dense(3, "tanh"), DenseStep("tanh"), Classifier(5), depth=2, t_final=1.0)
    score = evaluate(model, load_params(VERSION_1), peaks(20, 20).validation)
    assert score.accuracy == summary(VERSION_1)["validation_accuracy"]
    assert score.loss == pytest.approx(summary(VERSION_1)["validation_loss"], rel=1e-5)


def test_unknown_format_version_is_refused(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "run")
    (path,) = folder.glob("checkpoints/*/_CHECKPOINT_METADATA")
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 3'))
    with pytest.raises(ValueError, match="format version 3"):
        load_params(folder)


def test_missing_checkpoint_is_reported(tmp_path):
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        load_params(tmp_path)
    assert not any(tmp_path.iterdir())
