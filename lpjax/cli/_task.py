"""What Hydra calls for each job, in whichever process its launcher chooses."""

import contextlib
import dataclasses
import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lpjax.cli._config._compose import given
from lpjax.cli._config._targets import import_from
from lpjax.cli._config._tree import checked
from lpjax.cli._job import carry_out
from lpjax.cli._main import message_of
from lpjax.cli._mesh import split_cpu


@dataclasses.dataclass
class Task:
    """`devices` is the most that a job of the sweep needs, and `swept` holds the keys that vary."""

    folders: Sequence[Path]
    devices: int = 1
    swept: Sequence[str] = ()

    def train(self, job: DictConfig, argv: list[str]) -> int:
        hydra = HydraConfig.get()
        import_from(folders := [*self.folders, Path(hydra.runtime.cwd)])
        folder = hydra.runtime.output_dir if hydra.job.chdir else job_folder()
        config = dataclasses.replace(checked(job), out=folder)
        for key, path in vars(config.data).items():
            if hydra.job.chdir and key.endswith("path") and path is not None:
                setattr(config.data, key, str(hydra.runtime.cwd / Path(path).expanduser()))
        return carry_out(config, folder, argv, resume=False, folders=folders)

    def __call__(self, job: DictConfig) -> float | list[float]:
        """Run one job of a sweep, and return its score."""
        hydra = HydraConfig.get()
        name = self.name(hydra.job.num, given(hydra, "task"))
        arguments = [a for a in given(hydra, "task") if not a.startswith("out=")]
        argv = ["train", *(f"--config-dir={folder}" for folder in self.folders)]
        argv += [f"--config-name={hydra.job.config_name}"] * (hydra.job.config_name != "train")
        argv += [*arguments, f"out={job_folder()}"]
        print(f"{name}: lpjax {shlex.join(argv)}", flush=True)
        if self.devices > 1:  # JAX fixes their number when it starts, and a worker runs many jobs.
            split_cpu(self.devices)
        try:
            if (status := self.train(job, argv)) > 1:  # Its processes were interrupted.
                raise KeyboardInterrupt
            if status:
                raise ChildProcessError("Its first process failed.")
            return _score(Path(hydra.runtime.output_dir), hydra.sweeper.get("direction"))
        except Exception as error:  # Not every error survives the way back from a worker.
            if os.environ.get("LPJAX_TRACEBACK") == "1":
                raise
            with contextlib.suppress(OSError):
                os.rmdir(hydra.runtime.output_dir)  # If it is empty.
            print(f"lpjax: error: {name}: {message_of(error)}", file=sys.stderr)
            raise ValueError(f"{name}: {message_of(error)}") from None
        finally:
            jax.clear_caches()  # Or a long sweep would keep every job's compiled code.

    def name(self, number: int, arguments: Sequence[str]) -> str:
        varied = [a for a in arguments if a.lstrip("+").partition("=")[0] in self.swept]
        return f"Job {number}" + (f" ({' '.join(varied)})" if varied else "")


def job_folder() -> str:
    """The current job's folder as the user wrote it, where Hydra keeps only an absolute path."""
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        return str(Path(hydra.sweep.dir, hydra.sweep.subdir))
    return hydra.run.dir


def _score(folder: Path, direction: Any) -> Any:
    """The validation loss or, for a sweeper that maximises, the validation accuracy."""
    if isinstance(direction, Sequence) and not isinstance(direction, str):
        return [_score(folder, each) for each in direction]
    summary = json.loads((folder / "summary.json").read_text())
    summary = summary.get("best", summary)
    if getattr(direction, "name", direction) != "maximize":
        return summary["validation_loss"]
    if summary["validation_accuracy"] is None:
        raise ValueError("A regression has no accuracy. Use hydra.sweeper.direction=minimize.")
    return summary["validation_accuracy"]
