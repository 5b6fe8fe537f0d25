import json
import shutil

import chex
import numpy as np
import pytest
from omegaconf import OmegaConf

from lpjax.cli import main
from lpjax.cli._config._compose import compose
from lpjax.cli._config._stored import stored_config
from lpjax.cli._config._tree import to_yaml
from lpjax.training import load_params

# As the first release wrote it, without the keys that came later.
OLD_CONFIG = """\
experiment: peaks
out: runs/old
seed: 3
devices: 2
data: {name: peaks, train_size: 200}
model: {name: dense, depth: 8, activation: tanh}
solver: {name: mgrit, factor: [4, 2], rtol: 0.001}
adjoint: {name: mgrit, factor: [4, 2], rtol: 0.1}
train: {steps: 7, batch_size: null}
"""


@pytest.fixture
def old(tmp_path):
    (tmp_path / "config.yaml").write_text(OLD_CONFIG)
    return tmp_path


def store(folder, *arguments):
    config = compose(list(arguments))
    (folder / "config.yaml").write_text(to_yaml(config))
    return config


def test_run_on_arrays_of_values_resumes_past_a_damaged_checkpoint(tmp_path, capsys):
    inputs = np.random.default_rng(0).normal(size=(40, 2))
    np.save(tmp_path / "inputs.npy", inputs)
    np.save(tmp_path / "labels.npy", inputs.sum(axis=1, keepdims=True))
    out = tmp_path / "run"
    data = ["data=arrays", f"data.path={tmp_path}", "data.task=values", "train.batch_size=8"]
    keys = ["solver=serial", "model.depth=2", "train.steps=4", "train.checkpoint_every=2"]
    assert main(["train", *data, *keys, f"out={out}"]) == 0
    params, summary = load_params(out), json.loads((out / "summary.json").read_text())
    assert summary["validation_accuracy"] is None
    assert f"Validation loss {summary['validation_loss']:.4g}" in capsys.readouterr().out

    shutil.rmtree(out / "checkpoints" / "4" / "default")
    assert main(["resume", str(out), "train.progress=false"]) == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("lpjax: warning: The checkpoint of step 4")
    chex.assert_trees_all_equal(load_params(out, 4), params)
    assert OmegaConf.load(out / "config.yaml").train.progress is False


def test_stored_config_comes_back_whole(tmp_path):
    keys = ["experiment=fashion_mnist", "data.path=a 'b', c", "adjoint=serial", "solver.rtol=null"]
    config = store(tmp_path, *keys)
    assert stored_config(tmp_path, []) == config


def test_overrides_win_and_the_adjoint_goes_on_following(old):
    config = stored_config(old, ["solver.factor=2", "solver.rtol=0.5", "model.depth=8"])
    assert (config.seed, config.devices, config.train.batch_size) == (3, 2, None)
    assert (config.adjoint.factor, config.adjoint.rtol, config.solver.rtol) == (2, 0.1, 0.5)
    assert stored_config(old, ["solver=serial"]).adjoint.name == "serial"


def test_only_local_processes_are_started_again(tmp_path):
    store(tmp_path, "processes=2", "devices=2")
    assert stored_config(tmp_path, []).processes == 2
    assert stored_config(tmp_path, ["devices=3"]).processes == 1
    store(tmp_path, "processes=2", "coordinator=127.0.0.1:1", "process_id=0")
    config = stored_config(tmp_path, [])
    assert (config.processes, config.coordinator) == (1, None)


@pytest.mark.parametrize("override", ["model.depth=9", "model=conv", "seed=1", "out=elsewhere"])
def test_overrides_that_would_not_fit_are_refused_by_name(old, override, capsys):
    assert main(["resume", str(old), override]) == 1
    assert f"{override.partition('=')[0]} cannot change" in capsys.readouterr().err
    assert [path.name for path in old.iterdir()] == ["config.yaml"]


@pytest.mark.parametrize("text", ["${probe:}", "\\${probe:}", "\\\\${probe:}"])
def test_stored_text_is_never_interpolated(old, text):
    calls = []
    OmegaConf.register_new_resolver("probe", lambda: calls.append(1) or "x", replace=True)
    changed = OLD_CONFIG.replace("tanh", f"'{text}'").replace("[4, 2]", f"['{text}']")
    (old / "config.yaml").write_text(changed)
    config = stored_config(old, [])
    assert text in to_yaml(config)
    assert (config.model.activation, config.adjoint.factor, calls) == (text, [text], [])


@pytest.mark.parametrize("value", ["'${probe:}'", "['\\${probe:}']", "{a: '${probe:}'}"])
def test_a_harmless_targets_arguments_run_no_resolver(old, value, capsys):
    calls = []
    OmegaConf.register_new_resolver("probe", lambda: calls.append(1) or 0.9, replace=True)
    (old / "config.yaml").write_text(f"{OLD_CONFIG}optimizer: {{b1: {value}}}")
    with pytest.raises(ValueError, match=r"optimizer\.b1.* holds the text"):
        stored_config(old, []).optimizer.build(5)
    assert not calls


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("depth: 8", "_target_: builtins.print", "_target_"),
        ("[4, 2]", "{_target_: builtins.print}", "solver.factor"),
        ("name: dense", "name: '${oc.env:HOME}'", "Unknown model"),
        ("seed: 3", "hydra: {searchpath: [pkg://this]}", "hydra.searchpath"),
        ("seed: 3", "seed: !!python/object/apply:builtins.print [1]", "Cannot read"),
        (OLD_CONFIG, "", "names no experiment"),
    ],
)
def test_foreign_config_is_refused(old, before, after, cause, capsys):
    (old / "config.yaml").write_text(OLD_CONFIG.replace(before, after))
    assert main(["resume", str(old)]) == 1
    captured = capsys.readouterr()
    assert cause in captured.err and not captured.out


def test_help_and_missing_folder(tmp_path, capsys):
    assert main(["resume", "--help"]) == 0
    assert main(["resume"]) == main(["resume", str(tmp_path / "nowhere")]) == 1
    message = capsys.readouterr().err
    assert "nowhere has no config.yaml" in message and "same lpjax train command again" in message
