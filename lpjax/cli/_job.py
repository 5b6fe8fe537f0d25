"""Carrying out a config: what `lpjax train` and `lpjax resume` share."""

import contextlib
import dataclasses
import logging
import os
import shlex
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax

from lpjax import plot
from lpjax.cli._config._arguments import ALLOW_CODE
from lpjax.cli._config._idle import warn_of_idle_keys
from lpjax.cli._config._schema import Config
from lpjax.cli._config._stored import PENDING, own_code
from lpjax.cli._folder import CommandRun, pending
from lpjax.cli._join import devices_each, is_member, joined
from lpjax.cli._launch import follow_launcher, launch
from lpjax.cli._mesh import training_mesh
from lpjax.cli._own_data import check_same, prepare, run_files
from lpjax.cli._parser import show_warning
from lpjax.cli._signals import deadline, terminable
from lpjax.cli._tensorboard import writer_class
from lpjax.training import Record, Run

# How long a signal waits: for nothing before the first step, and then for a step and its save.
_GRACE_SECONDS, _SAVE_SECONDS = 2.0, 120.0


def carry_out(
    config: Config, folder: str, argv: list[str], *, resume: bool, folders: Sequence[Path] = ()
) -> int:
    """Train into `folder`. `argv` is the command to record, and `folders` hold the user's code."""
    is_alone = not is_member(config)
    with terminable(), warnings.catch_warnings(), contextlib.ExitStack() as cleanup:
        warnings.showwarning = show_warning
        if is_alone and not resume:
            cleanup.enter_context(pending(Path(folder), config))
        if config.tensorboard:
            writer_class()
        if config.processes > 1 and is_alone:
            start = ["resume", ALLOW_CODE, os.path.abspath(folder), *(f"-cd={f}" for f in folders)]
            each = devices_each(config, config.processes)
            status = launch(argv if resume else start, config.processes, each, argv)
            if status == 1 and not resume:
                Path(folder, PENDING).unlink(missing_ok=True)
            return status
        launched_by = follow_launcher()
        with joined(config):
            if not is_alone and config.devices == config.data_parallel == 1:
                config = dataclasses.replace(config, devices=jax.device_count())
            if launched_by:  # Stored as the user gave it, so that it resumes in the same way.
                config = dataclasses.replace(config, coordinator=None, process_id=None)
            _train(config, folder, launched_by or argv, resume=resume)
    return 0


def rehearse(config: Config) -> None:
    """Raise whatever mistake in `config` can be found without training."""
    if config.tensorboard:
        writer_class()
    devices_each(config, config.processes)
    mesh = training_mesh(config.devices, config.data_parallel) if config.processes == 1 else None
    config.solver.build(mesh)
    config.adjoint.build(mesh)
    config, dataset = prepare(config)
    if (size := config.train.batch_size or len(dataset.train)) % config.data_parallel:
        raise ValueError(f"data_parallel={config.data_parallel} must divide the batch of {size}.")
    config.optimizer.build(config.train.steps)


def _train(config: Config, folder: str, argv: list[str], *, resume: bool) -> None:
    out = None
    with deadline(lambda: _patience(out)):
        warn_of_idle_keys(config)
        mesh = training_mesh(config.devices, config.data_parallel)
        solver, adjoint = config.solver.build(mesh), config.adjoint.build(mesh)
        config, dataset = prepare(config)
        out = CommandRun(folder, config, argv, run_files(dataset), resume=resume)
        if resume:
            check_same(out.folder, dataset)
        # Orbax would log a traceback for a full disk or a damaged checkpoint, which `main` reports.
        logging.getLogger("absl").setLevel(logging.CRITICAL)
        try:
            config.multilevel.train(
                config.model,
                dataset,
                config.optimizer,
                solver=solver,
                adjoint=adjoint,
                seed=config.seed,
                run=out,
                **config.train.options(),
            )
        except BaseException:
            with contextlib.suppress(OSError):  # The first error is the one to report.
                _report(config, out, finished=False)
            raise
        _report(config, out, finished=True)


def _patience(out: CommandRun | None) -> float:
    if out is None or out.longest_step is None:
        return _GRACE_SECONDS
    return _SAVE_SECONDS + 2 * out.longest_step


def _report(config: Config, out: Run, *, finished: bool) -> None:
    if jax.process_index() > 0 or not (finished or (out._started and out.history)):
        return
    plot.training_curves(out.history).savefig(out.folder / "curves.png")
    print(f"The run is in {out.folder}")
    if not finished:
        command = f"lpjax resume {shlex.quote(str(out.folder))}"
        command += f" {ALLOW_CODE}" if own_code(config) else ""
        print(f"`{command}` continues from step {out.saved_step}", flush=True)
        return
    last = out.history[-1]
    print(f"Validation {_score(last)} after {last.step} steps and {last.seconds:.0f} s")
    if last.step < config.train.steps:
        print("It stopped early. To go on, resume it with a larger train.patience")
    for record in out.history:
        if record.step == out._best_step:
            print(f"The best weights are kept: {_score(record)} at step {record.step}")


def _score(record: Record) -> str:
    accuracy = record.validation_accuracy
    return f"loss {record.validation_loss:.4g}" if accuracy is None else f"accuracy {accuracy:.2%}"
