"""The devices that a command shares the layers among."""

import contextlib

import jax
import numpy as np
from jax.sharding import AxisType, Mesh

MOST_DEVICES = 256


def split_cpu(count: int) -> None:
    """Ask for `count` virtual CPU devices. Once JAX has started, it keeps those that it has."""
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", count)


def layer_mesh(count: int) -> Mesh | None:
    """A mesh of `count` devices, or None for one. A CPU is split into virtual ones."""
    if count > 1:
        split_cpu(count)
    return training_mesh(count, 1)


def training_mesh(layers: int, data: int) -> Mesh | None:
    """A mesh of `data` by `layers` devices, with equally many from each process; None for one."""
    if layers * data == 1:
        return None
    processes = jax.process_count()
    each = share(layers, data, processes)
    owned = [jax.local_devices(process) for process in range(processes)]
    if any(len(devices) < each for devices in owned):
        found = f"{jax.device_count()} {jax.default_backend()}"
        raise ValueError(f"{_describe(layers, data)}, but JAX has {found}.")
    chosen = [device for devices in owned for device in devices[:each]]
    shape, names = ((layers,), ("layers",)) if data == 1 else ((data, layers), ("data", "layers"))
    types = (AxisType.Auto,) * len(names)
    try:
        return jax.make_mesh(shape, names, types, devices=chosen)
    except (ValueError, NotImplementedError, AssertionError):
        # It refuses GPUs on several hosts, and some parts of a TPU slice. In the order of the
        # processes, neighbouring layers at least share a host.
        return Mesh(np.reshape(chosen, shape), names, axis_types=types)


def share(layers: int, data: int, processes: int) -> int:
    """The number of devices in each process."""
    if layers * data % processes:
        raise ValueError(f"{_describe(layers, data)} cannot be shared among {processes} processes.")
    return layers * data // processes


def _describe(layers: int, data: int) -> str:
    return f"devices={layers}" + (f" times data_parallel={data}" if data > 1 else "")
