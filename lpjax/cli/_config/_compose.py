"""From config files and `key=value` arguments to a checked `Config`."""

import re
from dataclasses import asdict, fields
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lpjax.cli._config._arguments import flatten, key_of, value_of
from lpjax.cli._config._library import CHOSEN, Library
from lpjax.cli._config._schema import GROUPS, Config
from lpjax.cli._suggest import did_you_mean, unknown_choice

__all__ = ["as_tree", "choice_in", "choices", "compose", "key_of", "to_yaml"]

# Below these keys are a `_target_` and its arguments, which only it can check.
_OPEN = ("optimizer", "model.step", "model.init")
# These run `solver=auto`. Their files hold settings of MGRIT, for commands that tune a solver.
_AUTO_UNTIL_TUNED = ("gru",)


def choices() -> dict[str, list[str]]:
    """The names that each config group offers without a user's folder."""
    return Library().choices()


def compose(
    arguments: list[str], values: dict[str, Any] | None = None, library: Library | None = None
) -> Config:
    """Apply command-line arguments to the experiment that they name, or raise ValueError.

    `values` take the experiment's place. They are plain data by dotted key, never interpolated.
    """
    library = library or Library()
    chosen = {key_of(argument): name for argument in arguments if (name := choice_in(argument))}
    is_tuned = any(key_of(a).split(".")[0] in ("solver", "adjoint") for a in arguments)
    if chosen.get("experiment") in _AUTO_UNTIL_TUNED and not is_tuned:
        chosen["solver"] = "auto"
    files = library.read(chosen if values is None else {**chosen, "experiment": None})
    settings = {"experiment": files.choices["experiment"], **files.settings}
    settings |= {key: _literal(key, value) for key, value in (values or {}).items()}
    kinds = _take_kinds(settings)
    defaults = _defaults(kinds)
    own = " or ".join(library.own_files(files.choices))
    for key in settings:
        _check_key(key, defaults, f" in {own}" if own else "")
    for argument in arguments:
        if not choice_in(argument):
            _apply(argument, settings, defaults)
    try:
        return _typed(_resolved(defaults, settings), kinds)
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        where = f"Bad value for {error.full_key}: " if error.full_key else ""
        raise ValueError(where + reason) from error


def choice_in(argument: str) -> str | None:
    """The option that an argument chooses, if its key is a group's."""
    key, text = key_of(argument), argument.partition("=")[2]
    if key not in CHOSEN or (key == "optimizer" and text.startswith("{")):
        return None
    if not text:
        raise ValueError(f"{key} needs the name of an option. See `lpjax train --help`.")
    return value if isinstance(value := value_of(argument), str) else text


def as_tree(config: Config) -> dict[str, Any]:
    """Every key's value, with the name of each group's choice."""
    tree = asdict(config)
    for group in GROUPS:
        tree[group] = {"name": getattr(config, group).name, **tree[group]}
    tree["optimizer"].update(tree["optimizer"].pop("options"))
    return tree


def to_yaml(config: Config) -> str:
    return OmegaConf.to_yaml(as_tree(config))


def _take_kinds(settings: dict[str, Any]) -> dict[str, Any]:
    """Each group's dataclass, by the `name` among its keys."""
    kinds: dict[str, Any] = {}
    for group, options in GROUPS.items():
        known = {option.name: option for option in options}
        if group in settings:
            raise ValueError(
                f"A file chooses a {group} in its defaults list: `- override /{group}: NAME`."
            )
        name = settings.pop(f"{group}.name", kinds["solver"].name if group == "adjoint" else None)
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


def _defaults(kinds: dict[str, Any]) -> dict[str, Any]:
    defaults = dict(flatten(cast(dict, OmegaConf.to_container(_schema(kinds)))))
    for field in fields(kinds["adjoint"]):
        if f"solver.{field.name}" in defaults:  # It follows the solver's until it is set.
            defaults[f"adjoint.{field.name}"] = f"${{solver.{field.name}}}"
    return defaults


def _apply(argument: str, settings: dict[str, Any], defaults: dict[str, Any]) -> None:
    key = key_of(argument)
    if argument.startswith("~"):
        if not _remove(settings, key):
            raise ValueError(f"{argument} has nothing to take back: no config sets {key}.")
        return
    for name, value in flatten({key: value_of(argument)}):
        _check_key(name, defaults, "")
        _remove(settings, name)
        settings[name] = value


def _remove(settings: dict[str, Any], key: str) -> bool:
    below = [name for name in settings if f"{name}.".startswith(f"{key}.")]
    for name in below:
        del settings[name]
    return bool(below)


def _check_key(key: str, defaults: dict[str, Any], where: str) -> None:
    roots = [root for root in _OPEN if root in defaults or root == "optimizer"]
    if key in defaults or any(key.startswith(f"{root}.") for root in roots):
        return
    group, _, rest = key.partition(".")
    owners = [
        f"{group}={option.name}"
        for option in GROUPS.get(group, ())
        if rest.split(".")[0] in {field.name for field in fields(option)}
    ]
    if any(key.startswith(f"{known}.") for known in defaults):
        hint = f" {key.rpartition('.')[0]} has no keys of its own."
    elif owners:
        hint = f" It belongs to {' or '.join(owners)}."
    elif rest == "_target_" and group == "model":
        hint = " Your own step goes in model.step._target_, with model=custom."
    else:
        hint = did_you_mean(key, [*defaults, *GROUPS])
    hint = hint or " Add --help to the command to see the keys that it takes."
    raise ValueError(f"Unknown key {key!r}{where}.{hint}")


def _resolved(defaults: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in [*defaults.items(), *settings.items()]:
        *path, last = key.split(".")
        node = tree
        for name in path:
            if not isinstance(node.get(name), dict):
                node[name] = {}
            node = node[name]
        node[last] = value
    resolved = OmegaConf.to_container(OmegaConf.create(tree), resolve=True, throw_on_missing=True)
    return _literal("the config", resolved)


def _typed(tree: dict[str, Any], kinds: dict[str, Any]) -> Config:
    schema = _schema(kinds)
    optimizer = tree["optimizer"]
    extra = [key for key in optimizer if key == "options" or key not in schema.optimizer]
    optimizer["options"] = {key: optimizer.pop(key) for key in extra}
    for key, value in tree.items():
        for name, item in value.items() if isinstance(value, dict) else ():
            schema[key][name] = item
        if not isinstance(value, dict):
            schema[key] = value
    return cast(Config, OmegaConf.to_object(schema))


def _literal(key: str, value: Any) -> Any:
    if isinstance(value, str):  # A backslash disarms "${", once those before it are doubled.
        return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + "\\${", value)
    if isinstance(value, list):
        return [_literal(key, item) for item in value]
    if isinstance(value, dict):
        return {name: _literal(key, item) for name, item in value.items()}
    if value is None or isinstance(value, int | float):
        return value
    raise ValueError(f"Bad value for {key}: expected a number, a text or a list, got {value!r}.")
