"""Checkpoints, stored by Orbax."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from lpjax.training._state import State

FORMAT_VERSION = 1
_KEPT = 2


def save_checkpoint(run: Path, state: State) -> None:
    """Add `state` to the run's checkpoints, atomically, and drop all but the newest few."""
    options = ocp.CheckpointManagerOptions(max_to_keep=_KEPT, enable_async_checkpointing=False)
    with ocp.CheckpointManager(_folder(run), options=options) as manager:
        manager.save(
            int(state.step),
            args=ocp.args.PyTreeSave(
                {k: v for k, v in state._asdict().items() if k not in ("key", "warm_start")}
            ),
            custom_metadata={"format_version": FORMAT_VERSION},
        )


def load_params(run: str | os.PathLike[str], step: int | None = None) -> Any:
    """Read the weights from a run folder as NumPy arrays, whatever devices wrote them.

    Args:
        run: The folder of a `Run` or of `lpjax train`.
        step: The step whose checkpoint to read; by default the newest.
    """
    return _load(run, step)["params"]


def load_state(run: str | os.PathLike[str], step: int | None = None) -> Any:
    """Read the model's statistics, as `load_params` reads its weights."""
    return _load(run, step).get("statistics", {})


def _load(run: str | os.PathLike[str], step: int | None) -> Any:
    folder = _folder(run)
    steps = sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())
    if not steps:
        raise FileNotFoundError(f"There is no checkpoint in {folder}.")
    if step is not None and step not in steps:
        raise FileNotFoundError(f"{folder} has no checkpoint of step {step}, only of {steps}.")
    step = steps[-1] if step is None else step

    options = ocp.CheckpointManagerOptions(read_only=True)
    handler = ocp.PyTreeCheckpointHandler()
    with ocp.CheckpointManager(folder, options=options, item_handlers=handler) as manager:
        metadata = manager.metadata(step)
        version = (metadata.custom_metadata or {}).get("format_version")
        if version != FORMAT_VERSION:
            raise ValueError(
                f"The checkpoint of step {step} in {folder} has format version {version}, but "
                f"this lpjax reads version {FORMAT_VERSION}. Use the lpjax that wrote it."
            )
        # Asking for JAX arrays would ask for the devices that saved them.
        on_host = ocp.RestoreArgs(restore_type=np.ndarray)
        restore_args = jax.tree.map(lambda _: on_host, metadata.item_metadata.tree)
        state = manager.restore(step, args=ocp.args.PyTreeRestore(restore_args=restore_args))
    return state


def _folder(run: str | os.PathLike[str]) -> Path:
    return Path(run).expanduser().resolve() / "checkpoints"  # Orbax needs an absolute path.
