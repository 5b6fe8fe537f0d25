"""Compiling a function whose results come back as its arguments."""

from collections.abc import Callable
from typing import Any

import jax


def jit_per_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`, but arguments that lie on other devices are moved, not compiled for anew.

    With a mesh, XLA picks the layout of each result, so `jax.jit` would compile several times.
    """
    programs: dict[Any, jax.stages.Compiled] = {}

    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        key = structure, *((x.shape, x.dtype) for x in map(jax.typeof, leaves))
        if key not in programs:
            programs[key] = jax.jit(function).lower(*args).compile()
        return programs[key](*jax.device_put(args, programs[key].input_shardings[0]))

    return call
