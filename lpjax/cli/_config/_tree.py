"""A config as nested dictionaries, and its way to a checked `Config` and back."""

import copy
import functools
from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from typing import Any, cast

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lpjax.cli._config._schema import GROUPS, Config
from lpjax.cli._config._targets import TARGET, literal
from lpjax.cli._suggest import did_you_mean, unknown_choice

Tree = dict[str, Any]
_SECTIONS = (*GROUPS, "optimizer", "multilevel", "train")


def flatten(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its dotted key."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def merged(base: Any, changes: Any) -> Any:
    """A copy of `base` with `changes`, whose keys may be dotted."""
    if not isinstance(changes, dict):
        return changes
    result = dict(base) if isinstance(base, dict) else {}
    for key, value in changes.items():
        if isinstance(key, str) and "." in key:
            key, rest = key.split(".", 1)
            value = {rest: value}
        result[key] = merged(result.get(key), value)
    return result


def overridden(tree: Tree, overrides: Iterable[Override]) -> Tree:
    """The schema says which keys there are, so "+" makes no difference, and "~" gives a default."""
    tree = merged({}, tree)
    for override in overrides:
        key = override.key_or_group
        if not override.is_delete():
            tree = merged(tree, {key: override.value()})
            continue
        *path, last = key.split(".")
        node: Any = tree
        for name in path:
            node = node.get(name) if isinstance(node, dict) else None
        if not isinstance(node, dict) or last not in node:
            raise ValueError(f"~{key} has nothing to take back: no config sets {key}.")
        del node[last]
    return tree


def completed(tree: Tree) -> Tree:
    """`tree` with every key's default."""
    defaults = _defaults(tree)
    for key in defaults["adjoint"].keys() & defaults["solver"].keys() - {"name"}:
        defaults["adjoint"][key] = f"${{solver.{key}}}"  # It follows until it is set.
    return merged(defaults, tree)


def check_keys(tree: Tree, where: str = "") -> None:
    known = dict(flatten(_defaults(tree)))
    for key, _ in flatten(tree):
        group, _, rest = key.partition(".")
        # Only a target can check its own arguments.
        is_argument = f"{group}.{TARGET}" in known and rest
        is_nested = key.startswith(("model.step.", "model.init.")) and "model.step" in known
        if not (key in known or is_argument or is_nested):
            raise ValueError(f"Unknown key {key!r}{where}.{_hint(key, known)}")


def checked(config: DictConfig) -> Config:
    """Resolve a completed config, and check its types and values."""
    try:
        job = OmegaConf.masked_copy(config, [field.name for field in fields(Config)])
        OmegaConf.copy_cache(config, job)
        tree = literal(OmegaConf.to_container(job, resolve=True, throw_on_missing=True))
        schema = _schema(_kinds(tree))
        for key, value in tree.items():
            if not (isinstance(value, dict) and key in _SECTIONS):
                schema[key] = value
                continue
            for name, item in value.items():
                if key in GROUPS and name == "name":
                    continue
                is_own = name in schema[key].keys() - {"options"}
                (schema[key] if is_own else schema[key].options)[name] = item
        return cast(Config, OmegaConf.to_object(schema))
    except OmegaConfBaseException as error:
        where = f"Bad value for {error.full_key}: " if error.full_key else ""
        raise ValueError(where + str(error).splitlines()[0]) from error


def as_tree(config: Config) -> Tree:
    """Every key's value, with the name of each group's choice."""
    return _named(asdict(config), vars(config))


def to_yaml(config: Config) -> str:
    return OmegaConf.to_yaml(as_tree(config))


def _defaults(tree: Tree) -> Tree:
    return copy.deepcopy(_defaults_of(**_kinds(tree)))


@functools.cache
def _defaults_of(**kinds: Any) -> Tree:
    return _named(cast(Tree, OmegaConf.to_container(_schema(kinds))), kinds)


def _named(tree: Tree, kinds: dict[str, Any]) -> Tree:
    for group in GROUPS:
        tree[group] = {"name": kinds[group].name, **tree[group]}
    for node in tree["optimizer"], tree["model"]:
        node.update(node.pop("options", {}))
    return tree


def _kinds(tree: Tree) -> dict[str, Any]:
    """Each group's dataclass, by the `name` among its keys."""
    kinds: dict[str, Any] = {}
    for group, options in GROUPS.items():
        known, node = {option.name: option for option in options}, tree.get(group, {})
        if not isinstance(node, dict):
            raise ValueError(
                f"A file chooses a {group} in its defaults list: `- override /{group}: NAME`."
            )
        name = node.get("name", kinds["solver"].name if group == "adjoint" else None)
        if name is None:
            raise ValueError(
                f"The {group}'s file must say what it builds on, as in "
                f"`defaults: [{options[0].name}]`. Choose from {', '.join(known)}."
            )
        if str(name) not in known:
            raise unknown_choice(group, str(name), known)
        kinds[group] = known[name]
    return kinds


def _schema(kinds: dict[str, Any]) -> Any:
    schema = OmegaConf.structured(Config)
    for group, kind in kinds.items():
        schema[group] = OmegaConf.structured(kind)
    return schema


def _hint(key: str, known: Tree) -> str:
    group, _, rest = key.partition(".")
    owners = [
        f"{group}={option.name}"
        for option in GROUPS.get(group, ())
        if rest.split(".")[0] in {field.name for field in fields(option)}
    ]
    if any(key.startswith(f"{each}.") for each in known):
        return f" {key.rpartition('.')[0]} has no keys of its own."
    if owners:
        return f" It belongs to {' or '.join(owners)}."
    hint = did_you_mean(key, [*(each for each in known if ".name" not in each), *GROUPS])
    return hint or " Add --help to the command to see the keys that it takes."
