"""What a user of Hydra expects, and keys that have no effect."""

import json
import logging
import os
import sys
from unittest import mock

import pytest
from omegaconf import OmegaConf

from lpjax.cli import _job, main
from lpjax.cli._config._compose import Loader, compose
from lpjax.cli._config._idle import warn_of_idle_keys

PRIMARY = """\
defaults: [train, {override experiment: flax}, _self_]
seed: 4
model: {depth: 8}
hydra:
  run: {dir: 'mine/${model.depth}'}
  output_subdir: .hydra
  job: {chdir: true, env_set: {COLOUR: green}}
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def test_cfg_and_info_show_and_write_nothing(tmp_path, capsys):
    assert main(["train", "--cfg", "job", "--resolve", "solver.factor=2", "+model.width=3"]) == 0
    shown = OmegaConf.create(capsys.readouterr().out)
    assert (shown.adjoint.factor, shown.model.width, shown.model.depth) == (2, 3, 64)
    assert main(["train", "hydra/launcher=joblib", "-c", "hydra", "-p", "hydra.launcher"]) == 0
    assert "n_jobs: -1" in capsys.readouterr().out
    level = logging.root.level
    assert main(["train", "+solver=newton", "out=a b", "--info", "defaults"]) == 0
    assert "solver/newton" in capsys.readouterr().out and logging.root.level == level
    assert not any(tmp_path.iterdir())


def test_a_configs_hydra_section_counts(tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text(PRIMARY)
    seen = []

    def train(config, folder, *arguments, **options):
        _job.CommandRun(folder, config, [], {}, resume=False)  # Hydra's files do not put it off.
        seen.append((config.seed, folder, os.getcwd(), os.environ["COLOUR"]))

    monkeypatch.setattr(_job, "_train", mock.Mock(side_effect=train))
    for keys, name in (["model=dense"], "mine/8"), (["out=other"], "other"):
        assert main(["train", "-cd", ".", "--config-name", "config", *keys]) == 0
        assert seen.pop() == (4, str(tmp_path / name), str(tmp_path / name), "green")
        assert (tmp_path / name / ".hydra" / "overrides.yaml").exists()


def test_an_experiment_chooses_plug_ins_and_a_folder_adds_groups(tmp_path, capsys):
    files = {
        "experiment/far": "defaults: [{override /hydra/job_logging: stdout}]",
        "length/long": "train: {steps: 77}",
        "tensorboard/events": "",  # A folder's name does not make a key a group.
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / f"{name}.yaml").write_text(f"# @package _global_\n{text}")
    keys = ["experiment=far", "+length=long", "tensorboard=true"]
    assert main(["train", "-cd", ".", "-c", "all", *keys]) == 0
    shown = OmegaConf.create(capsys.readouterr().out)
    assert (shown.train.steps, shown.tensorboard) == (77, True)
    assert shown.hydra.job_logging.root.handlers == ["console"]


def test_an_idle_key_gets_a_warning(recwarn):
    loader = Loader()
    for keys in (
        "multilevel.levels=2",
        "experiment=mg_opt multilevel.levels=2 multilevel.steps=5",
        "model=neural_ode model.weights=shared model.knots=4",
        "solver=serial train.warm_start=true",
    ):
        warn_of_idle_keys(compose(keys.split(), loader))
        (warning,) = recwarn.list
        assert str(warning.message).startswith(f"{keys.split()[-1].split('=')[0]} has no effect")
        recwarn.clear()


def test_a_job_in_its_own_folder_finds_its_data_after_a_mistake(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{n},{n % 3},{'ab'[n % 2]}" for n in range(5, 45, 3)]
    (tmp_path / "t.csv").write_text("\n".join(["x,Größe (cm),y", *rows]), encoding="utf-8")
    keys = ["train", "data=table", "data.label=y", "data.categories=[Größe (cm)]", "out=run"]
    keys += ["model.depth=2", "solver=serial", "train.steps=1", "train.progress=false"]
    keys += ["hydra.job.chdir=true", "hydra.output_subdir=.hydra"]
    assert main([*keys, "data.path=wrong.csv"]) == 1
    assert main([*keys, "data.path=t.csv"]) == 0
    stored = json.loads((tmp_path / "run/data.json").read_text())
    assert [column["kind"] for column in stored["column_encodings"]] == ["number", "category"]
