"""Adjusts what mkdocstrings reads from the source, where it has no option for that."""

import contextlib
from collections.abc import Iterator
from typing import Any

import griffe


class Tidy(griffe.Extension):
    """Shows the fields of named tuples and the members of `Status`, and hides private names."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        everything = list(_walk(pkg))
        for item in everything:
            if isinstance(item, griffe.Class) and "NamedTuple" in map(str, item.bases):
                item.set_member("__init__", _tuple_constructor(item))
            if item.docstring:
                # Only the parser of "Args" keeps "a, b: text" whole. It takes a title of our own.
                text = item.docstring.value
                item.docstring.value = text.replace("\nAttributes:\n", "\nArgs: Attributes:\n")
        # Most annotations are `Any` or a private alias. The docstrings say what is expected.
        for item in everything:
            if isinstance(item, griffe.Attribute):
                item.annotation = None
            elif isinstance(item, griffe.Function):
                shown = [_plain(p, pkg) for p in item.parameters if p.name[0] != "_"]
                item.parameters = griffe.Parameters(*shown)
        for status in griffe.dynamic_import("lpjax.Status"):
            pkg["Status"].final_target[status.name].docstring = griffe.Docstring(status.reason)


def _walk(item: griffe.Object) -> Iterator[griffe.Object]:
    yield item
    for member in item.members.values():
        if isinstance(member, griffe.Object):
            yield from _walk(member)


def _tuple_constructor(kind: griffe.Class) -> griffe.Function:
    fields = [
        griffe.Parameter(name, kind=griffe.ParameterKind.positional_or_keyword, default=field.value)
        for name, field in kind.attributes.items()
        if "property" not in field.labels
    ]
    return griffe.Function("__init__", parameters=griffe.Parameters(*fields))


def _plain(parameter: griffe.Parameter, pkg: griffe.Module) -> griffe.Parameter:
    """The parameter without its annotation, and with a constant's value in place of its name."""
    default = parameter.default
    if isinstance(default, griffe.ExprName) and default.name.isupper():
        with contextlib.suppress(KeyError, griffe.AliasResolutionError):  # another package's
            default = pkg.modules_collection[default.canonical_path].value
    return griffe.Parameter(parameter.name, kind=parameter.kind, default=default)
