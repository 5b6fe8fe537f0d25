"""The config of an earlier run, read as plain data."""

import operator
from dataclasses import fields
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from lpjax.cli._config._arguments import ALLOW_CODE, flatten, key_of, split
from lpjax.cli._config._compose import as_tree, choice_in, compose
from lpjax.cli._config._library import Library
from lpjax.cli._config._schema import GROUPS, Config
from lpjax.cli._config._targets import HARMLESS, import_from, targets

# These say how the processes of one launch find each other, so the next launch says it anew.
_LAUNCH = ("coordinator", "process_id", "cluster")
_CHOICES = ("experiment", "data", "model")
_FIXED = ("model", "multilevel", "seed")
_SIZES = ("devices", "data_parallel")


def stored_config(folder: Path, arguments: list[str]) -> Config:
    """The config in a run folder, with `key=value` arguments that leave its network as it is.

    The arguments may also hold `--config-dir DIR` and `--allow-code`.
    """
    arguments, folders, flags = split(arguments, ALLOW_CODE)
    path, library = folder / "config.yaml", Library(folders)
    values = read_values(path)
    try:
        original = _compose(values, [], library)
    except ValueError as error:
        raise ValueError(f"Cannot use {path}: {error}") from error
    if ALLOW_CODE not in flags and (code := own_code(original)):
        raise ValueError(
            f"{path} names code to import and run: {', '.join(code)}. "
            f"If you trust the file, add {ALLOW_CODE}."
        )
    import_from(folders)
    keys = {key_of(argument) for argument in arguments}
    for key in sorted(keys):
        if key == "out" or (key in _CHOICES and not _repeats(key, arguments, values)):
            raise _refusal(key)
    config = _compose(values, arguments, library) if arguments else original
    for key in sorted(keys):
        if key.split(".")[0] in _FIXED and _value(config, key) != _value(original, key):
            raise _refusal(key)
    return config


def own_code(config: Config) -> list[str]:
    """The targets that are not known to be harmless."""
    return [
        f"{key}={name!r}"
        for key, name in targets(as_tree(config))
        if not (key.startswith("optimizer.") and name in HARMLESS)
    ]


def read_values(path: Path) -> dict[str, Any]:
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
    names = {f"{group}.name": group for group in GROUPS}
    values = {names.get(k, k): v for k, v in flatten(tree if isinstance(tree, dict) else {})}
    known = {field.name for field in fields(Config)}
    if stray := [key for key in values if key.split(".")[0] not in known]:
        raise ValueError(f"{path} is not a config of lpjax train: it has the key {stray[0]!r}.")
    if missing := [key for key in ("experiment", *GROUPS) if not isinstance(values.get(key), str)]:
        raise ValueError(f"{path} is not a config of lpjax train: it names no {missing[0]}.")
    return values


def _compose(stored: dict[str, Any], arguments: list[str], library: Library) -> Config:
    given_by_user = {key_of(argument) for argument in arguments}
    arguments = [*_mirrored(stored, arguments), *arguments]
    given = {key_of(argument) for argument in arguments}
    dropped = {*_LAUNCH}
    was_local = all(stored.get(key) is None for key in _LAUNCH)
    if not was_local or given & {*_LAUNCH, *_SIZES}:
        dropped.add("processes")
    chosen = {key_of(argument) for argument in arguments if choice_in(argument)}
    switched = {group for group in chosen if not _repeats(group, arguments, stored)}
    values = {
        f"{key}.name" if key in GROUPS else key: value
        for key, value in stored.items()
        if key not in dropped and key.split(".")[0] not in switched
    }
    changes = [a for a in arguments if not choice_in(a) or key_of(a) in switched]
    if "adjoint" in switched and "adjoint" not in given_by_user:
        changes = [a for a in changes if key_of(a) != "adjoint"]  # It follows by itself.
    return compose(changes, values, library)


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
    return all(a.lstrip("+") == f"{key}={stored.get(key)}" for a in arguments if key_of(a) == key)


def _value(config: Config, key: str) -> Any:
    return operator.attrgetter(".".join(key.split(".")[:2]))(config)


def _refusal(key: str) -> ValueError:
    return ValueError(
        f"{key} cannot change on resuming, since the stored weights and history belong to it. "
        "Start a new run with lpjax train."
    )
