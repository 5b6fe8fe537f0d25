"""The config of an earlier run, read as plain data."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from lpjax.cli._compose import compose, key_of
from lpjax.cli._schema import GROUPS, Config

# These say how the processes of one launch find each other, so the next launch says it anew.
_LAUNCH = ("coordinator", "process_id", "cluster")
_CHOICES = ("experiment", "data", "model")
_SIZES = ("devices", "data_parallel")


def stored_config(folder: Path, arguments: list[str]) -> Config:
    """The config in a run folder, with `key=value` arguments that leave its network as it is."""
    path = folder / "config.yaml"
    values = _read(path)
    try:
        original = _compose(values, [])
    except ValueError as error:
        raise ValueError(f"Cannot use {path}: {error}") from error
    keys = {key_of(argument) for argument in arguments}
    for key in sorted(keys):
        if key == "out" or (key in _CHOICES and not _repeats(key, arguments, values)):
            raise _refusal(key)
    config = _compose(values, arguments)
    for key in sorted(keys):
        if key.split(".")[0] in ("model", "seed") and _value(config, key) != _value(original, key):
            raise _refusal(key)
    return config


def _read(path: Path) -> dict[str, Any]:
    """Every value by its dotted key; a group's own key holds the name of its option."""
    if not path.is_file():
        raise FileNotFoundError(
            f"{path.parent} has no {path.name}, so it is no run of lpjax train."
        )
    try:
        tree = OmegaConf.to_container(OmegaConf.load(path), resolve=False)
    except OSError:
        raise
    except Exception as error:  # The YAML parser has errors of its own.
        raise ValueError(f"Cannot read {path}: {str(error).splitlines()[0]}") from error
    values: dict[str, Any] = {}
    for key, value in tree.items() if isinstance(tree, dict) else ():
        for name, item in value.items() if isinstance(value, dict) else [(None, value)]:
            is_whole = name is None or (name == "name" and key in GROUPS)
            values[str(key) if is_whole else f"{key!s}.{name}"] = item
    known = {field.name for field in fields(Config)}
    if stray := [key for key in values if key.split(".")[0] not in known]:
        raise ValueError(f"{path} is not a config of lpjax train: it has the key {stray[0]!r}.")
    if missing := [key for key in ("experiment", *GROUPS) if not isinstance(values.get(key), str)]:
        raise ValueError(f"{path} is not a config of lpjax train: it names no {missing[0]}.")
    return values


def _compose(stored: dict[str, Any], arguments: list[str]) -> Config:
    arguments = [*_mirrored(stored, arguments), *arguments]
    given = {key_of(argument) for argument in arguments}
    dropped = {*given, *_LAUNCH}
    was_local = all(stored.get(key) is None for key in _LAUNCH)
    if not was_local or given & {*_LAUNCH, *_SIZES}:
        dropped.add("processes")
    switched = {group for group in given & {*GROUPS} if not _repeats(group, arguments, stored)}
    values = {
        key: value
        for key, value in stored.items()
        if key not in dropped and key.split(".")[0] not in switched
    }
    names = [f"{key}={values.pop(key)}" for key in ("experiment", *GROUPS) if key in values]
    return compose([*names, *arguments], values)


def _mirrored(stored: dict[str, Any], arguments: list[str]) -> list[str]:
    """What the adjoint had in common with the solver goes on following it."""
    given = {key_of(argument): argument.lstrip("+") for argument in arguments}
    if "adjoint" in given or stored["adjoint"] != stored["solver"]:
        return []
    twins = {key: key.replace("solver", "adjoint", 1) for key in given if key.startswith("solver")}
    return [
        given[key].replace(key, twin, 1)
        for key, twin in twins.items()
        if twin not in given and stored.get(twin) == stored.get(key)
    ]


def _repeats(key: str, arguments: list[str], stored: dict[str, Any]) -> bool:
    return all(a.lstrip("+") == f"{key}={stored[key]}" for a in arguments if key_of(a) == key)


def _value(config: Config, key: str) -> Any:
    return config.seed if key == "seed" else vars(config.model)[key.split(".")[1]]


def _refusal(key: str) -> ValueError:
    return ValueError(
        f"{key} cannot change on resuming, since the stored weights and history belong to it. "
        "Start a new run with lpjax train."
    )
