"""Network layers as pure functions with hand-written VJPs.

Arrays have the batch first and the channels last. Every result has the dtype of its input.
"""

from lpjax.layers._activations import live_relu, relu, smooth_relu, tanh
from lpjax.layers._conv import Conv, conv
from lpjax.layers._dense import Classifier, Dense, dense
from lpjax.layers._losses import cross_entropy, sparse_cross_entropy
from lpjax.layers._protocols import Layer, StatefulLayer, Step
from lpjax.layers._regularisers import tikhonov, time_derivative
from lpjax.layers._replicate import Replicate
from lpjax.layers._steps import ConvStep, DenseStep
from lpjax.layers._zero_pad import ZeroPad, zero_pad

__all__ = [
    "Classifier",
    "Conv",
    "ConvStep",
    "Dense",
    "DenseStep",
    "Layer",
    "Replicate",
    "StatefulLayer",
    "Step",
    "ZeroPad",
    "conv",
    "cross_entropy",
    "dense",
    "live_relu",
    "relu",
    "smooth_relu",
    "sparse_cross_entropy",
    "tanh",
    "tikhonov",
    "time_derivative",
    "zero_pad",
]
