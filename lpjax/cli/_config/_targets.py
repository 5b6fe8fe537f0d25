"""Turning `_target_` nodes into the objects that they name."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from lpjax.cli._suggest import did_you_mean

TARGET = "_target_"
_SPECIAL = (TARGET, "_args_", "_partial_")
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


def locate(key: str, node: Any) -> Any:
    """Import what the node at `key` names."""
    name = node.get(TARGET) if isinstance(node, dict) else None
    if not isinstance(name, str):
        raise ValueError(f"{key} needs {key}.{TARGET}=MODULE.NAME, got {node!r}.")
    if name not in HARMLESS:
        import_from([Path.cwd()])
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # A user's module may fail in any way.
        module, _, last = name.rpartition(".")
        hint = did_you_mean(last, dir(sys.modules[module])) if module in sys.modules else ""
        raise ValueError(
            f"Cannot import {key}.{TARGET}={name}: {type(error).__name__}: {error}."
            + (hint or " Modules are looked for in the working directory and in --config-dir.")
        ) from error


def bind(key: str, node: Any, siblings: Collection[str] = ()) -> Any:
    """The node's target, with its other keys as arguments. `siblings` serve as suggestions."""
    target = locate(key, node)
    check_arguments(key, node, target, siblings)
    arguments = instantiate(key, node.get("_args_", []))
    keywords = {k: instantiate(f"{key}.{k}", v) for k, v in node.items() if k not in _SPECIAL}
    if not (arguments or keywords):
        return target
    if not callable(target):
        raise ValueError(f"{key}.{TARGET}={node[TARGET]} cannot be called, so it takes no keys.")
    return functools.partial(target, *arguments, **keywords)


def check_arguments(key: str, node: dict[str, Any], target: Any, siblings: Collection[str]) -> None:
    try:
        parameters = inspect.signature(target).parameters
    except (TypeError, ValueError):
        return
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in node:
        if name not in (*parameters, *_SPECIAL):
            hint = did_you_mean(
                f"{key}.{name}", [f"{key}.{k}" for k in {*parameters, *siblings, TARGET}]
            )
            raise ValueError(
                f"Unknown key '{key}.{name}'.{hint} {node[TARGET]} takes {', '.join(parameters)}."
            )


def call(key: str, function: Any, **keywords: Any) -> Any:
    try:
        return function(**keywords)
    except Exception as error:
        raise ValueError(f"Cannot build {key}: {type(error).__name__}: {error}") from error


def instantiate(key: str, node: Any) -> Any:
    """As Hydra's own, but nothing is interpolated again, and lists become hashable tuples."""
    if isinstance(node, list):
        return tuple(instantiate(key, item) for item in node)
    if not isinstance(node, dict):
        return node
    if TARGET not in node:
        return {name: instantiate(f"{key}.{name}", item) for name, item in node.items()}
    function = bind(key, node)
    return function if node.get("_partial_") else call(key, function)
