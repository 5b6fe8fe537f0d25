"""TMVA weight files made from the format's description, and ROOT's own samples."""

from pathlib import Path

import numpy as np
import pytest

SAMPLES = Path(__file__).parents[3] / "shared" / "layers" / "tmva"
NAMES = ["conv_maxpool", "dense_binary", "dense_regression", "multiclass_batchnorm"]
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="ROOT's sample files are absent")


def element(tag, *children, **attributes):
    pairs = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<{tag}{pairs}>{''.join(children)}</{tag}>"


def matrix(tag, values, names=("Rows", "Columns")):
    text = " ".join(map(repr, np.ravel(values).tolist()))
    return element(tag, text, **dict(zip(names, np.shape(values), strict=True)))


def affine(w, b, *names):
    w, b = np.reshape(w, (len(w), -1)), np.reshape(b, (-1, 1))
    return matrix("Weights", w, *names) + matrix("Biases", b, *names)


def dense(w, b, code=0):
    return element("DenseLayer", affine(w, b), Width=len(w), ActivationFunction=code)


def window(size, stride):
    names = "FilterHeight", "FilterWidth", "StrideRows", "StrideCols"
    return dict(zip(names, (*size, *stride), strict=True))


def conv(w, b, stride=(1, 1), padding=(0, 0), code=0):
    options = window(w.shape[2:], stride) | {"Depth": len(w), "ActivationFunction": code}
    pads = {"PaddingHeight": padding[0], "PaddingWidth": padding[1]}
    return element("ConvLayer", affine(w, b), **options, **pads)


def batch_norm(rows):
    tags = "Training-mu", "Training-variance", "Gamma", "Beta"
    matrices = (matrix(tag, [row]) for tag, row in zip(tags, rows, strict=True))
    return element("BatchNormLayer", *matrices, Momentum=-1, Epsilon=1e-4)


def normalize(selected, *blocks, **attributes):
    """`selected` holds pairs of kind and name, and each block a range for each."""
    sides = (
        element(
            side,
            *(element(side, Type=kind, Label=name, Expression=name) for kind, name in selected),
            **{f"N{side}s": len(selected)},
        )
        for side in ("Input", "Output")
    )
    ranges = (
        "".join(element("Range", Index=i, Min=a, Max=b) for i, (a, b) in enumerate(block))
        for block in blocks
    )
    classes = (element("Class", element("Ranges", r), ClassIndex=i) for i, r in enumerate(ranges))
    selection = element("Selection", *sides)
    return element("Transform", selection, *classes, Name="Normalize", **attributes)


def document(
    parts, shape, *, variables=None, classes=(), targets=(), transforms=(), output="I", method="DL"
):
    variables = variables or [f"x{i}" for i in range(np.prod(shape))]
    sizes = dict(zip(("InputDepth", "InputHeight", "InputWidth"), shape, strict=True))
    sizes = sizes | {"NetDepth": len(parts)} if method == "DL" else {"InputWidth": shape[2]}
    sizes |= {"Depth": len(parts)} if method == "DNN" else {}
    classes = classes or (["Regression"] if targets else ["Signal", "Background"])
    inputs = (
        element("Variable", VarIndex=i, Expression=name, Label=f"label{i}")
        for i, name in enumerate(variables)
    )
    outputs = (element("Target", TargetIndex=i, Expression=t) for i, t in enumerate(targets))
    kinds = (element("Class", Name=name, Index=i) for i, name in enumerate(classes))
    return element(
        "MethodSetup",
        element("Variables", *inputs, NVar=len(variables)),
        element("Classes", *kinds, NClass=len(classes)),
        element("Targets", *outputs, NTrgt=len(targets)),
        element("Transformations", *transforms, NTransformations=len(transforms)),
        element("Weights", *parts, OutputFunction=output, **sizes),
        Method=f"{method}::test",
    )
