"""Checkpoints, stored by Orbax. docs/checkpoints.md describes the format."""

import contextlib
import json
import math
import os
import shutil
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from lpjax.training._placement import Placement
from lpjax.training._processes import is_leader, largest
from lpjax.training._state import State
from lpjax.training._storage._checksum import checksums
from lpjax.training._storage._handlers import tree_handler
from lpjax.training._storage._stored_trees import named_leaves, storable, tuple_names, with_tuples

FORMAT_VERSION = 2
_READABLE = (1, 2)
_PUBLIC_PARTS = ("params", "statistics")
_Which = int | Literal["best"] | None


class Checkpoint(NamedTuple):
    step: int
    arrays: dict[str, Any]  # The fields of `State`, in plain dictionaries and lists.
    notes: dict[str, Any]


class Damaged(ValueError):
    pass


def load_params(run: str | os.PathLike[str], step: _Which = None) -> Any:
    """Read the weights from a run folder as NumPy arrays, whatever devices wrote them.

    Args:
        run: The folder of a `Run` or of `lpjax train`.
        step: The step whose checkpoint to read, or "best" for the one with the best score. By
            default the newest that is not damaged.
    """
    return public_part(load_checkpoint(Path(run), step), "params")


def load_state(run: str | os.PathLike[str], step: _Which = None) -> Any:
    """Read the model's statistics, as `load_params` reads its weights."""
    return public_part(load_checkpoint(Path(run), step), "statistics")


def save_checkpoint(
    run: Path, step: int, state: State, notes: dict[str, Any], score: float | None = None
) -> None:
    """Add a checkpoint, atomically, and only then drop all but the newest two and the best."""
    arrays, scores = storable(state._asdict()), _scores(run)
    notes = {
        **notes,
        "format_version": FORMAT_VERSION,
        "tuples": [name for part in _PUBLIC_PARTS for name in tuple_names(arrays[part], part)],
        "checksums": checksums(named_leaves(arrays)),
    }
    if score is not None and math.isfinite(score):
        notes["score"] = scores[step] = float(score)
    # Orbax's own metrics have no checksum, and one truncated file of them stops its manager. So
    # the scores are in the notes, and the manager opens no earlier checkpoint.
    best = policies.CustomSteps(sorted(scores, key=scores.__getitem__)[:1])
    options = ocp.CheckpointManagerOptions(
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
        lightweight_initialize=True,
        enable_async_checkpointing=False,
    )
    folder, args = checkpoint_folder(run), ocp.args.PyTreeSave(arrays)
    try:
        with ocp.CheckpointManager(folder, options=options, item_handlers=tree_handler()) as store:
            store.save(
                step, args=args, force=True, custom_metadata=notes | {"crc32": _crc32(notes)}
            )
    except OSError as error:
        if step not in saved_steps(run):
            raise
        warnings.warn(f"Cannot remove old checkpoints in {folder}: {brief(error)}.", stacklevel=2)
    finally:
        if is_leader():
            for unfinished in folder.glob("*.orbax-checkpoint-tmp*"):
                shutil.rmtree(unfinished, ignore_errors=True)


def best_step(run: Path) -> int | None:
    """The earliest step with the lowest score, if any checkpoint has a score."""
    scores = _scores(run)
    return min(scores, key=scores.__getitem__, default=None)


def newest_checkpoint(run: Path, placement: Placement | None) -> Checkpoint | None:
    """The newest checkpoint that is whole, on the devices or else on the host; None if none."""
    faults: list[Damaged] = []
    for step in reversed(saved_steps(run)):
        try:
            checkpoint = read_checkpoint(run, step, placement)
        except Damaged as fault:
            faults.append(fault)
            continue
        for skipped in faults:
            warnings.warn(f"{skipped} That of step {step} is used instead.", stacklevel=2)
        return checkpoint
    if faults:
        raise ValueError(" ".join([*map(str, faults), "There is no earlier one."])) from faults[0]
    return None


def checkpoint_folder(run: Path) -> Path:
    return run.expanduser().resolve() / "checkpoints"  # Orbax needs an absolute path.


def saved_steps(run: Path) -> list[int]:
    names = (path.name for path in checkpoint_folder(run).glob("*"))
    return sorted(int(name) for name in names if name.isdecimal())


def _scores(run: Path) -> dict[int, float]:
    scores = {}
    for step in saved_steps(run):
        try:
            scores[step] = _notes(run, step, None).get("score")
        except ValueError as fault:  # Damage can also look like an unknown version.
            warnings.warn(f"{fault} It cannot count as the best.", stacklevel=2)
    return {step: score for step, score in scores.items() if score is not None}


def load_checkpoint(run: Path, step: _Which) -> Checkpoint:
    folder, steps = checkpoint_folder(run), saved_steps(run)
    if isinstance(step, str):
        if step != "best":
            raise ValueError(f"step must be a whole number, 'best' or None, not {step!r}.")
        if (step := best_step(run)) is None and steps:
            raise FileNotFoundError(
                f"{folder} has no best checkpoint: none of steps {steps} was saved with a score."
            )
    if steps and step is not None and step not in steps:
        raise FileNotFoundError(f"{folder} has no checkpoint of step {step}, only of {steps}.")
    found = (
        newest_checkpoint(run, None)
        if step is None or not steps
        else read_checkpoint(run, step, None)
    )
    if found is None:
        raise FileNotFoundError(f"There is no checkpoint in {folder}.")
    return found


def public_part(checkpoint: Checkpoint, part: str) -> Any:
    return with_tuples(checkpoint.arrays.get(part, {}), part, checkpoint.notes.get("tuples", []))


def _located(run: Path, step: int) -> tuple[Path, str]:
    folder = checkpoint_folder(run)
    return folder / str(step), f"The checkpoint of step {step} in {folder}"


def _notes(run: Path, step: int, placement: Placement | None) -> dict[str, Any]:
    path, name = _located(run, step)
    with _as_damage(name, placement):
        notes = json.loads((path / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"]
        version, crc32 = notes["format_version"], notes.pop("crc32", None)
        # Notes that pass their checksum under a known version have had that number damaged.
        is_ours = any(crc32 == _crc32({**notes, "format_version": v}) for v in _READABLE)
    if version not in _READABLE and not is_ours:
        raise ValueError(
            f"{name} has format version {version}, but this lpjax reads versions "
            f"{' and '.join(map(str, _READABLE))}. Use the lpjax that wrote it."
        )
    with _as_damage(name, placement):
        if notes != {"format_version": 1} and crc32 != _crc32(notes):
            raise ValueError(f"its notes, of format version {version}, fail their checksum")
    return notes


def read_checkpoint(run: Path, step: int, placement: Placement | None) -> Checkpoint:
    (path, name), notes = _located(run, step), _notes(run, step, placement)
    # The bare handler never waits for other processes, which may have failed to read their part.
    with contextlib.closing(tree_handler()) as handler:
        with _as_damage(name, placement):
            stored = handler.metadata(path / "default").tree
            wanted = _restore_args(stored, placement)
        if placement is not None:
            _check_precision(name, stored)
        with _as_damage(name, placement):
            arrays = handler.restore(
                path / "default", args=ocp.args.PyTreeRestore(restore_args=wanted)
            )
    with _as_damage(name, placement):
        if notes["format_version"] > 1:
            found, expected = checksums(named_leaves(arrays)), notes["checksums"]
            if wrong := [key for key in expected | found if found.get(key) != expected.get(key)]:
                raise ValueError(f"{wrong[0]} fails its checksum")
        if arrays["step"] != step:
            raise ValueError(f"it holds step {arrays['step']}")
    return Checkpoint(step, arrays, notes)


def _restore_args(stored: Any, placement: Placement | None) -> Any:
    if placement is None:
        return jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), stored)
    return jax.tree.map(lambda x: ocp.ArrayRestoreArgs(sharding=x), placement.layout(stored))


def _check_precision(name: str, stored: Any) -> None:
    for key, leaf in named_leaves(stored).items():
        if jax.dtypes.canonicalize_dtype(leaf.dtype) != leaf.dtype:
            raise ValueError(f"{name} holds {key} in {leaf.dtype}, so it needs jax_enable_x64.")


@contextlib.contextmanager
def _as_damage(name: str, placement: Placement | None) -> Iterator[None]:
    """Report a failure to read as damage, and in every process if they read together."""
    cause = None
    try:
        yield
    except (MemoryError, PermissionError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        cause = error
    failed = cause is not None
    if failed if placement is None else largest(failed):
        reason = brief(cause) if cause else "another process cannot read its part"
        raise Damaged(f"{name} is damaged ({reason}).") from cause


def brief(error: BaseException) -> str:
    """The cause of an Orbax or TensorStore error, without its pages of context."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = str(error).partition("\n")[0].partition(" [")[0].rstrip(".")
    return text if len(text) < 120 else text.rpartition(": ")[2][:120]


def _crc32(notes: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(notes, sort_keys=True).encode())
