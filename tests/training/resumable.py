"""A small run with everything that a checkpoint has to hold. As a script, `test_kills` runs it."""

import csv
import functools
import signal
import sys

import chex
import jax
import optax

from lpjax import MGRIT
from lpjax.data import peaks
from lpjax.layers import BatchNorm, Dense, Dropout
from lpjax.models import Sequential, Stack
from lpjax.training import Run, _stepper, train

MODEL = Sequential(
    Dense(4), BatchNorm(), Dropout(keep=0.8), Stack(Dense(4, "tanh"), 16, 2.0), Dense(5)
)
DATASET = peaks(24, 8)
OPTIMIZER = optax.adam(0.01)
STEPS = 12


def one_cycle(mesh=None):
    """So inexact that the run depends on its warm starts."""
    return MGRIT(levels=2, max_iterations=1, rtol=0, on_failure="ignore", mesh=mesh)


def go(folder, **changes):
    options = {
        "steps": STEPS,
        "batch_size": 8,
        "solver": one_cycle(),
        "warm_start": True,
        "validate_every": 4,
        "progress": False,
        "run": Run(folder, "a: config\n", resume=True),
    }
    return train(MODEL, DATASET, OPTIMIZER, **{**options, **changes})


_compiled_once = functools.cache(_stepper.make_update)


def share_compilation(monkeypatch):
    monkeypatch.setattr(_stepper, "make_update", _compiled_once)


def rows(folder):
    """`metrics.csv` without the seconds."""
    with open(folder / "metrics.csv", newline="") as file:
        return [[row[0], *row[2:]] for row in csv.reader(file)]


def assert_same(trained, folder, expected, expected_folder):
    chex.assert_trees_all_equal((trained.params, trained.state), (expected.params, expected.state))
    assert rows(folder) == rows(expected_folder)
    assert (folder / "summary.json").exists()


def stop_inside_saves(event, arguments):
    """However late the watching process wakes, this one has not got past its next save."""
    if event == "os.rename" and "orbax-checkpoint-tmp" in str(arguments[0]):
        signal.raise_signal(signal.SIGSTOP)


if __name__ == "__main__":
    sys.addaudithook(stop_inside_saves)
    jax.config.update("jax_enable_x64", True)
    go(sys.argv[1], checkpoint_every=2)
    sys.stdin.read()  # Wait to be killed.
