"""Several processes: real ones on the loopback address, and a cluster by mocks."""

import contextlib
import csv
import shutil
import signal
import socket
import subprocess
import sys
import time
from unittest import mock

import chex
import jax
import pytest

from lpjax.cli import _job, _launch, main
from lpjax.training import load_params

SMALL = ["model.depth=16", "model.width=4", "data.train_size=100", "data.validation_size=20"]
KEYS = [*SMALL, "train.steps=3", "train.batch_size=10", "solver.levels=2", "adjoint=serial"]
SLURM = {
    "SLURM_JOB_ID": "1",
    "SLURM_STEP_NODELIST": "localhost",
    "SLURM_NTASKS": "2",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
}


def steps_logged(folder):
    with open(folder / "metrics.csv", newline="") as file:
        return [row["step"] for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def from_two_processes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    assert main(["train", *KEYS, "processes=2", f"out={folder}"]) == 0
    return folder


@pytest.fixture
def separate(from_two_processes, tmp_path):
    """A folder, and two separately started processes that have resumed it and will not finish."""
    folder = shutil.copytree(from_two_processes, tmp_path / "run")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        place = ["processes=2", f"coordinator=127.0.0.1:{probe.getsockname()[1]}"]
    endless = ["solver=serial", "train.steps=10000000", "train.validate_every=10000000"]
    command = [sys.executable, "-m", "lpjax", "resume", str(folder), "train.progress=false"]
    with contextlib.ExitStack() as cleanup:
        processes = []
        for rank in range(2):
            arguments = [*command, *endless, *place, f"process_id={rank}"]
            process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
            processes.append(cleanup.enter_context(process))
            cleanup.callback(process.kill)
        while len(steps_logged(folder)) < 6:
            for process in processes:
                assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        yield folder, processes


def test_two_processes_give_the_result_of_one(from_two_processes, tmp_path):
    with jax.enable_x64(False):
        assert main(["train", *KEYS, f"out={tmp_path}"]) == 0
    chex.assert_trees_all_close(load_params(from_two_processes), load_params(tmp_path), atol=1e-6)
    assert steps_logged(from_two_processes) == ["1", "2", "3"]
    assert '["lpjax", "train", ' in (from_two_processes / "launches.jsonl").read_text()
    assert "devices: 2" in (from_two_processes / "config.yaml").read_text()


def test_sigterm_to_one_makes_all_save_and_stop(separate):
    folder, processes = separate
    processes[1].terminate()
    for process in processes:
        assert process.communicate(timeout=300)[1].endswith("lpjax: interrupted\n")
        assert process.returncode == 143
    chex.assert_tree_all_finite(load_params(folder, int(steps_logged(folder)[-1])))


def test_when_one_dies_the_other_exits_with_a_message(separate):
    _, (first, second) = separate
    second.kill()
    _, message = first.communicate(timeout=300)
    assert first.returncode == 1
    assert "Another process of the run has stopped" in message and "Traceback" not in message


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("os.kill(os.getpid(), 9)", "Process 1 of 2 was killed by signal 9"),
        ("sys.exit('lpjax: error: No data.')", r"Process 1 of 2 failed \(No data\)"),
    ],
)
def test_launcher_stops_the_others_when_one_fails(ending, message, monkeypatch):
    code = f"import os, sys\nif sys.argv[1] == 'process_id=1': {ending}\nsys.stdin.read()"
    started, start = [], subprocess.Popen

    def stand_in(command, **options):
        started.append(start([sys.executable, "-c", code, command[-1]], **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", stand_in)
    monkeypatch.setattr(_launch, "_GRACE_SECONDS", 0)
    with pytest.raises(ChildProcessError, match=message):
        _launch.launch(["train"], 2, 1, ["train"])
    assert started[0].returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("keys", "detection"),
    [
        ("", None),
        ("cluster=slurm devices=2", "slurm"),
        ("processes=2 process_id=1 coordinator=127.0.0.1:1", "deactivate"),
    ],
)
def test_cluster_is_detected_only_on_request(keys, detection, tmp_path, monkeypatch):
    for name, value in SLURM.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    monkeypatch.setattr(_job, "_train", mock.Mock())
    assert main(["train", *keys.split(), f"out={tmp_path}"]) == 0
    methods = [call.kwargs["cluster_detection_method"] for call in initialize.call_args_list]
    assert methods == [detection] * bool(detection)
    if detection == "deactivate":
        assert initialize.call_args.kwargs["coordinator_bind_address"] == "127.0.0.1:1"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("processes=2 devices=3", "devices=3 cannot be shared among 2 processes"),
        ("processes=2 process_id=0", "go together"),
        ("processes=2 process_id=2 coordinator=127.0.0.1:1", "process_id must be from 0 to 1"),
        ("processes=2 process_id=0 coordinator=127.0.0.1", "HOST:PORT"),
        ("processes=2 process_id=0 coordinator=127.0.0.1:1", "the same out=DIR"),
        ("cluster=slurm out=run", "SLURM_JOB_ID is unset"),
        ("devices=4 data_parallel=3", "devices=4 times data_parallel=3, but JAX has 8"),
    ],
)
def test_mistakes_start_nothing(keys, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    assert main(["train", *keys.split()]) == 1
    assert cause in capsys.readouterr().err
    assert not initialize.called and not any(tmp_path.iterdir())


def test_workers_import_nothing_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "lpjax").mkdir()
    (tmp_path / "lpjax" / "__init__.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    assert _launch.launch(["resume", "--help"], 1, 1, []) == 0
    assert not (tmp_path / "imported").exists()
