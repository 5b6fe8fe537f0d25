"""Elements, numbers and matrices of a file that nobody has vouched for."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, SubElement, TreeBuilder

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, ParseError
from numpy.typing import NDArray

MOST_BYTES = 2**27
MOST_ELEMENTS = 2**19
MOST_VALUES = 2**24  # of one matrix, or of one example in any layer

ACTIVATIONS = ("identity", "relu", "sigmoid", "tanh", "abs", "softsign", "gaussian", "fast_tanh")
OUTPUTS = {"I": "identity", "S": "sigmoid", "M": "softmax"}

T = TypeVar("T")


class _CountingBuilder(TreeBuilder):
    count = 0

    def start(self, tag: Any, attributes: Any, /) -> Element:
        self.count += 1
        if self.count > MOST_ELEMENTS:
            raise ValueError(f"it has more than {MOST_ELEMENTS:,} elements, the limit")
        return super().start(tag, attributes)


def parse(content: bytes) -> Element:
    if len(content) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB, the limit")
    parser = DefusedXMLParser(target=_CountingBuilder(), forbid_dtd=True)
    try:
        parser.feed(content)
        return parser.close()
    except DefusedXmlException:
        raise ValueError("it declares a DTD or entities, which no TMVA file does") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is cut short, damaged or not XML ({error})") from None


@contextlib.contextmanager
def within(place: object) -> Iterator[None]:
    """Put `place` in front of the message of a `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def child(parent: Element, tag: str) -> Element:
    if len(found := parent.findall(tag)) != 1:
        raise ValueError(f"<{parent.tag}> must hold one <{tag}>, but has {len(found)}")
    return found[0]


def children(parent: Element, count: str, index: str | None = None) -> list[Element]:
    """The children, as many as the attribute `count` says, ordered by their attribute `index`."""
    if (declared := integer(parent, count, minimum=0)) != len(parent):
        raise ValueError(f"<{parent.tag}> declares {count}={declared}, but holds {len(parent)}")
    return list(parent) if index is None else ordered(parent, index)


def ordered(parent: Element, index: str) -> list[Element]:
    by_index = {integer(element, index, minimum=0): element for element in parent}
    if sorted(by_index) != list(range(len(parent))):
        raise ValueError(f"{index} in <{parent.tag}> must run from 0 to {len(parent) - 1}")
    return [by_index[i] for i in range(len(parent))]


def text(element: Element, name: str) -> str:
    if name not in element.attrib:
        raise ValueError(f"<{element.tag}> lacks the attribute {name}")
    return element.attrib[name]


def integer(element: Element, name: str, minimum: int = 1) -> int:
    value = text(element, name).strip()
    if not (value.isdecimal() and len(value) < 10 and minimum <= int(value) <= MOST_VALUES):
        raise _bad(element, name, f"a whole number from {minimum} to {MOST_VALUES:,}")
    return int(value)


def number(element: Element, name: str) -> float:
    value = text(element, name)
    with contextlib.suppress(ValueError):
        if math.isfinite(float(value)):
            return float(value)
    raise _bad(element, name, "a finite number")


def choice(element: Element, name: str, meanings: Mapping[str, T]) -> T:
    if (code := text(element, name).strip()) not in meanings:
        raise _bad(element, name, f"one of {', '.join(meanings)}")
    return meanings[code]


def _bad(element: Element, name: str, wanted: str) -> ValueError:
    return ValueError(f"{name} of <{element.tag}> must be {wanted}, got {element.get(name)!r:.40}")


def matrix(parent: Element, tag: str, shape: tuple[int, int], dtype: np.dtype) -> NDArray:
    """The values of a matrix. Only those that the file really holds are ever allocated."""
    element = child(parent, tag)
    names = ("rows", "cols") if "rows" in element.attrib else ("Rows", "Columns")
    if (declared := tuple(integer(element, name) for name in names)) != shape:
        raise ValueError(f"<{tag}> declares the shape {declared}, but the layer needs {shape}")
    if (size := math.prod(shape)) > MOST_VALUES:
        raise ValueError(f"<{tag}> declares {size:,} values; the limit is {MOST_VALUES:,}")
    words = "".join(element.itertext()).split(maxsplit=size)
    if len(words) != size:
        found = "more" if len(words) > size else len(words)
        raise ValueError(f"<{tag}> declares {size} values, but holds {found}")
    try:
        with np.errstate(over="ignore"):
            values = np.fromiter(map(float, words), np.float64, size).astype(dtype)
    except ValueError as error:
        raise ValueError(f"<{tag}> holds something that is no number ({error!s:.80})") from None
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        raise ValueError(f"<{tag}> holds {words[bad[0]]:.40}, which is not finite in {dtype}")
    return values.reshape(shape)


def add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})


def add_matrix(parent: Element, tag: str, values: NDArray) -> None:
    """Write enough digits to give every value back exactly."""
    form = "{:.16e}" if values.dtype == np.float64 else "{:.9e}"
    element = add(parent, tag, Rows=values.shape[0], Columns=values.shape[1])
    element.text = " ".join(map(form.format, values.ravel().tolist()))
