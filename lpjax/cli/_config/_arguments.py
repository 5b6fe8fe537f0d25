"""Reading the command line of the commands that take `key=value`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from lpjax.cli._suggest import did_you_mean

ALLOW_CODE, MULTIRUN, HELP = "--allow-code", "--multirun", "--help"
_CONFIG_DIR = "--config-dir"
_SHORT = {"-m": MULTIRUN, "-h": HELP, "-cd": _CONFIG_DIR}
# Their values are taken as they are, without Hydra's grammar.
_FREE_TEXT = ("out", "coordinator", "data.path", "data.label", "data.labels_path")


class CommandLine(NamedTuple):
    arguments: list[str]
    folders: list[Path]
    flags: set[str]


def split(argv: list[str], *flags: str) -> CommandLine:
    """Set the config folders and the given flags apart from the `key=value` arguments."""
    line, words = CommandLine([], [], set()), iter(argv)
    for word in words:
        name, equals, value = word.partition("=")
        name = _SHORT.get(name, name)
        if not word.startswith("-"):
            line.arguments.append(word)
        elif name == _CONFIG_DIR:
            folder = value if equals else next(words, "")
            if not folder or not Path(folder).expanduser().is_dir():
                raise ValueError(f"{_CONFIG_DIR} must name a folder that exists, got {folder!r}.")
            line.folders.append(Path(folder).expanduser().resolve())
        elif name in flags and not equals:
            line.flags.add(name)
        else:
            hint = did_you_mean(name, [*flags, _CONFIG_DIR]) + " Keys are set as key=value."
            raise ValueError(f"Unknown option {word!r}.{hint}")
    return line


def key_of(argument: str) -> str:
    """The key that a command-line argument sets, or with "~" takes back."""
    # The schema says which keys there are, so Hydra's "+" makes no difference.
    match = re.fullmatch(r"\+{0,2}(\w[\w.]*)=.*|~(\w[\w.]*)", argument, re.DOTALL)
    if match is None:
        raise ValueError(f"Expected key=value, got {argument!r}. See `lpjax train --help`.")
    return match[1] or match[2]


def value_of(argument: str) -> Any:
    """The one value that an argument gives, by Hydra's grammar."""
    key, text = key_of(argument), argument.partition("=")[2]
    if key in _FREE_TEXT and not re.fullmatch(r"null|'.*'|\".*\"", text):
        text = QuotedString(text, Quote.single).with_quotes()
    override = parse(f"{key}={text}")
    if override.is_sweep_override():
        raise ValueError(
            f"{argument} gives several values. To sweep over them, use `lpjax train {MULTIRUN}`; "
            f"for a key that takes a list, write {key}=[a,b]."
        )
    return override.value()


def sweep_of(argument: str) -> Override | None:
    """The sweep that an argument stands for, if it is one."""
    key = key_of(argument)
    if key == "out" or argument.startswith("~"):
        return None
    try:
        override = parse(argument.lstrip("+"))
    except ValueError:
        if key in _FREE_TEXT:
            return None
        raise
    return override if override.is_sweep_override() else None


def parse(text: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException as error:
        raise ValueError(f"Cannot read the value in {text!r}.") from error


def flatten(tree: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested dictionaries, with its dotted key."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
