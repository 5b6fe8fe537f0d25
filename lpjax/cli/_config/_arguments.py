"""The arguments of the commands that take `key=value`."""

import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from lpjax.cli._parser import Parser

ALLOW_CODE = "--allow-code"
# Their values are taken as they are, without Hydra's grammar.
_FREE_TEXT = ("out", "coordinator", "data.path", "data.label", "data.labels_path", "data.sheet")
# And these are, if that grammar cannot read them.
_COLUMNS = ("data.columns", "data.ignore", "data.categories")


def parser_of(command: str) -> Parser:
    """A parser of what `train` and `resume` both take."""
    parser = Parser(prog=f"lpjax {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--config-dir", "-cd", dest="folders", action="append", default=[])
    return parser


def existing(folders: Sequence[str]) -> list[Path]:
    for folder in folders:
        if not folder or not Path(folder).expanduser().is_dir():
            raise ValueError(f"--config-dir must name a folder that exists, got {folder!r}.")
    return [Path(folder).expanduser().resolve() for folder in folders]


def parse(argument: str, *, sweeping: bool = False) -> Override:
    """One argument by Hydra's grammar, except that paths and column names need no quotes."""
    left, equals, text = argument.partition("=")
    if not equals and not left.startswith("~"):
        raise ValueError(f"Expected key=value, got {argument!r}. See `lpjax train --help`.")
    parser, key = OverridesParser.create(), left.lstrip("+")
    try:
        (override,) = parser.parse_overrides([argument])
    except HydraException as error:
        if key not in _FREE_TEXT + _COLUMNS:
            raise ValueError(f"Cannot read the value in {argument!r}.") from error
        override = None
    is_sweep = override is not None and override.is_sweep_override()
    is_text = key in _FREE_TEXT and not (sweeping and is_sweep and key != "out")
    if override is None or (is_text and not re.fullmatch(r"null|'.*'|\".*\"", text)):
        return parser.parse_overrides([f"{key}={quoted(text)}"])[0]
    if is_sweep and not sweeping:
        raise ValueError(
            f"{argument} gives several values. To sweep over them, use `lpjax train --multirun`; "
            f"for a key that takes a list, write {key}=[a,b]."
        )
    return override


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()
