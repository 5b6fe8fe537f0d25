"""From `key=value` arguments to a checked `Config`, through Hydra."""

import re
from dataclasses import asdict, fields
from importlib.resources import files
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lpjax.cli._schema import GROUPS, Config

_CONFIGS = "lpjax.cli.configs"
_PATH_KEYS = ("out", "data.path", "coordinator")


def choices() -> dict[str, list[str]]:
    """The names that each config group offers."""
    experiments = (files(_CONFIGS) / "experiment").iterdir()
    return {
        "experiment": sorted(file.name.removesuffix(".yaml") for file in experiments),
        **{group: [option.name for option in options] for group, options in GROUPS.items()},
    }


def compose(arguments: list[str], values: dict[str, Any] | None = None) -> Config:
    """Apply command-line arguments to the experiment that they name, or raise ValueError.

    `values` are then set by their dotted keys, as plain data that is never interpolated.
    """
    overrides = [_override(argument) for argument in arguments]
    _register()
    try:
        with hydra.initialize_config_module(_CONFIGS, version_base="1.3"):
            tree = hydra.compose("train", overrides)
            for key, value in (values or {}).items():
                OmegaConf.update(tree, key, _literal(key, value), merge=False)
            return cast(Config, OmegaConf.to_object(tree))
    except (HydraException, OmegaConfBaseException) as error:
        raise ValueError(_explain(error)) from error


def key_of(argument: str) -> str:
    """The key that a command-line argument sets."""
    return _override(argument).partition("=")[0]


def to_yaml(config: Config) -> str:
    """Every key's value, with the name of each group's choice."""
    tree = asdict(config)
    for group in GROUPS:
        tree[group] = {"name": getattr(config, group).name, **tree[group]}
    return OmegaConf.to_yaml(tree)


def _register() -> None:
    store = ConfigStore.instance()
    store.store("lpjax_schema", Config)
    for group, options in GROUPS.items():
        for option in options:
            node = OmegaConf.structured(option)
            if group == "adjoint":  # Each option follows the forward solver's until it is set.
                for key in fields(option):
                    default = "null" if key.default is None else key.default
                    node[key.name] = f"${{oc.select:solver.{key.name},{default}}}"
            store.store(option.name, node, group=group)


def _override(argument: str) -> str:
    """Check an argument's form, and write it in Hydra's grammar."""
    # Every key is in the schema, so Hydra's "+" could only add one that nothing reads.
    match = re.fullmatch(r"\+{0,2}(\w[\w.]*)=(.*)", argument, re.DOTALL)
    if match is None:
        raise ValueError(f"Expected key=value, got {argument!r}. See `lpjax train --help`.")
    key, value = match.groups()
    if key.split(".")[0] not in {known.name for known in fields(Config)}:
        raise ValueError(_unknown(key))
    if (names := choices().get(key)) and value not in names:
        raise ValueError(f"Unknown {key} {value!r}. Choose from {', '.join(names)}.")
    if key in _PATH_KEYS and not re.fullmatch(r"null|'.*'|\".*\"", value):
        value = QuotedString(value, Quote.single).with_quotes()
    return f"{key}={value}"


def _literal(key: str, value: Any) -> Any:
    if isinstance(value, str):  # A backslash disarms "${", once those before it are doubled.
        return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + "\\${", value)
    if isinstance(value, list):
        return [_literal(key, item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    raise ValueError(f"Bad value for {key}: expected a number, a text or a list, got {value!r}.")


def _explain(error: Exception) -> str:
    """Keep the cause of a Hydra or OmegaConf error, without its advice and internals."""
    if isinstance(error, OverrideParseException):
        return f"Cannot read the value in {error.override!r}."
    if match := re.match(r"Could not override '(.*)'", str(error)):
        return _unknown(match[1])
    cause = error.__cause__ or error.__context__ or error
    reason = str(cause).splitlines()[0]
    key = getattr(cause, "full_key", None)
    return f"Bad value for {key}: {reason}" if key else reason


def _unknown(key: str) -> str:
    return f"Unknown key {key!r}. Add --help to the command to see the keys that it takes."
