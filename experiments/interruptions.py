"""Kill `lpjax train` at random moments, resume it, and compare with the uninterrupted run."""

import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments import _study
from experiments._study import Row
from lpjax import training
from lpjax.training.internal import saved_steps


class Settings(NamedTuple):
    kills: int
    steps: int
    keys: str


FULL = Settings(20, 600, "devices=2 train.warm_start=true train.checkpoint_every=100")
QUICK = Settings(1, 200, "solver=serial model.depth=2 train.checkpoint_every=50")
_COMMAND = [sys.executable, "-m", "lpjax"]


def train_command(settings: Settings, folder: Path) -> list[str]:
    keys = [*settings.keys.split(), f"train.steps={settings.steps}", "train.progress=false"]
    return [*_COMMAND, "train", *keys, f"out={folder}"]


def metrics(folder: Path) -> list[list[str]]:
    """The rows of `metrics.csv` without the seconds."""
    if not (folder / "metrics.csv").exists():
        return []
    with open(folder / "metrics.csv", newline="") as file:
        return [[row[0], *row[2:]] for row in csv.reader(file)][1:]


def is_saving(folder: Path) -> bool:
    return any(folder.glob("checkpoints/*.orbax-checkpoint-tmp*"))


def kill(command: list[str], folder: Path, step: int, in_save: bool, delay: float) -> None:
    """Send SIGKILL `delay` seconds after `step` is logged, or after the next save has begun."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and len(metrics(folder)) < step:
                time.sleep(0.005)
            while process.poll() is None and in_save and not is_saving(folder):
                time.sleep(0.001)
            time.sleep(delay)
        finally:
            process.kill()
    if process.returncode >= 0:
        raise SystemExit(f"The run ended with status {process.returncode} before it was killed.")


def trial(settings: Settings, number: int, folder: Path, reference: Path) -> Row:
    random = np.random.default_rng(number)
    step, in_save = int(random.integers(1, settings.steps * 19 // 20)), number % 3 == 0
    delay = random.uniform(0, 0.1 if in_save else 0.005)
    kill(train_command(settings, folder), folder, step, in_save, delay)
    left = {
        "kill": number + 1,
        "steps_logged": len(metrics(folder)),
        "inside_a_save": is_saving(folder),
        "resumed_from": max(saved_steps(folder), default=0),
    }
    subprocess.run([*_COMMAND, "resume", str(folder)], check=True, stdout=subprocess.DEVNULL)
    same = jax.tree.map(np.array_equal, *map(training.load_params, (folder, reference)))
    return {
        **left,
        "same_weights": jax.tree.all(same),
        "same_metrics": metrics(folder) == metrics(reference),
    }


def plot(rows: Sequence[Row]) -> Figure:
    figure, (axes,) = _study.panels(1)
    kills, logged, resumed = _study.columns(rows, "kill", "steps_logged", "resumed_from")
    axes.vlines(kills, resumed, logged, color="0.65", label="steps repeated")
    axes.plot(kills, logged, "C3x", label="killed")
    axes.plot(kills, resumed, "C0o", label="resumed")
    axes.set(xlabel="kill", ylabel="step", xticks=kills)
    axes.legend()
    return figure


def main(argv: list[str] | None = None) -> None:
    options = _study.parser(__doc__).parse_args(argv)
    settings = QUICK if options.quick else FULL
    with tempfile.TemporaryDirectory() as scratch:
        reference = Path(scratch) / "uninterrupted"
        subprocess.run(train_command(settings, reference), check=True, stdout=subprocess.DEVNULL)
        rows = [
            trial(settings, n, Path(scratch) / str(n), reference) for n in range(settings.kills)
        ]
    _study.show(rows)
    _study.report("interruptions", rows, plot, options.out)
    if not all(row["same_weights"] and row["same_metrics"] for row in rows):
        raise SystemExit("A resumed run differs from the uninterrupted one.")


if __name__ == "__main__":
    main()
