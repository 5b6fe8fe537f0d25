"""The config of an earlier run, read as plain data. Hydra never sees it."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf

from lpjax.cli._config._arguments import ALLOW_CODE, existing, parse, parser_of
from lpjax.cli._config._compose import Loader
from lpjax.cli._config._schema import GROUPS, Config
from lpjax.cli._config._targets import HARMLESS, import_from, literal, targets
from lpjax.cli._config._tree import (
    Tree,
    as_tree,
    check_keys,
    checked,
    completed,
    flatten,
    merged,
    overridden,
)

PENDING = "config.pending.yaml"  # The config of a run that has not made its first step.
# These say how the processes of one launch find each other, so the next launch says it anew.
_LAUNCH = {"coordinator", "process_id", "cluster"}
_FIXED = ("experiment", "out", "seed", "data.name", "model", "multilevel")


def stored_config(folder: Path, arguments: list[str]) -> Config:
    """The config in a run folder, with `key=value` arguments that leave its network as it is.

    The arguments may also hold `--config-dir DIR` and `--allow-code`.
    """
    parser = parser_of("resume")
    parser.add_argument(ALLOW_CODE, action="store_true")
    line, path = parser.parse_mixed(arguments), folder / "config.yaml"
    if not path.exists() and (folder / PENDING).exists():
        path = folder / PENDING
    stored, loader = _read(path), Loader(existing(line.folders))
    try:
        original = _changed(stored, [], loader)
    except ValueError as error:
        raise ValueError(f"Cannot use {path}: {error}") from error
    if not line.allow_code and (code := own_code(original)):
        raise ValueError(
            f"{path} names code to import and run: {', '.join(code)}. "
            f"If you trust the file, add {ALLOW_CODE}."
        )
    import_from(loader.folders)
    config = _changed(stored, [*map(parse, line.arguments)], loader) if line.arguments else original
    before, after = (dict(flatten(as_tree(each))) for each in (original, config))
    for key in after | before:
        if before.get(key) != after.get(key) and key.startswith(_FIXED):
            raise _refusal(key.removesuffix(".name"))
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
    names = {f"{group}.name": group for group in GROUPS}
    return {names.get(key, key): value for key, value in flatten(_read(path))}


def _read(path: Path) -> Tree:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path.parent} has no {path.name}, so it is no run of lpjax train. If one was stopped "
            "as it started, give the same lpjax train command again."
        )
    try:
        tree = merged({}, OmegaConf.to_container(OmegaConf.load(path), resolve=False))
    except OSError:
        raise
    except Exception as error:  # The YAML parser has errors of its own.
        raise ValueError(f"Cannot read {path}: {str(error).splitlines()[0]}") from error
    values, known = dict(flatten(tree if isinstance(tree, dict) else {})), fields(Config)
    if stray := [key for key in values if key.split(".")[0] not in (each.name for each in known)]:
        raise ValueError(f"{path} is not a config of lpjax train: it has the key {stray[0]!r}.")
    for key in ("experiment", *(f"{group}.name" for group in GROUPS)):
        if not isinstance(values.get(key), str):
            raise ValueError(f"{path} is not a config of lpjax train: it names no {key}.")
    return tree


def _changed(stored: Tree, overrides: list[Override], loader: Loader) -> Config:
    chosen, others, values = loader.sort(overrides)
    if others:
        raise ValueError(f"{others[0]} would have no effect on a stored run.")
    if chosen.pop("experiment", stored["experiment"]) != stored["experiment"]:
        raise _refusal("experiment")
    given = {each.key_or_group for each in values}
    tree = literal({key: value for key, value in stored.items() if key not in _LAUNCH})
    was_local = all(stored.get(key) is None for key in _LAUNCH)
    if not was_local or given & {*_LAUNCH, "devices", "data_parallel"}:
        tree.pop("processes", None)
    switched = {key: name for key, name in chosen.items() if name != tree.get(key, {}).get("name")}
    solver, adjoint = tree["solver"], tree["adjoint"]
    if "adjoint" not in chosen and adjoint["name"] == solver["name"]:
        # What it had in common with the solver goes on following it.
        own = {k: v for k, v in adjoint.items() if v != solver.get(k) or f"adjoint.{k}" in given}
        tree["adjoint"] = {} if "solver" in switched else own
    tree |= loader.options(switched) if switched else {}
    check_keys(tree := overridden(tree, values))
    return checked(OmegaConf.create(completed(tree)))


def _refusal(key: str) -> ValueError:
    return ValueError(
        f"{key} cannot change on resuming, since the stored weights and history belong to it. "
        "Start a new run with lpjax train."
    )
