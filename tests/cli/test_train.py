import json
import os
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest
from matplotlib.image import imread
from omegaconf import OmegaConf

from lpjax.cli import _job, main
from lpjax.cli._config._stored import stored_config
from lpjax.data import fashion_mnist
from lpjax.training import load_params
from tests.conftest import QUICK_COMPILATION

COMMAND = [sys.executable, "-m", "lpjax", "train"]
SMALL = ["model.depth=16", "solver.levels=2", "adjoint=serial"]
PLAIN_ENV = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}


def train_in_new_process(folder, *arguments, **variables):
    result = subprocess.run(
        [*COMMAND, *arguments],
        cwd=folder,
        env=PLAIN_ENV | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_default_run_learns_peaks_by_mgrit(tmp_path):
    result = train_in_new_process(tmp_path)
    (out,) = tmp_path.glob("runs/peaks-*")
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert summary(out)["validation_accuracy"] >= 0.97
    assert f"{summary(out)['validation_accuracy']:.2%}" in result.stdout
    for solve in ("forward", "adjoint"):
        assert summary(out)[f"mean_{solve}_converged"] >= 0.9
        assert summary(out)[f"mean_{solve}_cycles"] >= 1
    config = OmegaConf.load(out / "config.yaml")
    assert config.solver.name == config.adjoint.name == "mgrit"
    assert config.model.depth >= 64
    assert imread(out / "curves.png").std() > 0.05


def test_two_devices_and_an_awkward_folder(tmp_path):
    name = "mes résultats, n=2 (100%)"
    keys = ["devices=2", *SMALL, "train.steps=2", f"out={name}"]
    train_in_new_process(tmp_path, *keys, XLA_FLAGS=" ".join(QUICK_COMPILATION))
    assert summary(tmp_path / name)["steps"] == 2
    assert len(load_params(tmp_path / name)["layers"]["w"]) == 16


def test_fashion_mnist_starts_to_learn(tmp_path):
    try:
        fashion_mnist()
    except FileNotFoundError:
        pytest.skip("Fashion-MNIST is not installed (Debian: dataset-fashion-mnist)")
    arguments = ["experiment=fashion_mnist", "solver=serial", "model.depth=2", "train.steps=60"]
    assert main(["train", *arguments, f"out={tmp_path}"]) == 0
    assert summary(tmp_path)["validation_accuracy"] > 0.7


def test_help_shows_the_keys_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "experiment=fashion_mnist", "--help"]) == 0
    shown = capsys.readouterr().out
    for text in (
        "fashion_mnist|flax|gru|indian_pines|",
        "solver=serial|mgrit|auto",
        "rtol:",
        "path:",
    ):
        assert text in shown
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train.steps=3000000000", "at most 1,000,000,000"),
        ("peaks", "Expected key=value, got 'peaks'"),
        ("sed=1", "Unknown key 'sed'"),
        ("+model.dept=8", "Unknown key 'model.dept'"),
        ("solver=serial solver.rtol=0.1", "Unknown key 'solver.rtol'"),
        (
            "experiment=cifar",
            "Choose from char_rnn, convnet, fashion_mnist, flax, gru, indian_pines",
        ),
        ("experiment=peeks", "Did you mean 'peaks'?"),
        ("model.dept=8", "Did you mean 'model.depth'?"),
        ("steps=5", "Did you mean 'multilevel.steps' or 'train.steps'?"),
        ("model.batch_size=5", "Did you mean 'train.batch_size'?"),
        ("solver.microbatches=2", "It belongs to solver=pipeline"),
        ("optimizer.learning_rat=1", "Did you mean 'optimizer.learning_rate'?"),
        ("optimizer.momentum=0.9", "optax.adam takes"),
        ("optimizer._target_=optax.sdg", "Did you mean 'sgd'?"),
        ("optimizer=sgd", "optimizer._target_=optax.sgd"),
        ("model=custom", "model.step._target_"),
        ("--multirn", "Did you mean '--multirun'?"),
        ("-cd nowhere", "'nowhere'"),
        ("solver=serial,auto", "--multirun"),
        ("model.depth=deep", "model.depth"),
        ("model.depth=(", "model.depth"),
        ("model.depth=0", "depth"),
        ("model.width=0", "model.width"),
        ("model.activation=tan", "'tan'"),
        ("seed=1,2", "seed=1,2 gives several values. To sweep over them"),
        ("seed=-1", "seed"),
        ("devices=0", "devices"),
        ("devices=9", "devices=9"),
        ("out=", "out"),
        ("solver.factor=1", "factor"),
        ("solver.factor=four", "factor"),
        ("adjoint.coarse=best", "coarse"),
        ("solver.overlap=8", "It belongs to solver=chunks"),
        ("solver=chunks solver.count=0", "count"),
        ("solver=newton solver.jacobian=sparse", "'sparse'"),
        ("model=char_rnn", "needs tokens"),
        ("train.steps=0", "train.steps"),
        ("train.batch_size=0", "batch_size"),
        ("optimizer.learning_rate=nan", "optimizer.learning_rate"),
        ("experiment=fashion_mnist data.path=nowhere", "nowhere"),
        ("model=conv", "shape"),
        ("seed=${train}", "seed"),
        ("model.depth=???", "model.depth"),
        ("out=a/${nowhere}", "nowhere"),
        ("out=a hydra.run.dir=b", "both name the folder"),
        ("hydra/launcher=joblib", "no effect without --multirun"),
        ("hydra.jobs=2", "hydra.jobs"),
        ("--resolve", "no effect without --cfg"),
    ],
)
def test_mistake_gets_one_message_and_no_folder(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *arguments.split()]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("lpjax: error: ") and cause in message
    assert not any(tmp_path.iterdir())


def test_unconverged_solve_raises_on_request_without_a_traceback(tmp_path):
    arguments = ["solver.on_failure=raise", "solver.max_iterations=1", "solver.rtol=1e-20"]
    result = subprocess.run(
        [*COMMAND, *arguments, *SMALL], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "converge" in result.stderr and "Traceback" not in result.stderr
    assert 'File "' not in result.stderr


def test_existing_run_is_left_alone(tmp_path, capsys):
    (tmp_path / "metrics.csv").write_text("precious")
    assert main(["train", f"out={tmp_path}"]) == 1
    assert "is not empty" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_run_that_never_made_a_step_gives_way(tmp_path, monkeypatch):
    monkeypatch.setattr(_job, "_train", mock.Mock(side_effect=KeyboardInterrupt))
    for seed in 1, 2:
        assert main(["train", f"seed={seed}", f"out={tmp_path}"]) == 130
        assert stored_config(tmp_path, []).seed == seed


def test_ctrl_c_keeps_what_was_done(tmp_path):
    # The handler is set by hand because a shell's background jobs inherit an ignored SIGINT.
    code = """
import runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module("lpjax", run_name="__main__")
"""
    endless = [
        "solver=serial",
        "model.depth=2",
        "train.steps=1000000",
        "train.validate_every=1000000",
    ]
    command = [sys.executable, "-c", code, "train", *endless, f"out={tmp_path}"]
    metrics = tmp_path / "metrics.csv"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not (
                metrics.exists() and metrics.stat().st_size > 999
            ):
                time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
    assert process.returncode == 130
    assert stderr.endswith("lpjax: interrupted\n") and "Traceback" not in stderr
    assert (tmp_path / "curves.png").exists() and not (tmp_path / "summary.json").exists()
