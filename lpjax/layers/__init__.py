"""Network layers as pure functions with hand-written VJPs.

Arrays have the batch first and the channels last. Every result has the dtype of its input.
"""

from lpjax.layers._bounded_while import WhileResult, bounded_while
from lpjax.layers._check_gradients import GradientReport, check_gradients
from lpjax.layers._combining import concat, elementwise_max, softmax, weighted_sum
from lpjax.layers._conv import Conv, conv, sparse_conv
from lpjax.layers._dense import Classifier, Dense, dense
from lpjax.layers._images._colour import rgb_to_lab, rgb_to_yuv
from lpjax.layers._images._filters import flip_horizontal, gaussian_blur, subsample
from lpjax.layers._images._pooling import AvgPool, MaxPool, avg_pool, max_abs_pool, max_pool
from lpjax.layers._images._random_crop import RandomScaleCrop, random_scale_crop
from lpjax.layers._images._random_pool import RandomPool, random_pool
from lpjax.layers._images._resize import resize_bilinear
from lpjax.layers._integrators import euler, midpoint, rk4, verlet
from lpjax.layers._local import LocallyConnected, locally_connected
from lpjax.layers._losses import cross_entropy, sparse_cross_entropy
from lpjax.layers._neurons import (
    abs,
    affine,
    bounded_relu,
    fast_tanh,
    gaussian,
    identity,
    live_relu,
    relu,
    scaled_tanh,
    sigmoid,
    smooth_relu,
    softplus,
    softsign,
    sqrt,
    square,
    tanh,
    tanh_shrink,
)
from lpjax.layers._noise import Dropout, NoisyRelu, dropout, noisy_relu
from lpjax.layers._normalisation._batch_norm import batch_norm
from lpjax.layers._normalisation._response import (
    local_contrast_norm,
    local_response_norm,
    spatial_response_norm,
    topographic_ica_loss,
)
from lpjax.layers._normalisation._running import BatchNorm
from lpjax.layers._output_losses import (
    binary_cross_entropy,
    cauchy_loss,
    gated_sum_of_squares,
    mean_squared_error,
    sum_of_squares,
)
from lpjax.layers._protocols import Layer, StatefulLayer, Step
from lpjax.layers._regularisers import l1_penalty, l2_penalty, tikhonov, time_derivative
from lpjax.layers._replicate import Replicate
from lpjax.layers._reshape import Flatten, Reshape, flatten, reshape
from lpjax.layers._scores import credit_accuracy, multiview_average, top_k_error
from lpjax.layers._steps import ConvStep, DenseStep
from lpjax.layers._subset_softmax import subset_softmax_loss
from lpjax.layers._transfer import quantize_transfer
from lpjax.layers._tree_dense import TreeDense, tree_dense
from lpjax.layers._zero_pad import ZeroPad, zero_pad

__all__ = [
    "AvgPool",
    "BatchNorm",
    "Classifier",
    "Conv",
    "ConvStep",
    "Dense",
    "DenseStep",
    "Dropout",
    "Flatten",
    "GradientReport",
    "Layer",
    "LocallyConnected",
    "MaxPool",
    "NoisyRelu",
    "RandomPool",
    "RandomScaleCrop",
    "Replicate",
    "Reshape",
    "StatefulLayer",
    "Step",
    "TreeDense",
    "WhileResult",
    "ZeroPad",
    "abs",
    "affine",
    "avg_pool",
    "batch_norm",
    "binary_cross_entropy",
    "bounded_relu",
    "bounded_while",
    "cauchy_loss",
    "check_gradients",
    "concat",
    "conv",
    "credit_accuracy",
    "cross_entropy",
    "dense",
    "dropout",
    "elementwise_max",
    "euler",
    "fast_tanh",
    "flatten",
    "flip_horizontal",
    "gated_sum_of_squares",
    "gaussian",
    "gaussian_blur",
    "identity",
    "l1_penalty",
    "l2_penalty",
    "live_relu",
    "local_contrast_norm",
    "local_response_norm",
    "locally_connected",
    "max_abs_pool",
    "max_pool",
    "mean_squared_error",
    "midpoint",
    "multiview_average",
    "noisy_relu",
    "quantize_transfer",
    "random_pool",
    "random_scale_crop",
    "relu",
    "reshape",
    "resize_bilinear",
    "rgb_to_lab",
    "rgb_to_yuv",
    "rk4",
    "scaled_tanh",
    "sigmoid",
    "smooth_relu",
    "softmax",
    "softplus",
    "softsign",
    "sparse_conv",
    "sparse_cross_entropy",
    "spatial_response_norm",
    "sqrt",
    "square",
    "subsample",
    "subset_softmax_loss",
    "sum_of_squares",
    "tanh",
    "tanh_shrink",
    "tikhonov",
    "time_derivative",
    "top_k_error",
    "topographic_ica_loss",
    "tree_dense",
    "verlet",
    "weighted_sum",
    "zero_pad",
]
