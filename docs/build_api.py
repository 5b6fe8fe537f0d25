"""Write docs/api/*.md from the docstrings of the public names."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "api"
MODULES = (
    "lpjax",
    "lpjax.layers",
    "lpjax.layers.initialisers",
    "lpjax.models",
    "lpjax.flax",
    "lpjax.data",
    "lpjax.training",
    "lpjax.formats",
    "lpjax.plot",
    "lpjax.testing",
)
_NOTICE = "<!-- Written by `make api` from the docstrings. Edit those. -->"
_SECTIONS = "Args|Attributes|Returns|Raises"


def pages() -> dict[Path, str]:
    """The text that each file of the reference should have."""
    modules = [importlib.import_module(name) for name in MODULES]
    rows = [
        f"| [`{m.__name__}`]({m.__name__}.md) | {_docstring(m, m.__name__).splitlines()[0]} |"
        for m in modules
    ]
    promise = "These names keep working in later releases. All others are private."
    index = ["# API reference", promise, "\n".join(["| module | holds |", "|---|---|", *rows])]
    texts = {"README": index} | {module.__name__: list(_page(module)) for module in modules}
    return {
        FOLDER / f"{name}.md": "\n\n".join([_NOTICE, *parts]) + "\n"
        for name, parts in texts.items()
    }


def _page(module: Any) -> Iterator[str]:
    yield f"# `{module.__name__}`"
    yield _docstring(module, module.__name__)
    for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
        value = getattr(module, name)
        yield f"## `{name}`"
        yield f"`{name}{_signature(value)}`"
        yield _markdown(_docstring(value, f"{module.__name__}.{name}"))
        if isinstance(value, type) and (members := list(_members(value))):
            yield "Members:\n\n" + "\n".join(members)


def _members(kind: type) -> Iterator[str]:
    """The public methods and properties that have a docstring of their own."""
    for name, member in vars(kind).items():
        is_property = isinstance(member, property)
        if name[0] != "_" and (is_property or inspect.isfunction(member)) and member.__doc__:
            call = "" if is_property else re.sub(r"^\(self(, )?", "(", _signature(member))
            text = textwrap.indent(_markdown(inspect.cleandoc(member.__doc__)), "  ").lstrip()
            yield f"- **`.{name}{call}`** {text}"


def _docstring(value: Any, name: str) -> str:
    text = value.__doc__
    if not text or text.startswith(f"{getattr(value, '__name__', name)}("):
        raise ValueError(f"{name} is public, so it needs a docstring.")
    return inspect.cleandoc(text)


def _signature(value: Any) -> str:
    if getattr(value, "_is_protocol", False) or inspect.isabstract(value):
        return ""
    parameters = [
        p.replace(
            annotation=p.empty, default=p.empty if p.default is p.empty else _Shown(p.default)
        )
        for p in inspect.signature(value).parameters.values()
        if not p.name.startswith("_")
    ]
    return str(inspect.Signature(parameters))


class _Shown:
    """A default value, without addresses or the options of a solver."""

    def __init__(self, value: Any) -> None:
        self._text = getattr(value, "__name__", repr(value))
        if len(self._text) > 30:
            self._text = f"{type(value).__name__}()"

    def __repr__(self) -> str:
        return self._text


def _markdown(text: str) -> str:
    """Turn the indented sections of a docstring into lists."""

    def section(match: re.Match[str]) -> str:
        entries = re.split(r"\n(?=[^\s:]+(?:, [^\s:]+)*: )", textwrap.dedent(match[2]).strip())
        lines = [re.sub(r"^([\w*, ]+): ", r"`\1`: ", " ".join(x.split())) for x in entries]
        return f"{match[1]}:\n\n" + "".join(f"- {line}\n" for line in lines)

    return re.sub(rf"^({_SECTIONS}):\n((?:    .*\n?)+)", section, text, flags=re.MULTILINE).strip()


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
