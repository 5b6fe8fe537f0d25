"""From the elements of <Weights> to layers. TMVA counts an image's values channel by channel."""

import math
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from lpjax import layers
from lpjax.formats._tmva import _xml
from lpjax.formats._tmva._network import Shape, working_values
from lpjax.models import Sequential

MOST_LAYERS = 1024
MOST_OPERATIONS = 2**32  # for one example
MOST_SIDES = 2**9  # the heights and widths of all filters together, which are unrolled
MOST_WORKING_VALUES = 2**26

_ACTIVATIONS = {str(code): name for code, name in enumerate(_xml.ACTIVATIONS)}
BATCH_NORM_MATRICES = ("Training-mu", "Training-variance", "Gamma", "Beta")


def read_layers(
    weights: Element, is_dnn: bool, dtype: np.dtype
) -> tuple[Sequential, dict[str, Any], dict[str, Any], Shape]:
    """Return the model, its weights, its state and the shape of its input."""
    elements = _xml.children(weights, "Depth" if is_dnn else "NetDepth")
    if not 1 <= len(elements) <= MOST_LAYERS:
        raise ValueError(f"it has {len(elements)} layers, and needs from 1 to {MOST_LAYERS}")
    shape = (_xml.integer(weights, "InputWidth"),) if is_dnn else _shape(weights, "Input")
    if len(shape) == 1 and elements[0].tag in ("ConvLayer", "MaxPoolLayer"):
        shape = (1, shape[0], 1)
    chain = _Chain(shape, dtype)
    for number, element in enumerate(elements, start=1):
        with _xml.within(f"layer {number} ({element.tag:.40})"):
            if element.tag not in _READERS:
                raise ValueError(f"this kind is not supported; {', '.join(_READERS)} are")
            _READERS[element.tag](chain, element)
    chain.to_vector()
    model = Sequential(*chain.layers)
    params, state = (
        {name: tree for name, tree in zip(model.names, trees, strict=True) if tree}
        for trees in (chain.params, chain.state)
    )
    return model, params, state, shape


class _Chain:
    """The layers so far, and the shape of their result."""

    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self.shape, self.dtype, self.operations, self.sides = shape, dtype, 0, 0
        self.layers: list[Any] = []
        self.params: list[Any] = []
        self.state: list[Any] = []

    def append(self, layer: Any, params: Any = None, state: Any = None, fan_in: int = 1) -> None:
        output = _checked("its output", layer.output_shape(self.shape))
        if working_values(layer, self.shape, output) > MOST_WORKING_VALUES:
            raise ValueError(f"it works on over {MOST_WORKING_VALUES:,} values at once, the limit")
        self.shape = output
        self.operations += math.prod(self.shape) * fan_in
        if self.operations > MOST_OPERATIONS:
            raise ValueError(f"one example takes over {MOST_OPERATIONS:,} operations, the limit")
        self.layers.append(layer)
        self.params.append(params)
        self.state.append(state)

    def to_vector(self) -> None:
        if len(self.shape) > 1:
            self.append(layers.Flatten("chw"))

    def to_image(self) -> None:
        if len(self.shape) == 1:
            self.append(layers.Reshape((1, self.shape[0], 1), "chw"))

    def affine(self, element: Element, outputs: int, inputs: int) -> tuple[Any, Any]:
        w = _xml.matrix(element, "Weights", (outputs, inputs), self.dtype)
        return w, _xml.matrix(element, "Biases", (outputs, 1), self.dtype)[:, 0]


def _dense(chain: _Chain, element: Element) -> None:
    chain.to_vector()
    if element.tag == "Layer":
        width = _xml.integer(_xml.child(element, "Weights"), "rows")
    else:
        width = _xml.integer(element, "Width")
    w, b = chain.affine(element, width, chain.shape[0])
    layer = layers.Dense(width, _xml.choice(element, "ActivationFunction", _ACTIVATIONS))
    chain.append(layer, {"w": w.T.copy(), "b": b}, fan_in=w.shape[1])


def _conv(chain: _Chain, element: Element) -> None:
    chain.to_image()
    padding = _xml.integer(element, "PaddingHeight", 0), _xml.integer(element, "PaddingWidth", 0)
    size, stride = _window(chain, element, padding)
    depth, channels = _xml.integer(element, "Depth"), chain.shape[2]
    w, b = chain.affine(element, depth, channels * math.prod(size))
    activation = _xml.choice(element, "ActivationFunction", _ACTIVATIONS)
    layer = layers.Conv(depth, size, stride, activation, padding=padding)
    kernel = w.reshape(depth, channels, *size).transpose(2, 3, 1, 0).copy()
    chain.append(layer, {"w": kernel, "b": b}, fan_in=w.shape[1])


def _max_pool(chain: _Chain, element: Element) -> None:
    chain.to_image()
    size, stride = _window(chain, element, (0, 0))
    chain.append(layers.MaxPool(size, stride), fan_in=math.prod(size))


def _reshape(chain: _Chain, element: Element) -> None:
    shape = _shape(element, "")
    if math.prod(shape) != math.prod(chain.shape):
        raise ValueError(
            f"it declares {math.prod(shape)} values, but gets {math.prod(chain.shape)}"
        )
    flat = _xml.choice(element, "Flattening", {"0": False, "1": True}) or len(shape) == 1
    chain.append(layers.Flatten("chw") if flat else layers.Reshape(shape, "chw"))


def _batch_norm(chain: _Chain, element: Element) -> None:
    *pixels, channels = chain.shape
    if channels > 1 and math.prod(pixels) > 1:
        raise ValueError(
            "batch normalisation of an image with several channels is not supported, because "
            "ROOT's CPU code does not apply it channel by channel"
        )
    mean, variance, scale, shift = (
        _xml.matrix(element, tag, (1, channels), chain.dtype)[0] for tag in BATCH_NORM_MATRICES
    )
    if (variance < 0).any():
        raise ValueError(f"<Training-variance> holds the negative value {variance.min()}")
    momentum = _xml.number(element, "Momentum")
    layer = layers.BatchNorm(momentum if momentum >= 0 else None, _xml.number(element, "Epsilon"))
    state = {"mean": mean, "variance": variance, "count": np.zeros((), np.int32)}
    chain.append(layer, {"scale_shift": np.stack([scale, shift])}, state)


_READERS = {
    "DenseLayer": _dense,
    "ConvLayer": _conv,
    "MaxPoolLayer": _max_pool,
    "ReshapeLayer": _reshape,
    "BatchNormLayer": _batch_norm,
    "Layer": _dense,
}


def _shape(element: Element, prefix: str) -> Shape:
    depth, height, width = (_xml.integer(element, prefix + n) for n in ("Depth", "Height", "Width"))
    return (width,) if depth == height == 1 else _checked("an image", (height, width, depth))


def _window(chain: _Chain, element: Element, padding: tuple[int, int]) -> tuple[Any, Any]:
    """Return the size and the stride, which must cover the padded image exactly."""
    size = _xml.integer(element, "FilterHeight"), _xml.integer(element, "FilterWidth")
    stride = _xml.integer(element, "StrideRows"), _xml.integer(element, "StrideCols")
    image = chain.shape
    padded = image[0] + 2 * padding[0], image[1] + 2 * padding[1]
    _checked("its padded input", (*padded, image[2]))
    chain.sides += sum(size)
    if chain.sides > MOST_SIDES:
        raise ValueError(f"the filters' heights and widths add up to over {MOST_SIDES}, the limit")
    if any(k > n or (n - k) % s for n, k, s in zip(padded, size, stride, strict=True)):
        raise ValueError(
            f"filters of size {size} at strides {stride} do not fit a whole number of times in "
            f"{padded} pixels, padding included"
        )
    return size, tuple(map(min, stride, padded))  # Any longer stride gives the same one window.


def _checked(what: str, shape: Shape) -> Shape:
    if math.prod(shape) > _xml.MOST_VALUES:
        raise ValueError(
            f"{what} has {math.prod(shape):,} values for one example; the limit is "
            f"{_xml.MOST_VALUES:,}"
        )
    return shape
