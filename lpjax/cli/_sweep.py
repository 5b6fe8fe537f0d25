"""`lpjax train --multirun`: the checks before Hydra's sweeper starts, and the report after it."""

import io
import itertools
import math
import os
import random
import time
import warnings
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from lpjax.cli._compare import figure_of, read_run, table_of
from lpjax.cli._config._arguments import parse
from lpjax.cli._config._compose import Loader, given
from lpjax.cli._config._idle import idle_keys
from lpjax.cli._config._schema import Config
from lpjax.cli._config._tree import checked
from lpjax.cli._folder import check_free, no_empty_folder
from lpjax.cli._job import rehearse
from lpjax.cli._join import is_member
from lpjax.cli._main import message_of
from lpjax.cli._mesh import split_cpu
from lpjax.cli._signals import terminable
from lpjax.cli._task import Task, job_folder

MOST_JOBS = 1000


class _Job(NamedTuple):
    name: str
    config: Config
    parent: Path
    folder: Path


def sweep(master: DictConfig, loader: Loader) -> int:
    """Check every job that can be foreseen, let Hydra run them, and compare the runs."""
    hydra, task = master.hydra, Task(loader.folders)
    is_grid = hydra.sweeper._target_.endswith(".BasicSweeper")
    is_here = hydra.launcher._target_.endswith(".BasicLauncher")
    jobs, home, extra = _place(_foresee(master, loader, task, is_grid), master, is_grid)
    arguments = [*given(hydra, "hydra"), *given(hydra, "task"), *extra]
    for folder in (home, *(job.folder for job in jobs)):
        check_free(folder)
    loader.sweep_folder = str(home)
    task.devices = max(job.config.devices * job.config.data_parallel for job in jobs)
    if is_here:  # Any other launcher has other devices, and needs those of this machine free.
        _rehearse(jobs, task.devices)

    fault = None
    try:
        with no_empty_folder(home), nullcontext() if is_here else terminable():
            loader.app.multirun(hydra.job.config_name, task, arguments)
    except Exception as error:  # A job's, or any that a plug-in has.
        if os.environ.get("LPJAX_TRACEBACK") == "1":
            raise
        fault = message_of(error)
    searched = sorted(home.glob("*/"), key=lambda folder: folder.name.zfill(9))
    _report([job.folder for job in jobs] if is_grid else searched, home)
    if fault is None:
        return 0
    if is_grid and fault.startswith("Job "):
        failed = [job.name for job in jobs if not (job.folder / "summary.json").exists()]
        fault = f"{len(failed)} of {len(jobs)} jobs failed: {'; '.join(failed)}. {fault}"
    raise ValueError(fault)


def _foresee(master: DictConfig, loader: Loader, task: Task, is_grid: bool) -> list[_Job]:
    """Each job of a grid; of a search, those with the lowest and the highest values."""
    params = master.hydra.sweeper.get("params") or {}
    lines = [*(f"{key}={value}" for key, value in params.items()), *given(master.hydra, "task")]
    # As in Hydra, a key's last mention counts, and the last key changes fastest.
    parsed = {(o := parse(line, sweeping=True)).get_key_element(): o for line in lines}
    draws = random.getstate()
    axes = [_alternatives(each, loader, is_grid) for each in parsed.values()]
    random.setstate(draws)  # So that the sweeper's shuffle() gives the same order.
    task.swept = [key.lstrip("+") for key, axis in zip(parsed, axes, strict=True) if len(axis) > 1]
    if is_grid and (count := math.prod(map(len, axes))) > MOST_JOBS:
        raise ValueError(f"The sweep has {count} jobs, and may have {MOST_JOBS} at most.")
    corners = [[axis[end] for axis in axes] for end in (0, -1)]
    jobs = []
    for number, arguments in enumerate(itertools.product(*axes) if is_grid else corners):
        name = task.name(number, arguments)
        try:
            lines = [*given(master.hydra, "hydra"), *arguments]
            job = loader.load_configuration(master.hydra.job.config_name, lines, RunMode.RUN)
            job.hydra.job.id = job.hydra.job.num = number
            HydraConfig.instance().set_config(job)
            jobs.append(_Job(name, checked(job), Path(job.hydra.sweep.dir), Path(job_folder())))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
        if is_member(jobs[-1].config):
            raise ValueError("A sweep cannot take coordinator or cluster; it can take processes.")
    for key in task.swept:
        if all(key in idle_keys(job.config) for job in jobs):
            reason = idle_keys(jobs[0].config)[key]
            raise ValueError(f"{key} has no effect {reason}, so the jobs would not differ by it.")
    return jobs


def _place(
    jobs: list[_Job], master: DictConfig, is_grid: bool
) -> tuple[list[_Job], Path, list[str]]:
    """The jobs in their folders, the sweep's own folder, and the arguments that make it so."""
    parents, stamp = {job.parent for job in jobs}, time.strftime("sweep-%Y%m%d-%H%M%S")
    if is_grid and len({job.folder for job in jobs}) < len(jobs):
        raise ValueError("hydra.sweep.subdir gives several jobs the same folder.")
    if len(parents) == 1:
        return jobs, jobs[0].parent, []
    written: Any = OmegaConf.to_container(master)
    home, names = Path(os.path.commonpath([*parents]), stamp), written["hydra"]["sweep"]
    if (written["out"], names["dir"]) == (Config.out, "${out}"):  # The experiment varies.
        jobs = [job._replace(folder=home / job.folder.relative_to(job.parent)) for job in jobs]
        return jobs, home, [f"out={home}"]
    if is_grid and len(parents) == len(jobs) and names["subdir"] == "${hydra.job.num}":
        return [job._replace(folder=job.parent) for job in jobs], home, ["hydra.sweep.subdir=''"]
    return jobs, home, []


def _alternatives(override: Override, loader: Loader, is_grid: bool) -> list[str]:
    key, line = override.get_key_element(), str(override.input_line)
    if not override.is_sweep_override():
        return [line]
    if override.is_interval_sweep():
        if is_grid:
            raise ValueError(f"{line} is not a list of values. It needs hydra/sweeper=optuna.")
        low, high = (getattr(override.value(), end) for end in ("start", "end"))
        inset = 0 if isinstance(low, int) else (high - low) / 1000  # No float is ever at an end.
        return [f"{key}={low + inset}", f"{key}={high - inset}"]
    override.config_loader = loader  # It knows the options that a glob() chooses from.
    values = [*itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1)]
    if not values:
        raise ValueError(f"{line} has no values, so the sweep has no jobs.")
    if is_grid and len(values) > MOST_JOBS:
        raise ValueError(f"{line} has too many values: a sweep has {MOST_JOBS} jobs at most.")
    return [f"{key}={value}" for value in values]


def _rehearse(jobs: list[_Job], devices: int) -> None:
    if devices > 1:
        split_cpu(devices)
    for job in jobs:
        try:
            # Whatever it has to say comes again when it runs.
            muted = io.StringIO()
            with redirect_stdout(muted), redirect_stderr(muted), warnings.catch_warnings():
                rehearse(job.config)
        except (ValueError, OSError, MemoryError) as error:
            raise ValueError(f"{job.name}: {error}") from error


def _report(folders: list[Path], home: Path) -> None:
    if runs := [read_run(folder) for folder in folders if (folder / "metrics.csv").exists()]:
        print(f"\n{table_of(runs)}")
        home.mkdir(parents=True, exist_ok=True)
        figure_of(runs).savefig(home / "report.png")
        print(f"The figure is in {home / 'report.png'}")
    if (best := home / "optimization_results.yaml").exists():
        print(f"\n{best}:\n{best.read_text()}", end="")
