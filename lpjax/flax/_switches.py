"""Switching a linen module, and the modules inside it, between training and evaluation."""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn
from flax.core import FrozenDict

# The usual names of the switch, with its value in training.
SWITCHES = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def values(train: bool) -> dict[str, bool]:
    return {name: train == value for name, value in SWITCHES.items()}


def switched(module: nn.Module, train: bool) -> Any:
    """A copy with its switch fields set, and those of all the modules in its fields.

    A field that is None and is also an argument stays None, since the module's caller may pass it.
    """
    copies: dict[int, nn.Module] = {}  # A module that is held twice shares its weights.

    def copy(module: Any) -> nn.Module:
        arguments = inspect.signature(module.__call__).parameters if callable(module) else {}
        fields = _fields(module)
        switches = {
            name: on
            for name, on in values(train).items()
            if name in fields and not (fields[name] is None and name in arguments)
        }
        return module.clone(**{name: visit(x) for name, x in fields.items()} | switches)

    def visit(x: Any) -> Any:
        if isinstance(x, nn.Module):
            if id(x) not in copies:
                copies[id(x)] = copy(x)
            return copies[id(x)]
        if not isinstance(x, tuple | list | dict | FrozenDict):
            return x
        old = [*(x if isinstance(x, tuple | list) else x.values())]
        new = [*map(visit, old)]
        if all(a is b for a, b in zip(old, new, strict=True)):
            return x
        if isinstance(x, tuple | list):
            return getattr(x, "_make", type(x))(new)  # `_make` is that of a named tuple
        return (FrozenDict if isinstance(x, FrozenDict) else dict)(zip(x, new, strict=True))

    return visit(module)


def passing_switches(train: bool) -> Any:
    """A context that passes each switch that neither a module's field nor its caller sets."""

    def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        fields = _fields(context.module)
        signature = inspect.signature(context.orig_method)
        unset = {
            name: on
            for name, on in values(train).items()
            if name in signature.parameters and fields.get(name) is None
        }
        if not unset:
            return method(*args, **kwargs)
        call = signature.bind_partial(*args, **kwargs)
        for name, on in unset.items():
            if call.arguments.get(name) is None:
                call.arguments[name] = on
        return method(*call.args, **call.kwargs)

    return nn.intercept_methods(intercept)


def _fields(module: nn.Module) -> dict[str, Any]:
    fields = dataclasses.fields(module)
    return {f.name: getattr(module, f.name) for f in fields if f.init and f.name != "parent"}
