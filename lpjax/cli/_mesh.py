"""The devices that a command shares the layers among."""

import contextlib

import jax
import numpy as np
from jax.sharding import Mesh

MOST_DEVICES = 256


def split_cpu(count: int) -> None:
    """Ask for `count` virtual CPU devices. Once JAX has started, it keeps those that it has."""
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", count)


def layer_mesh(count: int) -> Mesh | None:
    """A mesh of `count` devices, or None for one. A CPU is split into virtual ones."""
    if count == 1:
        return None
    split_cpu(count)
    devices = jax.devices()
    if count > len(devices):
        raise ValueError(f"devices={count}, but JAX has {len(devices)} {devices[0].platform}.")
    return Mesh(np.array(devices[:count]), ("layers",))
