"""Refusing, before anything is allocated, a network that is too large."""

import math
from typing import Any

import jax
import numpy as np

from lpjax import Serial, solve
from lpjax.cli._config._schema import Config
from lpjax.data import Dataset
from lpjax.data.internal import check_fits, host_memory
from lpjax.training.internal import example_of, first_params, first_statistics, forward

_SIZES = ("depth", "width", "widths", "heads", "knots", "opening_size", "opening_stride", "pool")
_UNROLLED = ("layers", "buffer", "degree")  # Each of these is compiled by itself.
_LIMITS = dict.fromkeys(_SIZES, 2**20) | dict.fromkeys(_UNROLLED, 2**8)
_COPIES = 4  # The weights, their gradient and Adam's two moments.


def check_limits(model: Any) -> None:
    """Raise if a size in the config of a model is beyond its limit."""
    for key, limit in _LIMITS.items():
        value = getattr(model, key, None)
        for size in value if isinstance(value, list) else [value]:
            if isinstance(size, int) and size > limit:
                raise ValueError(f"model.{key} is {size:,}, but the limit is {limit:,}.")


def check_memory(config: Config, dataset: Dataset) -> None:
    """Raise if the weights and one batch's states alone exceed the memory of the run's devices."""
    model, shape = config.model.build(dataset), dataset.train.inputs.shape[1:]
    batch_size = max(config.train.batch_size or len(dataset.train), 1)
    dtype = np.int32 if dataset.train.task == "tokens" else np.float32
    batch = jax.ShapeDtypeStruct((batch_size, *shape), dtype)
    advice = "Lower model.depth, model.width or train.batch_size."
    memory = _memory(config.devices * config.data_parallel)

    example = example_of(model, batch)
    params = jax.eval_shape(lambda: first_params(model, jax.random.key(0), example))
    sizes = [_COPIES * _bytes(params), _bytes(batch)]
    check_fits("Training this network", sum(sizes), advice, memory)

    def measured(step: Any, layers: Any, u0: Any, **options: Any) -> Any:
        sizes.append(len(jax.tree.leaves(layers)[0]) * _bytes(u0))
        return solve(step, layers, u0, **options)

    def outputs(params: Any, x: jax.Array) -> Any:
        state = first_statistics(model, params, example)
        return forward(model, params, state, x, None, solver=Serial(), solve=measured)[0]

    sizes.append(_bytes(jax.eval_shape(outputs, params, batch)))
    check_fits("Training this network", sum(sizes), advice, memory)


def _bytes(tree: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _memory(devices: int) -> float:
    """Virtual CPU devices share their host's memory."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return host_memory() * jax.process_count()
    return (device.memory_stats() or {}).get("bytes_limit", math.inf) * devices
