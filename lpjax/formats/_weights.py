"""The reference's weights, laid out as `lpjax.models.ResNet` wants them."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpjax.formats._config import NO_FILE, Config
from lpjax.formats._layout import sizes
from lpjax.formats._numbers import Floats, number_rows
from lpjax.formats._random import uniforms

_MOST_WEIGHTS = 2**31 - 1  # as in the reference, which counts them in an int


def initial_weights(config: Config) -> dict[str, Any]:
    """The weights that the reference starts from: its random draws, or its weights files."""
    opening, _, head = counts = sizes(config)
    if sum(counts) > _MOST_WEIGHTS:
        problem = f"with nlayers = {config.nlayers} that makes over {_MOST_WEIGHTS:,} weights"
        raise config.error("nchannels", problem)
    scales = config.weights_open_init, config.weights_init, config.weights_class_init
    flat = np.fromiter(uniforms(), float, sum(counts)) * np.repeat(scales, counts)
    if opening and config.weightsopenfile != NO_FILE:
        flat[:opening] = _read(config, "weightsopenfile", opening)
    if config.weightsclassificationfile != NO_FILE:
        flat[-head:] = _read(config, "weightsclassificationfile", head)
    return unflatten_weights(config, flat)


def _read(config: Config, key: str, count: int) -> Floats:
    path = config.file(key)
    rows = list(number_rows(path))
    found, end = sum(len(row) for _, row in rows), rows[-1][0] if rows else path
    if found != count:
        raise config.error(
            key, f"the layer has {count} weights and biases, and {found} end at {end}"
        )
    return np.concatenate([row for _, row in rows])


def unflatten_weights(config: Config, flat: ArrayLike) -> dict[str, Any]:
    """The params of `network(config)`, from all weights and biases in the reference's order."""
    flat, counts = np.asarray(flat, float), sizes(config)
    if flat.shape != (sum(counts),):
        raise ValueError(f"The network has {sum(counts)} weights, but flat has shape {flat.shape}.")
    first, stack, last = np.split(flat, np.cumsum(counts[:2]))
    depth, width, classes = config.nlayers - 2, config.nchannels, config.nclasses
    stack, head = stack.reshape(depth, -1), last[:-classes].reshape(classes, width)
    # The reference has outputs before inputs, and channels before pixels.
    if config.network_type == "dense":
        w, b = stack[:, :-1].reshape(depth, width, width).swapaxes(1, 2), stack[:, -1]
    else:
        pixels = config.nfeatures
        copies, side = width // pixels, math.isqrt(pixels)
        w = stack[:, :-pixels].reshape(depth, copies, copies, 3, 3).transpose(0, 3, 4, 2, 1)
        b = stack[:, -pixels:].reshape(depth, side, side, 1)
        head = head.reshape(classes, copies, pixels).swapaxes(1, 2).reshape(classes, width)
    return {
        "opening": {"w": first[:-1].reshape(width, -1).T, "b": first[-1]} if len(first) else {},
        "layers": {"w": w, "b": b},
        "head": {"w": head.T, "b": last[-classes:]},
    }
