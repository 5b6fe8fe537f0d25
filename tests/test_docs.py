"""The code in the manual runs, its links lead somewhere, and the reference is current."""

import re
import sys
import types
from pathlib import Path

import jax
import pytest

from docs import build_api
from tests.formats.tiny import write_problem

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
        for link in re.findall(r"\]\((?!https://)([^)]+)\)", prose):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if page.name not in text_of(PAGES[0])] == []


def test_the_api_reference_is_current():
    stale = [path.name for path, text in build_api.pages().items() if text_of(path) != text]
    assert not stale, "Run `make api`."
