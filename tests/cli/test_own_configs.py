import json
import shlex
import shutil
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
from omegaconf import OmegaConf

from lpjax import Serial, data, layers, models, training
from lpjax.cli import main
from lpjax.cli._config._compose import Loader, compose
from lpjax.cli._config._stored import stored_config
from lpjax.cli._config._targets import instantiate
from lpjax.cli._config._tree import as_tree, flatten, to_yaml

FILES = {
    "experiment/mine.yaml": """\
# @package _global_
defaults: [peaks, {override /model: wide}, _self_]
solver: {factor: 2, coarse: mean}
adjoint: {rtol: 0.3}
model: {activation: relu}
data: {train_size: 40, validation_size: 20}
""",
    "model/wide.yaml": "{defaults: [dense], width: 64}",
    "solver/tight.yaml": "{defaults: [mgrit], rtol: 1.0e-6}",
    "optimizer/heavy.yaml": "{_target_: optax.sgd, momentum: 0.9}",
    "own_steps.py": """\
import jax, jax.numpy as jnp

def init(key, shape):
    return {"w": jax.random.normal(key, (shape[-1], shape[-1]))}

def step(params, u, dt, gain=1.0):
    return u + dt * gain * jnp.sin(u @ params["w"])
""",
}
STEP = ["model=custom", "model.step._target_=own_steps.step", "model.init._target_=own_steps.init"]


@pytest.fixture
def conf(tmp_path, monkeypatch):
    for name, text in FILES.items():
        path = tmp_path / "conf" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path / "conf"
    sys.modules.pop("own_steps", None)


def test_released_commands_keep_their_meaning(conf):
    pinned = OmegaConf.load(Path(__file__).with_name("released_commands.yaml"))
    loader, pinned = Loader([conf]), OmegaConf.to_container(pinned)
    for command, changes in pinned.items():
        start, _, again = command.partition("|")
        config = compose(["out=x", *shlex.split(start)], loader if "mine" in start else None)
        if again:
            (conf / "config.yaml").write_text(to_yaml(config))
            config = stored_config(conf, again.split() + ["-cd", "conf"] * ("tight" in again))
        values, expected = dict(flatten(as_tree(config))), pinned[""] | changes
        shared = [key for key in expected if key in values or key in changes]
        assert {k: values.get(k) for k in shared} == {k: expected[k] for k in shared}, command


def test_an_experiments_keys_hold_until_their_choice_is_replaced(conf):
    loader = Loader([conf])

    def mine(*arguments):
        return compose(["experiment=mine", *arguments], loader)

    config = mine()
    assert (config.experiment, config.model.width, config.model.activation) == ("mine", 64, "relu")
    assert (config.adjoint.coarse, config.adjoint.rtol, config.solver.rtol) == ("mean", 0.3, 0.01)
    assert mine("solver=mgrit").solver == config.solver
    assert mine("~model.width").model.width == 16
    config = mine("solver=pipeline", "model=gru", "data=text")
    assert (config.adjoint.name, config.model.width, config.data.name) == ("pipeline", 32, "text")
    config = mine("solver=tight")
    assert (config.adjoint.name, config.adjoint.rtol, config.adjoint.factor) == ("mgrit", 1e-6, 4)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("bad", "# @package _global_\nmodel: {dept: 3}", "bad.yaml. Did you mean 'model.depth'?"),
        ("bad", "# @package _global_\nsolver: serial", "override /solver"),
        ("bad", "seed: 3", "# @package _global_"),
        ("bad", "seed: [", "Cannot read"),
        ("peaks", "seed: 3", "Rename it"),
    ],
)
def test_mistakes_in_a_file_are_named(conf, name, text, cause, capsys):
    (conf / "experiment" / f"{name}.yaml").write_text(text)
    assert main(["train", "-cd", "conf", f"experiment={name}"]) == 1
    assert cause in capsys.readouterr().err


def test_run_needs_no_config_folder_later(conf, tmp_path):
    config = compose(["experiment=mine", "solver=tight", "optimizer=heavy"], Loader([conf]))
    (tmp_path / "config.yaml").write_text(to_yaml(config))
    shutil.rmtree(conf)
    assert stored_config(tmp_path, []) == config
    assert config.optimizer.options == {"momentum": 0.9}


@pytest.mark.parametrize(
    "argument",
    [
        "optimizer._target_=own_steps.step",
        "optimizer.learning_rate._target_=own_steps.step",
        "optimizer.b1=[{_target_:own_steps.step}]",
        "solver.factor=[{_target_:own_steps.step}]",
    ],
)
def test_stored_targets_are_not_imported_without_consent(conf, argument, capsys):
    (conf / "config.yaml").write_text(to_yaml(compose([argument])))
    assert main(["resume", str(conf), "-cd", "conf"]) == 1
    assert "--allow-code" in capsys.readouterr().err
    assert "own_steps" not in sys.modules


def test_own_step_and_optimiser_train_as_in_python(conf, tmp_path, capsys):
    rate = "optimizer.learning_rate={_target_:optax.constant_schedule,value:0.1}"
    keys = ["model.depth=2", "model.width=3", "model.step.gain=2", "seed=5", "train.batch_size=8"]
    keys += ["optimizer=heavy", rate, "optimizer.clip_norm=null", "solver=serial", "out=run"]
    assert main(["train", "-cd", "conf", "experiment=mine", *STEP, *keys, "train.steps=2"]) == 0
    assert main(["resume", "run", "train.steps=3"]) == 1
    assert "model.step._target_='own_steps.step'" in capsys.readouterr().err
    assert main(["resume", "--allow-code", "run", "train.steps=3"]) == 0

    class Step:
        def init(self, key, shape, dtype):
            return {"w": jax.random.normal(key, (3, 3)).astype(dtype)}

        def apply(self, params, u, dt):
            return u + dt * 2 * jax.numpy.sin(u @ params["w"])

    stack = models.Stack(Step(), 2, 5.0)
    model = models.Sequential(layers.Dense(3, "tanh"), stack, layers.Classifier(5))
    options = {"steps": 3, "batch_size": 8, "seed": 5, "solver": Serial(), "progress": False}
    params, _ = training.train(model, data.peaks(40, 20), optax.sgd(0.1, 0.9), **options)
    chex.assert_trees_all_close(training.load_params("run"), params, rtol=1e-5)

    first, second = map(json.loads, (tmp_path / "run/launches.jsonl").read_text().splitlines())
    assert (first["from_step"], first["seed"], first["devices"], first["processes"]) == (0, 5, 1, 1)
    assert first["versions"]["jax"] == jax.__version__ and rate in first["command"]
    assert (second["from_step"], second["command"][:2]) == (2, ["lpjax", "resume"])


def test_a_class_or_a_layer_serves_as_the_step():
    dense = ["model.step._target_=lpjax.layers.Dense", "model.step.features=16"]
    dataset = data.peaks(10, 10)
    model = compose(["model=custom", *dense]).model.build(dataset)
    assert model.layers[1].block == layers.Dense(16)
    with pytest.raises(ValueError, match=r"model\.step fails on states of width 4"):
        compose(["model=custom", "model.width=4", *dense]).model.build(dataset)


def test_arguments_may_be_targets():
    dtype = {"_target_": "jax.numpy.bfloat16", "_partial_": True}
    layer = {"_target_": "lpjax.layers:Dense", "_args_": [3]}
    node = {"_target_": "builtins.dict", "dtype": dtype, "layers": [layer, [1]]}
    expected = {"dtype": jax.numpy.bfloat16, "layers": (layers.Dense(3), (1,))}
    assert instantiate("model", node) == expected


def test_default_optimiser_is_clipped_adam():
    rate = optax.warmup_cosine_decay_schedule(0.0, 0.02, 0, 10)
    gradient = np.array([3.0, -40.0])

    def update(optimizer):
        return jax.jit(lambda g: optimizer.update(g, optimizer.init(g), g))(gradient)

    expected = update(optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate)))
    config = compose(["optimizer.learning_rate=0.02"])
    chex.assert_trees_all_equal(update(config.optimizer.build(10)), expected)
