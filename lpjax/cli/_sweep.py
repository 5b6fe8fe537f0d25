"""`lpjax train --multirun`."""

import dataclasses
import io
import itertools
import math
import os
import shlex
import sys
import time
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import jax
from hydra.core.override_parser.types import Glob, Override, RangeSweep

from lpjax.cli._compare import figure_of, read_run, table_of
from lpjax.cli._config._arguments import CommandLine, key_of, sweep_of
from lpjax.cli._config._compose import choice_in, compose
from lpjax.cli._config._library import Library
from lpjax.cli._config._schema import Config
from lpjax.cli._job import carry_out, rehearse
from lpjax.cli._join import is_member
from lpjax.cli._mesh import split_cpu
from lpjax.training import Run

MOST_JOBS = 1000


@dataclasses.dataclass
class _Job:
    name: str
    arguments: list[str]
    config: Config


def sweep(line: CommandLine, library: Library) -> int:
    """Check every combination of the arguments, run each in turn, and compare them."""
    jobs = _jobs(line.arguments, library)
    out = Path(jobs[0].config.out).expanduser()
    if len({job.config.experiment for job in jobs}) > 1 and "out" not in map(
        key_of, line.arguments
    ):
        out = out.with_name(time.strftime("sweep-%Y%m%d-%H%M%S"))
    Run(out)  # It refuses a folder that is in use.
    # JAX fixes the number of virtual devices when it starts.
    if (most := max(job.config.devices * job.config.data_parallel for job in jobs)) > 1:
        split_cpu(most)
    for job in jobs:
        try:
            # Whatever it has to say comes again when it runs.
            with (
                redirect_stdout(io.StringIO()),
                redirect_stderr(io.StringIO()),
                warnings.catch_warnings(),
            ):
                rehearse(job.config)
        except (ValueError, OSError, MemoryError) as error:
            raise ValueError(f"{job.name}: {error}") from error

    folders = [out / str(number) for number in range(len(jobs))]
    flags = [f"--config-dir={folder}" for folder in line.folders]
    failed = [job for job, to in zip(jobs, folders, strict=True) if not _run(job, to, flags)]
    if runs := [read_run(folder) for folder in folders if (folder / "metrics.csv").exists()]:
        print(f"\n{table_of(runs)}")
        figure_of(runs).savefig(out / "report.png")
        print(f"The figure is in {out / 'report.png'}")
    if failed:
        names = "; ".join(job.name for job in failed)
        raise ValueError(f"{len(failed)} of {len(jobs)} jobs failed: {names}.")
    return 0


def _jobs(arguments: list[str], library: Library) -> list[_Job]:
    fixed = [argument for argument in arguments if sweep_of(argument) is None]
    chosen = {key_of(argument): name for argument in fixed if (name := choice_in(argument))}
    # As in Hydra, a key's last mention counts, and the last key changes fastest.
    by_key = {key_of(argument): argument for argument in [*library.read(chosen).sweep, *arguments]}
    axes = [_alternatives(argument, library) for argument in by_key.values()]
    if (count := math.prod(map(len, axes))) > MOST_JOBS:
        raise ValueError(f"The sweep has {count} jobs, and may have {MOST_JOBS} at most.")
    jobs = []
    for number, combination in enumerate(itertools.product(*axes)):
        varied = [a for a, axis in zip(combination, axes, strict=True) if len(axis) > 1]
        name = f"Job {number}" + (f" ({' '.join(varied)})" if varied else "")
        try:
            config = compose(list(combination), library=library)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
        if is_member(config):
            raise ValueError("A sweep cannot take coordinator or cluster; it can take processes.")
        jobs.append(_Job(name, list(combination), config))
    return jobs


def _alternatives(argument: str, library: Library) -> list[str]:
    key, override = key_of(argument), sweep_of(argument)
    if override is None:
        return [argument]
    if not override.is_discrete_sweep():
        raise ValueError(f"{argument} is not a list of values. Use commas, choice() or range().")
    if isinstance(pattern := override.value(), Glob):
        values = pattern.filter(library.choices().get(key, []))
    else:
        _check_size(override, argument)
        values = list(override.sweep_string_iterator())
    if not values:
        raise ValueError(f"{argument} has no values, so the sweep has no jobs.")
    return [f"{key}={value}" for value in values]


def _check_size(override: Override, argument: str) -> None:
    span = override.value()
    if not isinstance(span, RangeSweep):
        return
    if not (span.step and ((span.stop or 0) - (span.start or 0)) / span.step <= MOST_JOBS):
        raise ValueError(f"{argument} has too many values: a sweep has {MOST_JOBS} jobs at most.")


def _run(job: _Job, folder: Path, flags: list[str]) -> bool:
    arguments = [argument for argument in job.arguments if key_of(argument) != "out"]
    argv = ["train", *flags, *arguments, f"out={folder}"]
    print(f"{job.name}: lpjax {shlex.join(argv)}", flush=True)
    try:
        status = carry_out(
            dataclasses.replace(job.config, out=str(folder)), str(folder), argv, resume=False
        )
    except Exception as error:  # Whatever it is, the other jobs may not share it.
        if os.environ.get("LPJAX_TRACEBACK") == "1":
            raise
        print(f"lpjax: error: {job.name}: {error}", file=sys.stderr)
        return False
    finally:
        jax.clear_caches()  # Or a long sweep would keep every job's compiled code.
    if status > 1:  # Its processes were interrupted.
        raise KeyboardInterrupt
    return status == 0
