"""Reading a config file."""

import difflib
import os
import re
import warnings
from pathlib import Path
from typing import Any

from lpjax.formats._config import CHOICES, KEYS, NO_FILE, Config
from lpjax.formats._layout import sizes
from lpjax.formats._text import lines, to_number

_SPELLINGS = {key.lower(): key for key in KEYS}


def read_config(path: str | os.PathLike[str]) -> Config:
    """Read `key = value` lines. A mistake raises `ValueError` with the file and the line.

    A relative `datafolder` is looked for in the working directory, and then beside the file.
    """
    path = Path(path)
    if not path.exists() or path.is_dir():
        raise FileNotFoundError(f"There is no config file {path}.")
    values: dict[str, Any] = {}
    origins = {key: (getattr(Config, key), f"{path}, by default") for key in KEYS}
    for place, line in lines(path):
        key, value = _setting(place, line)
        if key not in values:
            values[key], origins[key] = value, (value, place)
        elif value != values[key]:
            warnings.warn(f"{place}: {key} is set again; the first value counts.", stacklevel=2)
    if not values:
        raise ValueError(f"{path} has no 'key = value' lines.")
    if "datafolder" in values:
        values["datafolder"] = _data_folder(values["datafolder"], values.get("ftrain_ex", ""), path)
        origins["datafolder"] = values["datafolder"], origins["datafolder"][1]
    config = Config(**values, origins=origins)
    if config.weightsopenfile != NO_FILE and sizes(config)[0] == 0:
        problem = (
            "it is not read, as only a dense network with weights_open_init != 0 opens with weights"
        )
        warnings.warn(str(config.error("weightsopenfile", problem)), stacklevel=2)
    return config


def _data_folder(folder: str, examples: str, config: Path) -> str:
    """The first place that holds the training examples, or else the first that exists."""
    places = [folder, str(config.parent / folder)]
    holding = (place for place in places if Path(place, examples).is_file())
    return next(holding, next((place for place in places if Path(place).is_dir()), folder))


def _setting(place: str, line: str) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in line.partition("="))
    if not equals:
        raise ValueError(f"{place}: expected 'key = value', not {line[:60]!r}.")
    if name.lower() not in _SPELLINGS:
        close = difflib.get_close_matches(name.lower(), _SPELLINGS, n=1)
        hint = f" Did you mean {_SPELLINGS[close[0]]}?" if close else ""
        raise ValueError(f"{place}: unknown key {name!r}.{hint}")
    key = _SPELLINGS[name.lower()]
    is_path = KEYS[key] is str and key not in CHOICES
    # A path may hold a "#" of its own.
    text = re.split(r"(?:^|\s)#" if is_path else "#", text)[0].strip().strip("\"'")
    if not text:
        raise ValueError(f"{place}: {key} has no value.")
    return key, _value(key, text)


def _value(key: str, text: str) -> Any:
    """The value that `text` spells, or else `text` itself for `Config` to refuse."""
    if KEYS[key] is str:
        names = {str(name).lower(): name for name in CHOICES.get(key, [NO_FILE])}
        return names.get(text.lower(), text)
    number = to_number(text)
    if number is None:
        return text
    return int(number) if KEYS[key] is int and number.is_integer() else number
