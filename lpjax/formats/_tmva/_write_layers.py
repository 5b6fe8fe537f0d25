"""From layers to the elements of <Weights>."""

import math
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from lpjax import layers
from lpjax.formats._tmva import _xml
from lpjax.formats._tmva._network import Shape, TMVANetwork, precision
from lpjax.formats._tmva._read_layers import BATCH_NORM_MATRICES
from lpjax.models import Sequential

_CODES = {name: code for code, name in enumerate(_xml.ACTIVATIONS)}
_CODES |= {"live_relu": _CODES["relu"], "scaled_tanh": _CODES["tanh"]}
_FUNCTIONS: list[tuple[Any, str]] = [
    *((getattr(layers, name), name) for name in _CODES),
    (jax.nn.relu, "relu"),
    (jax.nn.sigmoid, "sigmoid"),
    (jnp.tanh, "tanh"),
]
_OUTPUTS = {id(getattr(m, name)): name for m in (layers, jax.nn) for name in ("softmax", "sigmoid")}


def write_layers(weights: Element, network: TMVANetwork) -> str:
    """Add the layers to `weights`. Returns the output function, which may be the last one."""
    writer = _Writer(weights, network.input_shape, precision(network.params))
    parts, output = list(_parts(network.model, network.params, network.state)), network.output
    is_flat = len(network.model.output_shape(network.input_shape)) == 1
    if output == "identity" and is_flat and (last := _OUTPUTS.get(id(parts[-1][1]))):
        parts, output = parts[:-1], last
    for name, layer, params, state in parts:
        with _xml.within(f"layer {name!r}"):
            writer.add(layer, params, state)
    writer.check_order()
    # Only as the output function does a sigmoid mark the response as a probability.
    is_response = output == "identity" and network.classes and writer.shape == (1,)
    if is_response and len(weights) and weights[-1].get("ActivationFunction") == _code("sigmoid"):
        weights[-1].set("ActivationFunction", _code("identity"))
        output = "sigmoid"
    if len(writer.shape) > 1:
        writer.reshape((math.prod(writer.shape),), "chw")
    return output


def _parts(model: Sequential, params: Any, state: Any) -> Iterator[tuple[str, Any, Any, Any]]:
    model, params = model.unshare(params)
    for before, node in zip((model.inputs[0].name, *model.names), model.nodes, strict=False):
        if node.inputs != (before,):
            raise ValueError(f"layer {node.name!r} must read the one before it, and no other")
        own = params.get(node.name, {}), state.get(node.name, {})
        if isinstance(node.layer, Sequential):
            yield from _parts(node.layer, *own)
        else:
            yield node.name, node.layer, *own


def sizes(shape: Shape) -> tuple[int, int, int]:
    """TMVA's depth, height and width."""
    if len(shape) not in (1, 3):
        raise ValueError(f"TMVA has vectors and images, but no examples of shape {shape}")
    return (1, 1, shape[0]) if len(shape) == 1 else (shape[2], shape[0], shape[1])


def _by_channel(shape: Shape) -> NDArray[np.intp]:
    """The flat indices of an example, in the order in which TMVA counts."""
    return np.moveaxis(np.arange(math.prod(shape)).reshape(shape), -1, 0).ravel()


class _Writer:
    """`order` holds, for each of TMVA's values so far, its flat index in ours of `shape`."""

    def __init__(self, weights: Element, shape: Shape, dtype: np.dtype) -> None:
        self.weights, self.shape, self.dtype = weights, shape, dtype
        self.order = _by_channel(shape)

    def add(self, layer: Any, params: Any, state: Any) -> None:
        kind = type(layer)  # A subclass may compute anything.
        if kind in (layers.Dense, layers.Classifier):
            self.dense(params["w"], params["b"], getattr(layer, "activation", "identity"))
        elif kind is layers.Conv:
            self.conv(layer, params["w"], params["b"])
        elif kind is layers.MaxPool:
            if np.any(layer.start) or layer.outputs is not None:
                raise ValueError("TMVA's pooling has no start or outputs")
            self.window("MaxPoolLayer", layer)
        elif kind in (layers.Flatten, layers.Reshape):
            self.reshape(layer.output_shape(self.shape), layer.order)
        elif kind is layers.BatchNorm:
            self.batch_norm(layer, params, state)
        elif kind is layers.Dropout:
            if not layer.inverted:
                raise ValueError("TMVA has only inverted dropout")
        elif any(layer is function for function, _ in _FUNCTIONS):
            self.activate(layer)
        else:
            raise ValueError(
                "TMVA has only Dense, Conv, MaxPool, Flatten, Reshape, BatchNorm and Dropout, the "
                f"activations {', '.join(_xml.ACTIVATIONS)}, and softmax at the end"
            )

    def dense(self, w: Any, b: Any, activation: Any) -> None:
        if len(self.shape) > 1:
            self.reshape((math.prod(self.shape),), "hwc")
        if len(w) != len(self.order):
            raise ValueError(f"its weights have {len(w)} rows for {len(self.order)} inputs")
        element = _xml.add(self.weights, "DenseLayer", Width=np.shape(w)[1])
        self.affine(element, np.asarray(w)[self.order].T, b, activation)
        self.start((np.shape(w)[1],))

    def conv(self, layer: Any, w: Any, b: Any) -> None:
        if layer.groups != 1 or layer.connections is not None or not layer.shared_bias:
            raise ValueError("TMVA's convolution has no groups, connections or unshared biases")
        output = layer.output_shape(self.shape)
        spans = (np.array(output[:2]) - 1) * layer.stride + layer.size - self.shape[:2]
        padding = {"same": np.maximum(spans, 0) // 2, "valid": 0}.get(layer.padding, layer.padding)
        element = self.window("ConvLayer", layer, padding)
        rows, columns = np.broadcast_to(padding, 2)
        element.attrib.update(
            Depth=str(layer.channels), PaddingHeight=str(rows), PaddingWidth=str(columns)
        )
        kernel = np.asarray(w).transpose(3, 2, 0, 1)
        self.affine(element, kernel.reshape(len(kernel), -1), b, layer.activation)

    def window(self, tag: str, layer: Any, padding: Any = 0) -> Element:
        self.check_order()
        output = layer.output_shape(self.shape)
        covered = (np.array(output[:2]) - 1) * layer.stride + layer.size
        if (covered != 2 * np.asarray(padding) + self.shape[:2]).any():
            raise ValueError(
                f"TMVA needs windows that cover the image {self.shape[:2]} exactly, with equal "
                "padding on both sides; change the size, the stride or the padding"
            )
        self.start(output)
        names = "FilterHeight", "FilterWidth", "StrideRows", "StrideCols"
        values = *np.broadcast_to(layer.size, 2), *np.broadcast_to(layer.stride, 2)
        return _xml.add(self.weights, tag, **dict(zip(names, values, strict=True)))

    def reshape(self, shape: Shape, order: str) -> None:
        depth, height, width = sizes(shape)
        flat = int(len(shape) == 1)
        _xml.add(
            self.weights, "ReshapeLayer", Depth=depth, Height=height, Width=width, Flattening=flat
        )
        if order == "chw":
            self.order = _by_channel(shape)[np.argsort(_by_channel(self.shape))][self.order]
        self.shape = shape

    def batch_norm(self, layer: Any, params: Any, state: Any) -> None:
        if layer.post_ops:
            raise ValueError("TMVA's batch normalisation has no post_ops")
        if not state:
            raise ValueError("its running statistics are missing from the state")
        momentum = -1.0 if layer.momentum is None else layer.momentum
        element = _xml.add(self.weights, "BatchNormLayer", Momentum=momentum, Epsilon=layer.epsilon)
        scale, shift = params["scale_shift"] if layer.use_scale_shift else (1, 0)
        if len(self.shape) > 1:
            self.check_order()
        order = self.order if len(self.shape) == 1 else slice(None)
        rows = np.broadcast_arrays(state["mean"], state["variance"], scale, shift)
        for tag, row in zip(BATCH_NORM_MATRICES, rows, strict=True):
            _xml.add_matrix(element, tag, row.astype(self.dtype)[None, order])
        if layer.fuse_relu:
            self.activate("relu")

    def activate(self, activation: Any) -> None:
        """TMVA has an activation only at the end of a layer with weights, if need be a unit one."""
        if len(self.weights) and self.weights[-1].get("ActivationFunction") == "0":
            self.weights[-1].set("ActivationFunction", _code(activation))
            return
        size = self.shape[-1]
        if size * size > _xml.MOST_VALUES:
            raise ValueError(f"an activation of {size} values must follow a Dense or a Conv")
        unit, zeros = np.eye(size), np.zeros(size)
        if len(self.shape) == 1:
            self.dense(unit, zeros, activation)
        else:
            self.conv(layers.Conv(size, 1, 1, activation), unit[None, None], zeros)

    def affine(self, element: Element, w: NDArray, b: Any, activation: Any) -> None:
        element.set("ActivationFunction", _code(activation))
        _xml.add_matrix(element, "Weights", w.astype(self.dtype))
        _xml.add_matrix(element, "Biases", np.broadcast_to(b, len(w)).astype(self.dtype)[:, None])

    def start(self, shape: Shape) -> None:
        self.shape, self.order = shape, _by_channel(shape)

    def check_order(self) -> None:
        if not np.array_equal(self.order, _by_channel(self.shape)):
            raise ValueError('TMVA needs order="chw" in a reshape that no Dense follows')


def _code(activation: Any) -> str:
    name = next((name for function, name in _FUNCTIONS if function is activation), activation)
    if not isinstance(name, str) or name not in _CODES:
        raise ValueError(f"TMVA has no activation {name!r}, only {', '.join(_xml.ACTIVATIONS)}")
    return str(_CODES[name])
