"""`model._target_`, from training to prediction."""

import csv
import dataclasses
import json
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lpjax
from lpjax import data, training
from lpjax.cli import main
from lpjax.cli._config._compose import Loader, compose
from lpjax.cli._config._targets import parameters

SOURCE = """\
import dataclasses, hashlib, os, pathlib
import jax, jax.numpy as jnp

@dataclasses.dataclass(frozen=True)
class Linear:
    num_classes: int
    gains: tuple = (1.0,)

    def init(self, key, shape, dtype=jnp.float32):
        return {"w": jax.random.normal(key, (*shape, self.num_classes), dtype)}

    def init_state(self, shape, dtype=jnp.float32):
        return {}

    def output_shape(self, shape):
        return (self.num_classes,)

    def run(self, params, state, x, **options):
        return sum(self.gains) * x @ params["w"], state

    def penalty(self, params, **weights):
        return jnp.zeros(())

def perceptron(in_size, out_size, key):
    import equinox
    return equinox.nn.MLP(in_size, out_size, 4, 1, key=key)

SEEN = {}

def make(dout, in_size, input_shape, rngs, key=None, output_size=9):
    SEEN.update(locals())
    return Linear(dout)

def stuck(classes):
    if "STUCK" in os.environ:
        pathlib.Path("stuck").touch()
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # Minutes in native code.
    return Linear(classes)
"""
SMALL = ["data.train_size=100", "data.validation_size=20", "train.steps=2", "train.progress=false"]


@pytest.fixture(autouse=True)
def conf(tmp_path, monkeypatch):
    for name, text in {
        "own_nets.py": SOURCE,
        "model/linear.yaml": "{_target_: own_nets.Linear, gains: [1, 2]}",
        "experiment/inline.yaml": "# @package _global_\nmodel: {_target_: own_nets.Linear}",
    }.items():
        (tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "conf" / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # Other tests share them.
    yield tmp_path / "conf"
    sys.modules.pop("own_nets", None)


def test_it_trains_in_a_sweep_and_resumes_and_predicts_with_consent(conf, tmp_path, capsys):
    assert main(["train", "-m", "-cd", "conf", "model=linear", *SMALL, "out=sweep"]) == 0
    del sys.modules["own_nets"]
    sys.path.remove(str(conf))
    (tmp_path / "rows.csv").write_text("x,y\n0.5,-1\n")
    for command in ["resume", "sweep/0", "train.steps=3"], ["predict", "sweep/0", "rows.csv"]:
        assert main([*command, "-cd", "conf"]) == 1
        assert "model._target_='own_nets.Linear'" in capsys.readouterr().err
        assert "own_nets" not in sys.modules
    assert main(["resume", "sweep/0", "--allow-code", "model.gains=[1]"]) == 1
    assert "model.gains cannot change" in capsys.readouterr().err
    assert main(["resume", "sweep/0", "--allow-code", "-cd", "conf", "train.steps=3"]) == 0
    assert main(["predict", "sweep/0", "rows.csv", "--allow-code", "-cd", "conf"]) == 0
    outputs = [float(cell) for cell in capsys.readouterr().out.splitlines()[-1].split(",")[1:]]
    weights = training.load_params("sweep/0", 3)["w"]
    assert_allclose(outputs, 3 * np.array([0.5, -1]) @ weights, rtol=1e-5)


def test_an_equinox_module_is_loaded_with_its_best_weights_and_exported(conf, tmp_path, capsys):
    rows = np.random.default_rng(0).normal(100, 10, size=(20, 3)).round(2)
    np.savetxt("t.csv", rows, "%.2f", ",", header="a,b,y", comments="")
    keys = ["data=table", "data.path=t.csv", "data.label=y", "model._target_=own_nets.perceptron"]
    keys += ["train.validate_every=1", "train.keep_best=true", "train.patience=2", "out=run"]
    assert main(["train", "-cd", "conf", *keys, "train.progress=false", "optimizer.warmup=0"]) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["steps"] == summary["best"]["step"] + 2
    with pytest.raises(ValueError, match="allow_code=True"):
        lpjax.load_model("run")

    model = lpjax.load_model("run", allow_code=True)
    own, (first, second) = model.encoding, training.load_params("run", "best")["layers"]
    hidden = np.maximum(
        (rows[:, :2] - own.mean) / own.spread @ first["weight"].T + first["bias"], 0
    )
    expected = (hidden @ second["weight"].T + second["bias"]) * own.target_spread + own.target_mean
    assert_allclose(model({"b": rows[:, 1], "a": rows[:, 0]}), expected, rtol=1e-5)
    assert_allclose(model.export("model.jax").call(rows[:, :2].astype("f")), expected, rtol=1e-5)
    bare = model.export("bare.jax", encoded=True).call(own.encode(rows[:, :2]))
    assert_allclose(own.decode(bare), expected, rtol=1e-5)
    model.encoding = dataclasses.replace(own, mean=(1.7e9, 0.0))
    with pytest.raises(ValueError, match="encoded=True"):
        model.export("model.jax")
    assert main(["report", "run", "--csv"]) == 0
    row = next(csv.DictReader(capsys.readouterr().out.splitlines()[-2:]))
    assert float(row["loss"]) == pytest.approx(summary["best"]["validation_loss"], 1e-3)
    assert main(["predict", "run", "t.csv", "--allow-code"]) == 0
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(expected[-1, 0], 1e-5)


def test_it_learns_the_sizes_and_the_seed(conf):
    from flax import nnx

    sys.path.append(str(conf))
    config = compose(["model._target_=own_nets.make", "model.dout=data.classes", "seed=3"])
    config.model.build(data.peaks(10, 10))
    seen = sys.modules["own_nets"].SEEN
    assert seen.pop("key") == jax.random.key(3) and seen.pop("rngs")() == nnx.Rngs(3)()
    assert seen == {"dout": 5, "in_size": 2, "input_shape": (2,), "output_size": 9}


def test_an_nnx_module_shows_its_arguments():
    from flax import nnx

    assert {"in_features", "out_features", "rngs"} <= parameters(nnx.Linear).keys()


def test_the_command_lines_choice_of_a_model_counts(conf):
    loader = Loader([conf])
    config = compose(["experiment=indian_pines", "model._target_=a.B", "model.depth=3"], loader)
    assert (config.model.options, config.solver.name) == ({"depth": 3}, "auto")
    config = compose(["model=linear", "model._target_=a.B", "solver.factor=2"], loader)
    assert (config.model.options, config.solver.name) == ({"gains": [1, 2]}, "mgrit")
    assert compose(["experiment=inline"], loader).model._target_ == "own_nets.Linear"
    assert compose(["experiment=inline", "model=dense"], loader).model.name == "dense"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("model._target_=own_nets.Lineal", "Did you mean 'Linear'?"),
        ("model=linear model.gain=2", "Did you mean 'model.gains'?"),
        ("model=linear model.num_classes=3", "the data need 5"),
        ("model=linear model.gains=2", "own_nets.Linear fails on inputs of (2,): TypeError"),
        ("model._target_=own_nets.make", "missing 1 required positional argument: 'dout'"),
        ("model=conv model._target_=own_nets.Linear", "model=conv would have no effect"),
    ],
)
def test_mistakes(keys, cause, tmp_path, capsys):
    assert main(["train", "-cd", "conf", *SMALL, *keys.split()]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message and not (tmp_path / "runs").exists()


def test_sigterm_ends_native_code_and_resume_then_starts_the_run(tmp_path, monkeypatch):
    keys = ["-cd", "conf", "model._target_=own_nets.stuck", *SMALL, "seed=6", "out=run"]
    monkeypatch.setenv("STUCK", "1")
    command = [sys.executable, "-m", "lpjax", "train", *keys]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not (tmp_path / "stuck").exists():
                time.sleep(0.1)
            time.sleep(0.2)
            process.send_signal(signal.SIGTERM)
            assert process.communicate(timeout=60)[1] == "lpjax: interrupted\n"
        finally:
            process.kill()
    assert process.returncode == 143
    monkeypatch.delenv("STUCK")
    assert main(["resume", "run", "-cd", "conf"]) == 1
    assert main(["resume", "run", "-cd", "conf", "--allow-code"]) == 0
    assert [path.name for path in tmp_path.glob("run/config*")] == ["config.yaml"]
    assert "seed: 6" in (tmp_path / "run/config.yaml").read_text()
