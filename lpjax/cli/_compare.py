"""The table and the figure that compare run folders."""

import contextlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from lpjax import plot
from lpjax._tabulate import printable, text_table
from lpjax.cli._config._stored import read_values
from lpjax.training import Record
from lpjax.training.internal import read_metrics

_INCIDENTAL = ("out", "coordinator", "process_id", "tensorboard", "train.progress")
# Keys that stored configs may lack, with the values that they then had.
_IMPLIED = {"optimizer._target_": "optax.adam"}
_RESULTS = {
    "accuracy": ".2%",
    "loss": ".4g",
    "steps": "d",
    "forward_cycles": ".1f",
    "adjoint_cycles": ".1f",
    "seconds": ".1f",
    "status": "s",
}
_LONGEST_LABEL = 60


class Result(NamedTuple):
    folder: Path
    settings: dict[str, Any]
    history: list[Record]
    finished: bool
    best_step: int | None = None


def read_run(folder: Path) -> Result:
    settings = {}
    try:
        settings = read_values(folder / "config.yaml")
        settings |= {key: settings.get(key, value) for key, value in _IMPLIED.items()}
    except FileNotFoundError:
        pass  # A `Run` in Python needs no config.
    except ValueError as error:
        print(f"lpjax: warning: {error} Its settings are left out.", file=sys.stderr)
    history = read_metrics(folder / "metrics.csv", sys.maxsize)
    best, summary = None, folder / "summary.json"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        best = json.loads(summary.read_bytes())["best"]["step"]
    return Result(folder, settings, history, summary.is_file(), best)


def cells_of(runs: Sequence[Result]) -> tuple[list[str], list[list[Any]]]:
    """The header, and for each run its folder, the settings that differ and its results."""
    keys = _differing(runs)
    rows = [
        [str(run.folder), *(_setting(run, key) for key in keys), *_results(run)] for run in runs
    ]
    return ["run", *keys, *_RESULTS], rows


def table_of(runs: Sequence[Result]) -> str:
    header, rows = cells_of(runs)
    forms = ["s"] * (len(header) - len(_RESULTS)) + [*_RESULTS.values()]
    cells = [
        ["-" if x is None else format(x, form) for x, form in zip(row, forms, strict=True)]
        for row in rows
    ]
    return text_table(header, cells, "".join("<" if form == "s" else ">" for form in forms))


def figure_of(runs: Sequence[Result]) -> Figure:
    keys = _differing(runs)
    shared = os.path.commonpath([run.folder.resolve().parent for run in runs])
    histories = {}
    for run in runs:
        name = str(run.folder.resolve().relative_to(shared))
        settings = [f"{key}={_setting(run, key)}" for key in keys if key in run.settings]
        label = f"{name}: {', '.join(settings)}"
        label = label if settings and len(label) <= _LONGEST_LABEL else name
        if run.history:  # Matplotlib would take "$" for the start of a formula.
            histories[printable(label).replace("$", r"\$")] = run.history
    if not histories:
        raise ValueError("No run has made a step yet, so there is nothing to draw.")
    return plot.training_curves(histories)


def _differing(runs: Sequence[Result]) -> list[str]:
    """Keys with several values. One that only follows from another is left out."""
    configs = [run.settings for run in runs if run.settings]

    def differs(key: str) -> bool:
        values = {repr(config[key]) for config in configs if key in config}
        is_argument = key.startswith(("optimizer.", "model.step.", "model.init."))
        return len(values) > 1 or (is_argument and any(key not in config for config in configs))

    def follows(key: str) -> bool:
        twin = key.replace("adjoint", "solver", 1)
        return twin != key and all(c[key] == c.get(twin) for c in configs if key in c)

    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if key not in _INCIDENTAL and differs(key) and not follows(key)]


def _setting(run: Result, key: str) -> str | None:
    if key not in run.settings:
        return None
    value = run.settings[key]
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    )


def _results(run: Result) -> list[Any]:
    status = "finished" if run.finished else "unfinished"
    if not run.history:
        return [None, None, 0, None, None, None, status]
    last = run.history[-1]
    scored = next((r for r in reversed(run.history) if r.validation_loss is not None), last)
    scored = next((r for r in run.history if r.step == run.best_step), scored)
    return [
        scored.validation_accuracy,
        scored.validation_loss,
        last.step,
        fmean(record.forward_cycles for record in run.history),
        fmean(record.adjoint_cycles for record in run.history),
        last.seconds,
        status,
    ]
