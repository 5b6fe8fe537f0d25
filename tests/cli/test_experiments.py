"""Every shipped experiment builds, and the multilevel ones train and resume."""

import csv
import json

import jax
import numpy as np
import pytest

from lpjax.cli import main
from lpjax.cli._config._compose import Loader, compose
from lpjax.data import Dataset, Examples
from lpjax.layers import sparse_cross_entropy
from lpjax.solvers import MGRIT, Auto, Serial
from lpjax.training import load_params
from tests.solvers.problems import assert_close, score

SHAPES = {"peaks": (2,), "indian_pines": (200,), "fashion_mnist": (28, 28, 1), "ucr": (427, 1)}


def stand_in(name, shape=None):
    rng = np.random.default_rng(0)
    if name == "text":
        examples = Examples(*rng.integers(3, size=(2, 2, 32)), task="tokens")
    else:
        examples = Examples(rng.normal(size=(2, *(shape or SHAPES[name]))), [0, 2])
    return Dataset(examples, examples, 3)


@pytest.mark.parametrize("name", Loader().get_group_options("experiment"))
def test_it_builds_a_network_for_its_data_and_its_solver(name):
    config = compose([f"experiment={name}"])
    dataset = stand_in(config.data.name)
    shape = dataset.train.inputs.shape[1:]
    assert config.model.build(dataset).output_shape(shape)[-1] == 3
    solver = config.solver.build(None)
    assert isinstance(solver, Auto if name in ("char_rnn", "gru") else MGRIT)
    assert config.adjoint.build(None) == solver
    assert compose([f"experiment={name}", "solver=serial"]).adjoint.build(None) == Serial()


@pytest.mark.parametrize(
    ("name", "shape", "coarse"), [("convnet", (9, 9, 1), "downsample"), ("flax", (2,), "sum")]
)
def test_mgrit_gives_the_serial_gradient(name, shape, coarse):
    sizes = ["model.depth=8", "model.width=3", "solver.factor=2", f"solver.coarse={coarse}"]
    config = compose([f"experiment={name}", *sizes, "solver.rtol=null", "solver.on_failure=raise"])
    dataset = stand_in(config.data.name, shape)
    model, key = config.model.build(dataset), jax.random.key(0)

    def loss(params, solver):
        x = dataset.train.inputs.astype(float)
        logits, _ = model.run(params, {}, x, train=True, key=key, solver=solver)
        return score(sparse_cross_entropy(logits, dataset.train.labels))

    @jax.jit
    def gradients():
        params = model.init(key, shape, float)
        return [jax.grad(loss)(params, s) for s in (config.solver.build(None), Serial())]

    assert_close(*gradients())


def metrics(folder, *arguments):
    assert main(["train", *arguments, "train.steps=4", f"out={folder}"]) == 0
    with open(folder / "metrics.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_char_rnn_iterates_and_has_the_serial_losses(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("".join(np.random.default_rng(0).choice(list("abc d"), 90_000)))
    common = "experiment=char_rnn", f"data.path={path}", "model.width=4", "data.context=4096"
    exact = metrics(tmp_path / "serial", *common, "solver=serial")
    for name, solver in ("auto", []), ("chunks", ["solver=chunks"]), ("newton", ["solver=newton"]):
        rows = metrics(tmp_path / name, *common, *solver)
        for row, expected in zip(rows, exact, strict=True):
            assert float(row["loss"]) == pytest.approx(float(expected["loss"]), rel=1e-4)
            for each in "forward", "adjoint":
                assert int(row[f"{each}_cycles"]) > 0 and row[f"{each}_converged"] == "1"
    assert main(["resume", str(tmp_path / "auto"), "train.steps=5"]) == 0


@pytest.mark.parametrize("method", ["nested_iteration", "mg_opt"])
def test_multilevel_training_learns_and_resumes(method, tmp_path, capsys):
    sizes = ["model.depth=4", "multilevel.levels=2", "multilevel.steps=40", "train.steps=40"]
    assert main(["train", f"experiment={method}", "solver=serial", *sizes, f"out={tmp_path}"]) == 0
    assert main(["resume", str(tmp_path), "train.steps=45"]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["steps"] == 45 and summary["validation_accuracy"] > 0.5
    assert len(load_params(tmp_path)["layers"]["w"]) == 4
    assert main(["resume", str(tmp_path), "multilevel.method=null"]) == 1
    assert "multilevel.method cannot change" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["experiment=mg_opt", "model.depth=6"], "halves model.depth=6 too often"),
        (["experiment=gru", "multilevel.method=mg_opt"], "model=gru lacks"),
        (["multilevel.method=nested"], "choose from nested_iteration, mg_opt"),
    ],
)
def test_unsuitable_levels_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compose(arguments)


def test_a_neural_ode_without_splines_drops_their_keys():
    config = compose(["experiment=neural_ode", "model.weights=shared"])
    assert config.model.build(stand_in("peaks")).layers[1].weights == "shared"
