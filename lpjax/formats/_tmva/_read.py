"""Reading a weight file: its names and transformations, around its layers."""

import os
from collections import Counter, defaultdict
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import DTypeLike

from lpjax.formats._tmva import _xml
from lpjax.formats._tmva._names import NAME
from lpjax.formats._tmva._network import TMVANetwork, TMVANormalize
from lpjax.formats._tmva._read_layers import read_layers

# For each kind of quantity, its section's attribute that counts, and its own that numbers.
QUANTITIES = {
    "Variable": ("NVar", "VarIndex"),
    "Spectator": ("NSpec", "SpecIndex"),
    "Target": ("NTrgt", "TargetIndex"),
}
PRECISION = "Weight precision"  # An <Info> of our own, which ROOT passes over.

Attributes = dict[tuple[str, str], dict[str, str]]


def read_tmva(path: str | os.PathLike[str], dtype: DTypeLike | None = None) -> TMVANetwork:
    """Read the weight file of a TMVA method DL or DNN, or raise a `ValueError` that says why not.

    The weights are NumPy arrays of `dtype`: by default float32, unless `write_tmva` wrote float64.
    The file's training options are not kept. DTDs and entities are refused, and so is a file beyond
    these limits, before anything large is allocated:

    | | limit |
    |---|---|
    | the file | 128 MiB, and 524,288 elements |
    | layers | 1,024 |
    | values in a matrix, or of one example in a layer, padding included | 2²⁴ |
    | values that a convolution works on at once, for one example | 2²⁶ |
    | multiplications and comparisons for one example | 2³² |
    | heights and widths of all filters, added up | 512 |
    """
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, got {np.dtype(dtype)}")
    with open(path, "rb") as file:
        content = file.read(_xml.MOST_BYTES + 1)
    with _xml.within(f"cannot read {os.fspath(path)}"):
        return from_bytes(content, dtype)


def from_bytes(content: bytes, dtype: DTypeLike | None = None) -> TMVANetwork:
    root = _xml.parse(content)
    if root.tag != "MethodSetup":
        raise ValueError("it is no TMVA weight file, which starts with <MethodSetup>")
    method, _, title = _xml.text(root, "Method").partition("::")
    if method not in ("DL", "DNN"):
        raise ValueError(f"the method {method!r:.40} is not supported; DL and DNN are")
    info = {item.get("name"): item.get("value") for item in root.iterfind("GeneralInfo/Info")}
    if dtype is None:
        dtype = np.float64 if info.get(PRECISION) == "float64" else np.float32
    attributes = {key: value for kind in QUANTITIES for key, value in _quantities(root, kind)}
    names = {kind: tuple(name for k, name in attributes if k == kind) for kind in QUANTITIES}
    analysis = info.get("AnalysisType") or ("Regression" if names["Target"] else "Classification")
    is_regression = analysis == "Regression"
    classes = () if is_regression else _classes(root)
    if not names["Variable"] or not (names["Target"] if is_regression else classes):
        raise ValueError("it must name its variables, and its classes or targets")
    sections = _xml.children(_xml.child(root, "Transformations"), "NTransformations")
    transforms = [_normalize(section, attributes, is_regression) for section in sections]
    weights = _xml.child(root, "Weights")
    return TMVANetwork(
        *read_layers(weights, method == "DNN", np.dtype(dtype)),
        variables=names["Variable"],
        classes=classes,
        targets=names["Target"] if is_regression else (),
        output=_xml.choice(weights, "OutputFunction", _xml.OUTPUTS),
        transforms=tuple(transforms),
        title=title,
        spectators=names["Spectator"],
        attributes=attributes,
    )


def _quantities(root: Element, kind: str) -> list[tuple[tuple[str, str], dict[str, str]]]:
    if root.find(f"{kind}s") is None:
        return []
    count, index = QUANTITIES[kind]
    section = _xml.child(root, f"{kind}s")
    # ROOT counts spectators of its own making, which it does not write.
    elements = list(section) if kind == "Spectator" else _xml.children(section, count, index)
    expressions = [_xml.text(element, "Expression") for element in elements]
    total, seen, result = Counter(expressions), Counter[str](), {}
    for element, expression in zip(elements, expressions, strict=True):
        # The entries of an array share one expression.
        name = f"{expression}[{seen[expression]}]" if total[expression] > 1 else expression
        seen[expression] += 1
        own = {key: value for key, value in element.items() if key != index}
        result[kind, own.pop(NAME, name)] = own
    if len(result) < len(elements):
        raise ValueError(f"two of its {kind.lower()}s have the same name")
    return list(result.items())


def _classes(root: Element) -> tuple[str, ...]:
    elements = _xml.children(_xml.child(root, "Classes"), "NClass", "Index")
    return tuple(_xml.text(element, "Name") for element in elements)


def _normalize(transform: Element, attributes: Attributes, is_regression: bool) -> TMVANormalize:
    if (name := _xml.text(transform, "Name")) != "Normalize":
        raise ValueError(f"the transformation {name!r:.40} is not supported; only Normalize is")
    if transform.find("Selection") is None:
        raise ValueError("its Normalize has no <Selection>; that old form is not supported")
    selection = _xml.child(transform, "Selection")
    inputs, outputs = (_selected(selection, side, attributes) for side in ("Input", "Output"))
    if inputs != outputs:
        raise ValueError("a Normalize whose outputs differ from its inputs is not supported")
    if not (blocks := transform.findall("Class")):
        raise ValueError("its Normalize has no <Class> with ranges")
    # The last block pools all classes, and is the one that ROOT's Reader uses.
    ranges = _xml.ordered(_xml.child(blocks[-1], "Ranges"), "Index")
    if len(ranges) != len(inputs):
        raise ValueError(f"its Normalize has {len(ranges)} ranges for {len(inputs)} inputs")
    by_kind: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for (kind, name), element in zip(inputs, ranges, strict=True):
        by_kind[kind][name] = _xml.number(element, "Min"), _xml.number(element, "Max")
    offset = "UseOffsetOrNot" not in transform.attrib or _xml.choice(
        transform, "UseOffsetOrNot", {"UseOffset": True, "NoOffset": False}
    )
    return TMVANormalize(by_kind["Variable"], by_kind["Target"] if is_regression else {}, offset)


def _selected(selection: Element, side: str, attributes: Attributes) -> list[tuple[str, str]]:
    """The kind and name of each quantity that a transformation reads, or writes."""
    unused = defaultdict(list)
    for (kind, name), own in reversed(attributes.items()):
        unused[kind, own["Expression"]].append(name)
    result = []
    for element in _xml.children(_xml.child(selection, side), f"N{side}s"):
        kind, expression = _xml.text(element, "Type"), _xml.text(element, "Expression")
        if kind == "Spectator":
            result.append((kind, expression))
        elif unused[kind, expression]:
            result.append((kind, unused[kind, expression].pop()))
        else:
            raise ValueError(f"its Normalize selects {expression!r:.40}, unknown or twice")
    return result
