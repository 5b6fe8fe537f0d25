"""Writing a weight file, always for the method DL: ROOT's Reader misreads those for DNN."""

import os
import uuid
from pathlib import Path
from xml.etree.ElementTree import Element, indent, tostring

from lpjax.formats._tmva import _xml
from lpjax.formats._tmva._names import attributes_of, check_distinct
from lpjax.formats._tmva._network import TMVANetwork, TMVANormalize, precision
from lpjax.formats._tmva._read import PRECISION, QUANTITIES, from_bytes
from lpjax.formats._tmva._write_layers import sizes, write_layers

_LOSSES = {"identity": "R", "sigmoid": "C", "softmax": "S"}


def write_tmva(path: str | os.PathLike[str], network: TMVANetwork) -> None:
    """Write `network` so that TMVA, and `read_tmva`, predict as it does.

    The weights come back exactly. If anything fails, `path` stays as it was. The method is DL.
    Dropout is left out, and an activation that follows no `Dense` or `Conv` becomes a layer with
    unit weights.

    Names are spelt as in ROOT: spaces are dropped, and "sum := a + b" has the label "sum" and the
    expression "a+b". Tabs and line breaks are dropped too, so leave those out in ROOT. A name that
    this changes is also stored whole in the attribute `Name`, which ROOT ignores and `read_tmva`
    gives back. To repair a file whose expressions hold spaces or ":=", read it and write it again.
    """
    if not isinstance(network, TMVANetwork):
        raise TypeError(
            "write_tmva needs a TMVANetwork(model, params, state, input_shape), "
            f"not a {type(network).__name__}"
        )
    with _xml.within(f"cannot write {os.fspath(path)}"):
        root = _document(network)
        indent(root)
        content = b'<?xml version="1.0"?>\n' + tostring(root, "utf-8") + b"\n"
        from_bytes(content)  # What the reader would refuse is never written.
    target = Path(path).resolve()
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        with open(draft, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _document(network: TMVANetwork) -> Element:
    root = Element("MethodSetup", Method=f"DL::{network.title}")
    kind = "Classification" if len(network.output_names) == 1 else "Multiclass"
    info = _xml.add(root, "GeneralInfo")
    for name, value in {
        "TMVA Release": "4.2.1 [262657]",
        "ROOT Release": "6.40/00 [403456]",
        "AnalysisType": "Regression" if network.targets else kind,
        PRECISION: precision(network.params),
    }.items():
        _xml.add(info, "Info", name=name, value=value)
    _xml.add(root, "Options")
    _add_quantities(root, network, "Variable", network.variables)
    _add_quantities(root, network, "Spectator", network.spectators)
    names = network.classes or ("Regression",)
    classes = _xml.add(root, "Classes", NClass=len(names))
    for index, name in enumerate(names):
        _xml.add(classes, "Class", Name=name, Index=index)
    if network.targets:
        _add_quantities(root, network, "Target", network.targets)
    transforms = _xml.add(root, "Transformations", NTransformations=len(network.transforms))
    for transform in network.transforms:
        _add_normalize(transforms, network, transform)
    _xml.add(root, "MVAPdfs")
    _add_weights(root, network)
    return root


def _add_quantities(root: Element, network: TMVANetwork, kind: str, names: tuple[str, ...]) -> None:
    count, index = QUANTITIES[kind]
    section = _xml.add(root, f"{kind}s", **{count: len(names)})
    spelled = [attributes_of(network, kind, name) for name in names]
    check_distinct(kind, names, spelled)
    for i, own in enumerate(spelled):
        _xml.add(section, kind, **{index: str(i)} | own)


def _add_normalize(parent: Element, network: TMVANetwork, transform: TMVANormalize) -> None:
    mode = "UseOffset" if transform.offset else "NoOffset"
    element = _xml.add(parent, "Transform", Name="Normalize", UseOffsetOrNot=mode)
    chosen = [
        (kind, attributes_of(network, kind, name), ranges[name])
        for kind, names, ranges in [
            ("Variable", network.variables, transform.variables),
            ("Target", network.targets, transform.targets),
        ]
        for name in names
        if name in ranges
    ]
    selection = _xml.add(element, "Selection")
    for side in "Input", "Output":
        items = _xml.add(selection, side, **{f"N{side}s": len(chosen)})
        for kind, own, _ in chosen:
            _xml.add(items, side, Type=kind, Label=own["Label"], Expression=own["Expression"])
    # ROOT expects a block for each class before the one for all, though it reads only that.
    for block in range(len(network.classes) + 1):
        ranges = _xml.add(_xml.add(element, "Class", ClassIndex=block), "Ranges")
        for index, (_, _, (low, high)) in enumerate(chosen):
            _xml.add(ranges, "Range", Index=index, Min=float(low), Max=float(high))


def _add_weights(root: Element, network: TMVANetwork) -> None:
    depth, height, width = sizes(network.input_shape)
    weights = _xml.add(
        root,
        "Weights",
        InputDepth=depth,
        InputHeight=height,
        InputWidth=width,
        BatchSize=1,  # With any other, ROOT's Reader fails on a dense network.
        BatchDepth=1,
        BatchHeight=depth,
        BatchWidth=height * width,
        Initialization="X",
        Regularization=0,
        WeightDecay=0.0,
    )
    output = write_layers(weights, network)
    (code,) = (code for code, name in _xml.OUTPUTS.items() if name == output)
    weights.attrib.update(
        NetDepth=str(len(weights)), LossFunction=_LOSSES[output], OutputFunction=code
    )
