"""What a job on a cluster does, against mocks of JAX's start-up and of Slurm's commands."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import jax
import pytest
from jax.sharding import AxisType

from lpjax.cli import _job, _launch, main
from lpjax.cli._mesh import training_mesh
from tests.cli.test_processes import SLURM

SECOND = "processes=2 process_id=1 coordinator="
NCCL = "INTERNAL: NCCL operation ncclSend(buffer) failed: remote process exited\nLast warning: none"


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Runs `lpjax train` with nothing behind it. It returns the status."""
    for name in ("JAX_LOCAL_DEVICE_IDS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (SLURM | {"SLURM_LOCALID": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock())

    def run(keys, error=None):
        monkeypatch.setattr(_job, "_train", mock.Mock(side_effect=error))
        return main(["train", *keys.split(), f"out={tmp_path}"])

    return run


@pytest.mark.parametrize(
    ("keys", "environment", "expected"),
    [
        ("cluster=slurm", {}, [1]),
        ("cluster=slurm devices=4", {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [2, 3]),
        ("cluster=slurm devices=4", {"CUDA_VISIBLE_DEVICES": "2,3"}, [0, 1]),
        ("cluster=slurm", {"JAX_LOCAL_DEVICE_IDS": "5,7"}, [5, 7]),
        (f"{SECOND}127.0.0.1:1 devices=4", {}, [2, 3]),
        (f"{SECOND}127.0.0.1:1", {"CUDA_VISIBLE_DEVICES": "1"}, None),
        (f"{SECOND}host.invalid:1 devices=4", {}, None),
        ("cluster=auto", {}, None),
    ],
)
def test_each_process_takes_its_own_gpus(keys, environment, expected, job, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert job(keys) == 0
    assert jax.distributed.initialize.call_args.kwargs["local_device_ids"] == expected


@pytest.mark.parametrize("kind", [jax.errors.JaxRuntimeError, ValueError])
@pytest.mark.parametrize("text", [NCCL, "UNKNOWN: Gloo all-reduce failed"])
def test_a_broken_collective_is_named_and_quoted(kind, text, job, capsys):
    assert job("cluster=slurm", kind(text)) == 1
    message = capsys.readouterr().err
    assert message.startswith("lpjax: error: Another process") and message.endswith(f"{text}\n")


def test_an_error_of_several_lines_is_kept_whole(job, capsys):
    text = "RESOURCE_EXHAUSTED: Out of memory.\n  Buffer 1:\n    Size: 9GiB\n=========="
    assert job("", jax.errors.JaxRuntimeError(text)) == 1
    assert capsys.readouterr().err == f"lpjax: error: {text}\n"
    with tempfile.TemporaryFile() as log:
        log.write(f"A banner\nlpjax: error: {text}\n".encode())
        assert _launch._last_words(log) == f" ({text})"


def test_the_mesh_is_in_the_order_that_jax_chooses(monkeypatch):
    make_mesh = jax.make_mesh
    monkeypatch.setattr(jax, "make_mesh", lambda *a, devices: make_mesh(*a, devices=devices[::-1]))
    mesh = training_mesh(2, 2)
    assert mesh.device_ids.tolist() == [[3, 2], [1, 0]]
    assert (mesh.axis_names, mesh.axis_types) == (("data", "layers"), (AxisType.Auto,) * 2)


def test_devices_that_jax_cannot_order_keep_the_order_of_the_processes(monkeypatch):
    monkeypatch.setattr(jax, "make_mesh", mock.Mock(side_effect=ValueError("multi-slice")))
    mesh = training_mesh(3, 1)
    assert (mesh.device_ids.tolist(), mesh.axis_types) == ([0, 1, 2], (AxisType.Auto,))


@pytest.mark.parametrize(
    ("command", "status", "state", "requeued"),
    [
        ("train", 143, "RUNNING", True),
        ("resume", 143, "RUNNING", True),
        ("resume", 143, "COMPLETING", False),  # after scancel
        ("resume", 0, "RUNNING", False),
        ("train", 1, "RUNNING", False),
    ],
)
def test_the_slurm_script_requeues_a_run_out_of_time(command, status, state, requeued, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text(encoding="utf-8")
    (script,) = re.findall(r"```sh\n(#!/bin/bash\n.*?)```", page, re.DOTALL)
    for name, body in {"srun": f"exit {status}", "scontrol": f"echo JobState={state}"}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> calls\n{body}\n')
        (tmp_path / name).chmod(0o755)
    if command == "resume":
        (tmp_path / "runs/deep").mkdir(parents=True)
        (tmp_path / "runs/deep/config.yaml").touch()
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "42"}
    result = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls[0].startswith(f"srun lpjax {command} ")
    assert calls.count("scontrol requeue 42") == requeued
    assert result.returncode == status
