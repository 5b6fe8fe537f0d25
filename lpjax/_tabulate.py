"""Tables for the terminal and for notebooks. `sides` has "<" or ">" for each column."""

import io
from collections.abc import Iterable, Sequence
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, tostring

Rows = Iterable[Sequence[object]]

_SIDES: dict[str, Literal["left", "right"]] = {"<": "left", ">": "right"}


def text_table(headings: Sequence[str], rows: Rows, sides: str) -> str:
    """Aligned columns, which are never wrapped or cut, and in which no cell is markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading, side in zip(headings, sides, strict=True):
        table.add_column(Text(printable(heading)), justify=_SIDES[side])
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    page = io.StringIO()
    Console(file=page, width=10**6, force_terminal=False, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def html_table(
    caption: str, headings: Sequence[str], rows: Rows, sides: str, footer: str = ""
) -> str:
    table = Element("table")
    SubElement(table, "caption").text = caption
    for part, tag, lines in ("thead", "th", [headings]), ("tbody", "td", rows):
        section = SubElement(table, part)
        for line in lines:
            row = SubElement(section, "tr")
            for cell, side in zip(line, sides, strict=True):
                SubElement(row, tag, style=f"text-align:{_SIDES[side]}").text = str(cell)
    if footer:
        row = SubElement(SubElement(table, "tfoot"), "tr")
        SubElement(row, "td", colspan=str(len(sides))).text = footer
    return tostring(table, "unicode", method="html")


def printable(text: str) -> str:
    """A user's text must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
