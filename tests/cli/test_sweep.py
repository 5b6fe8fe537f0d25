import json
from unittest import mock

import jax
import pytest
import submitit  # noqa: F401  It resets logging, which inside a test would close the captured stderr.
from joblib.externals.loky import get_reusable_executor
from omegaconf import OmegaConf

from lpjax.cli import _sweep, _task, main

TINY = ["solver=serial", "model.depth=1", "model.width=2", "train.steps=2", "train.progress=false"]
TINY += ["data.train_size=100", "data.validation_size=20"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # Other tests share them.


@pytest.fixture
def trained(monkeypatch):
    """The configs that jobs were given. Their loss is their learning rate, as is their accuracy."""
    configs = []

    def pretend(config, folder, *arguments, **options):
        configs.append(config)
        if config.seed == 13:
            raise RuntimeError("out of luck")
        rate = config.optimizer.learning_rate
        with open(f"{folder}/summary.json", "w") as file:
            json.dump({"validation_loss": rate, "validation_accuracy": 2 * rate}, file)
        return 0

    monkeypatch.setattr(_task, "carry_out", pretend)
    monkeypatch.setattr(_sweep, "rehearse", mock.Mock())
    return configs


def test_grammar(trained):
    arguments = ["solver.factor=[4,2],8", "seed=range(1,3)", "model.depth=choice(5)", "out=a,b"]
    assert main(["train", "-m", *arguments]) == 0
    assert [(c.adjoint.factor, c.seed, c.model.depth, c.out) for c in trained] == [
        ([4, 2], 1, 5, "a,b/0"),
        ([4, 2], 2, 5, "a,b/1"),
        (8, 1, 5, "a,b/2"),
        (8, 2, 5, "a,b/3"),
    ]
    assert main(["train", "-m", "+solver=glob(*i*,exclude=mgrit)", "~train.steps"]) == 0
    found = [(config.solver.name, config.train.steps) for config in trained[4:]]
    assert found == [("serial", 1000), ("pipeline", 1000)]


@pytest.mark.parametrize(
    ("arguments", "folders"),
    [
        ("seed=1,2 out=runs/s${seed}", "runs/s1 runs/s2"),
        ("seed=1,2 model.depth=2,4 out=s${seed}", "s1/0 s1/1 s2/2 s2/3"),
        ("seed=1,2 hydra.sweep.dir=a hydra.sweep.subdir=s${seed}", "a/s1 a/s2"),
        ("seed=1,2 out=a/${hydra:job.override_dirname}", "a/seed=1 a/seed=2"),
        ("experiment=peaks,flax", "runs/sweep-T/0 runs/sweep-T/1"),
    ],
)
def test_folders(arguments, folders, trained, monkeypatch):
    monkeypatch.setattr(_sweep, "time", mock.Mock(strftime=lambda form: "sweep-T"))
    assert main(["train", "-m", *arguments.split()]) == 0
    assert [config.out for config in trained] == folders.split()


def test_a_jobs_folder_must_be_free(trained, tmp_path):
    (tmp_path / "s2").mkdir()
    (tmp_path / "s2" / "notes.txt").touch()
    assert main(["train", "-m", "seed=1,2", "out=s${seed}"]) == 1 and not trained


def test_an_experiment_can_hold_the_sweep(trained, tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    sweeper = "sweeper: {params: {seed: '3,4', devices: '1,2'}}"
    for name, mode in ("grid", "null"), ("always", "MULTIRUN"):
        text = f"# @package _global_\nhydra: {{mode: {mode}, {sweeper}}}"
        (tmp_path / "experiment" / f"{name}.yaml").write_text(text)
    assert main(["train", "-cd", ".", "experiment=always", "devices=2"]) == 0
    assert main(["train", "-cd", ".", "experiment=grid"]) == 0
    assert [(config.seed, config.devices) for config in trained] == [(3, 2), (4, 2), (0, 1)]
    assert "sweep and launcher need --multirun" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("model.depth=2,0", "Job 1 (model.depth=0): depth"),
        ("devices=1,9", "Job 1 (devices=9)"),
        ("solver=mgrit,serial solver.rtol=0.1", "Job 1 (solver=serial): Unknown key"),
        ("seed=range(1000000000000)", "too many values"),
        ("seed=range(100) model.depth=range(1,101)", "10000 jobs"),
        ("seed=range(0)", "no values"),
        ("optimizer.warmup=interval(0,1)", "not a list of values"),
        ("multilevel.levels=2,3", "no effect without multilevel.method"),
        ("seed=1,2 hydra.sweep.subdir=same", "the same folder"),
        ("hydra/launcher=jobli", "joblib"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs"),
        ("hydra/sweeper=optuna optimizer.rate=interval(0,1)", "optimizer.learning_rate"),
    ],
)
def test_nothing_runs_unless_every_job_can(arguments, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(_task, "carry_out", None)
    assert main(["train", "-m", *arguments.split()]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not any(tmp_path.iterdir())


def test_jobs_outlive_a_failure(trained, tmp_path, capsys):
    assert main(["train", "--multirun", "seed=7,13,8", "out=sweep"]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "1 of 3 jobs failed: Job 1 (seed=13)" in message and "out of luck" in message
    assert {path.name for path in (tmp_path / "sweep").iterdir()} == {"0", "2", "multirun.yaml"}


@pytest.mark.parametrize(
    ("direction", "best", "scale"), [("minimize", min, 1), ("maximize", max, 2)]
)
def test_optuna_searches_by_the_loss_or_the_accuracy(direction, best, scale, trained, capsys):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "out=search"]
    search += [f"hydra.sweeper.direction={direction}", "optimizer.learning_rate=interval(0,0.5)"]
    assert main(["train", "-m", *search]) == 0
    rates = {config.optimizer.learning_rate for config in trained}
    found = OmegaConf.load("search/optimization_results.yaml")
    assert len(rates) == 3 and found.best_value == scale * best(rates)
    assert f"optimizer.learning_rate: {best(rates)}" in capsys.readouterr().out


def test_every_launcher_gives_the_same_runs(tmp_path, capsys):
    def numbers(job):
        lines = (tmp_path / job / "metrics.csv").read_text().splitlines()[1:]
        return [float(line.split(",")[2]) for line in lines]

    joblib = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    assert main(["train", "-m", *TINY, "seed=7,8", "out=jobs/s${seed}", *joblib]) == 0
    table = [line.split()[:2] for line in capsys.readouterr().out.splitlines() if "jobs/s" in line]
    assert table[:2] == [["jobs/s7", "7"], ["jobs/s8", "8"]]
    get_reusable_executor(reuse=True).shutdown()  # Or the workers would idle for minutes.
    assert len([*tmp_path.glob("jobs/sweep-*/report.png")]) == 1
    assert len([*tmp_path.glob("jobs/sweep-*/multirun.yaml")]) == 1
    assert main(["train", "-m", *TINY, "seed=8", "out=queue", "hydra/launcher=submitit_local"]) == 0
    assert numbers("queue/0") == numbers("jobs/s8") != numbers("jobs/s7")

    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "seed=choice(7)", "out=search"]
    with jax.enable_x64(False):
        assert main(["train", "-m", *TINY, *search]) == 0
    assert numbers("search/0") == numbers("jobs/s7")
    loss = json.loads((tmp_path / "jobs/s7/summary.json").read_text())["validation_loss"]
    assert OmegaConf.load("search/optimization_results.yaml").best_value == loss
