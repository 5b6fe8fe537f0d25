"""The code in the manual runs, and every public name has a docstring."""

import importlib
import re
import sys
import types
from pathlib import Path

import jax
import pytest

from tests.formats.tiny import write_problem

ROOT = Path(__file__).parent.parent
OUTSIDE_THE_SITE = [ROOT / "README.md", ROOT / "CONTRIBUTING.md"]
PAGES = [*OUTSIDE_THE_SITE, *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC_MODULES = sorted(page.stem for page in (ROOT / "docs" / "api").glob("lpjax*.md"))


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"```python\n(.*?)```", text_of(page), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    script = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, script.__name__, script)  # where dataclasses look for it
    monkeypatch.chdir(tmp_path)
    write_problem(tmp_path).rename("peaks.cfg")  # a reader of reference-code.md has one
    with jax.enable_x64(False):  # as for a reader
        exec(compile("\n".join(blocks(page)), str(page), "exec"), vars(script))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    """`make docs` checks the links of all other pages."""
    broken = []
    for page in OUTSIDE_THE_SITE:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
        for link in re.findall(r"\]\((?!https://)([^)]+)\)", prose):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_public_name_has_a_docstring(name):
    """The API reference leaves out a name that has none."""
    module = importlib.import_module(name)
    texts = {name: getattr(module, name).__doc__ for name in module.__all__}
    # Dataclasses and named tuples make one up from their signature.
    missing = [name for name, text in texts.items() if not text or text.startswith(f"{name}(")]
    assert module.__doc__ and not missing
