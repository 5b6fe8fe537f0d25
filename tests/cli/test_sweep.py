import jax
import pytest
from lpjax.cli._config._library import Library

from lpjax.cli import _sweep, main

TINY = ["solver=serial", "model.depth=2", "model.width=2", "train.steps=2", "train.progress=false"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # Other tests share them.


def test_grammar():
    arguments = ["solver.factor=[4,2],8", "seed=range(1,3)", "model.depth=choice(5)", "out=a,b"]
    configs = [job.config for job in _sweep._jobs(arguments, Library())]
    expected = [([4, 2], 1), ([4, 2], 2), (8, 1), (8, 2)]
    assert [(config.adjoint.factor, config.seed) for config in configs] == expected
    assert {(config.model.depth, config.out) for config in configs} == {(5, "a,b")}
    jobs = _sweep._jobs(["solver=glob(*i*,exclude=mgrit)"], Library())
    assert [job.config.solver.name for job in jobs] == ["serial", "pipeline"]


def test_an_experiment_can_hold_the_sweep(tmp_path):
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\nhydra: {sweeper: {params: {seed: '3,4', devices: '1,2'}}}"
    (tmp_path / "experiment" / "grid.yaml").write_text(text)
    jobs = _sweep._jobs(["experiment=grid", "devices=2"], Library([tmp_path]))
    assert [(job.config.seed, job.config.devices) for job in jobs] == [(3, 2), (4, 2)]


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
    ],
)
def test_nothing_runs_unless_every_job_can(arguments, cause, tmp_path, capsys):
    assert main(["train", "-m", *arguments.split()]) == 1
    assert cause in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_jobs_outlive_a_failure_and_a_seed_repeats_itself(tmp_path, monkeypatch, capsys):
    carry_out = _sweep.carry_out

    def fail_second(config, folder, *arguments, **options):
        if folder.endswith("1"):
            raise RuntimeError("out of luck")
        return carry_out(config, folder, *arguments, **options)

    monkeypatch.setattr(_sweep, "carry_out", fail_second)
    assert main(["train", "--multirun", *TINY, "seed=7,9,7,8", "out=sweep"]) == 1
    shown = capsys.readouterr()
    assert "out of luck" in shown.err and "1 of 4 jobs failed: Job 1 (seed=9)" in shown.err
    table = [line.split()[:2] for line in shown.out.splitlines()[-5:-1]]
    assert table == [["run", "seed"], ["sweep/0", "7"], ["sweep/2", "7"], ["sweep/3", "8"]]
    assert (tmp_path / "sweep" / "report.png").exists()

    def numbers(job):
        lines = (tmp_path / "sweep" / job / "metrics.csv").read_text().splitlines()
        return [line.split(",")[2:] for line in lines]

    assert numbers("0") == numbers("2") != numbers("3")
