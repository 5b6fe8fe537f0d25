"""Objects from `_target_` nodes, by Hydra's `instantiate`, with messages that name the key."""

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import hydra.utils
from hydra.errors import InstantiationException

from lpjax.cli._suggest import did_you_mean

TARGET = "_target_"
_SPECIAL = (TARGET, "_args_", "_partial_", "_convert_", "_recursive_")
_OPTAX = """
    adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan amsgrad fromage lamb lars
    lion nadam nadamw novograd radam rmsprop sgd sign_sgd sm3 yogi
    constant_schedule cosine_decay_schedule cosine_onecycle_schedule exponential_decay
    linear_onecycle_schedule linear_schedule polynomial_schedule warmup_constant_schedule
    warmup_cosine_decay_schedule warmup_exponential_decay_schedule
"""
# Given plain values, these only do arithmetic, so a stored config may name them.
HARMLESS = frozenset(f"optax.{name}" for name in _OPTAX.split())


def import_from(folders: Iterable[Path]) -> None:
    """Let targets be found in `folders`, which come last so that they hide no package."""
    sys.path.extend(str(folder) for folder in folders if str(folder) not in sys.path)


def targets(node: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The key and the name of each target in a tree."""
    if isinstance(node, dict | list):
        for name, item in node.items() if isinstance(node, dict) else enumerate(node):
            below = f"{key}.{name}".lstrip(".")
            yield from [(below, str(item))] if name == TARGET else targets(item, below)


def literal(value: Any) -> Any:
    """Plain data in a form in which OmegaConf interpolates nothing."""
    if isinstance(value, str):  # A backslash disarms "${", once those before it are doubled.
        return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + "\\${", value)
    if isinstance(value, list):
        return [*map(literal, value)]
    if isinstance(value, dict):
        return {name: literal(item) for name, item in value.items()}
    if value is None or isinstance(value, int | float):
        return value
    raise ValueError(f"Expected a number, a text or a list, got {value!r}.")


def locate(key: str, node: Any, siblings: Collection[str] = ()) -> Any:
    """Import the node's target, and check its keys. `siblings` serve as suggestions."""
    name = node.get(TARGET) if isinstance(node, dict) else None
    if not isinstance(name, str):
        raise ValueError(f"{key} needs {key}.{TARGET}=MODULE.NAME, got {node!r}.")
    try:
        target = _import(name.replace(":", "."))
    except Exception as error:  # A user's module may fail in any way.
        cause, (module, _, last) = error.__cause__ or error, name.rpartition(".")
        hint = did_you_mean(last, dir(sys.modules[module])) if module in sys.modules else ""
        raise ValueError(
            f"Cannot import {key}.{TARGET}={name}: {type(cause).__name__}: {cause}."
            + (hint or " Modules are looked for in the working directory and in --config-dir.")
        ) from error
    taken = parameters(target)
    if taken and not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
        for given in (each for each in node if each not in (*taken, *_SPECIAL)):
            hint = did_you_mean(f"{key}.{given}", [f"{key}.{k}" for k in (*taken, *siblings)])
            raise ValueError(f"Unknown key '{key}.{given}'.{hint} {name} takes {', '.join(taken)}.")
    return target


def parameters(target: Any) -> Mapping[str, inspect.Parameter]:
    try:
        if inspect.isclass(target) and inspect.isfunction(target.__init__):  # A metaclass hides it.
            target = functools.partial(target.__init__, None)
        return inspect.signature(target).parameters
    except (TypeError, ValueError):
        return {}


def bind(key: str, node: Any, siblings: Collection[str] = ()) -> Any:
    """The node's target, with its other keys as arguments."""
    target = locate(key, node, siblings)
    if node.keys() <= {TARGET, "_partial_"}:
        return target
    return instantiate(key, node | {"_partial_": True})


def instantiate(key: str, node: Any) -> Any:
    with building(key):
        return hydra.utils.instantiate(_prepared(key, node), _convert_=node.get("_convert_", "all"))


@contextlib.contextmanager
def building(key: str) -> Iterator[None]:
    """A user's code may fail in any way."""
    try:
        yield
    except Exception as error:
        cause = error.__cause__ if isinstance(error, InstantiationException) else None
        reason = " ".join(str(cause or error).split())
        raise ValueError(
            f"Cannot build {key}: {type(cause or error).__name__}: {reason}"
        ) from error


def _import(name: str) -> Any:
    if name not in HARMLESS:
        import_from([Path.cwd()])
    return hydra.utils._locate(name)  # `get_object` would also log the error.


def _prepared(key: str, node: Any) -> Any:
    """Lists become tuples, since a model must be hashable."""
    if isinstance(node, list):
        items = [_prepared(f"{key}.{number}", item) for number, item in enumerate(node)]
        return items if key.endswith("._args_") else {TARGET: "builtins.tuple", "_args_": [items]}
    if isinstance(node, dict):
        if TARGET in node:
            locate(key, node)
            node = node | {TARGET: node[TARGET].replace(":", ".")}
            if node.get("_partial_") and len(node) == 2:  # The thing itself, such as a dtype.
                return {TARGET: "hydra.utils.get_object", "path": node[TARGET]}
        return {name: _prepared(f"{key}.{name}", item) for name, item in node.items()}
    if isinstance(node, str) and "${" in node:  # Hydra would resolve it, even if it is escaped.
        raise ValueError(f"{key} holds the text {node!r}, but an argument cannot hold '${{'.")
    return node
