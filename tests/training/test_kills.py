"""Whenever a real process is killed, resuming reaches the uninterrupted result.

A stopped process leaves on disk what a killed one does, so one run serves for many kills.
experiments/interruptions.py kills the command itself.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tests.training.resumable import STEPS, assert_same, go, share_compilation

MOMENTS = 20


def logged(folder):
    metrics = folder / "metrics.csv"
    return metrics.read_text().count("\n") - 1 if metrics.exists() else 0


def is_saving(folder):
    return any(folder.glob("checkpoints/*.orbax-checkpoint-tmp*"))


def run_for(process, seconds):
    os.kill(process.pid, signal.SIGCONT)
    time.sleep(seconds)
    os.kill(process.pid, signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


def freeze_at_random_moments(process, folder):
    """Yield with the process stopped, at random steps, and every fourth time inside a save."""
    random = np.random.default_rng(0)
    for moment, step in enumerate(np.sort(random.integers(1, STEPS - 1, MOMENTS))):
        while logged(folder) < step:
            run_for(process, 0.005 if logged(folder) else 0.1)
        run_for(process, random.uniform(0, 0.03))
        while moment % 4 == 3 and not is_saving(folder) and logged(folder) < STEPS:
            run_for(process, 0.002)
        yield


def test_every_resume_reaches_the_uninterrupted_result(uninterrupted, tmp_path, monkeypatch):
    folder = tmp_path / "run"
    command = [sys.executable, "-m", "tests.training.resumable", str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=Path(__file__).parents[2]) as process:
        try:
            copies = [
                shutil.copytree(folder, tmp_path / str(moment))
                for moment, _ in enumerate(freeze_at_random_moments(process, folder))
            ]
        finally:
            process.kill()
    assert any(map(is_saving, copies)) and len(set(map(logged, copies))) >= 3

    share_compilation(monkeypatch)
    # The last copy is what the real kill left. Resuming the original shows that its lock is gone.
    for killed in [*copies[:-1], folder]:
        assert_same(go(killed), killed, *uninterrupted)
        assert not is_saving(killed)
