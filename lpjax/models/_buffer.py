"""Buffer layers: the first and the last of a stack, which run serially around its solve."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from lpjax._checks import check_count
from lpjax.models._stateful_solve import StatefulStep


def checked_buffer(buffer: Any, depth: int) -> tuple[int, int]:
    if not isinstance(buffer, tuple | list) or len(buffer) != 2:
        raise ValueError(f"buffer must be a pair (first, last) of counts, got {buffer!r}")
    for count in buffer:
        check_count("each count in buffer", count, minimum=0)
    if sum(buffer) >= depth:
        raise ValueError(f"buffer={tuple(buffer)} leaves none of {depth} layers to solve")
    return buffer[0], buffer[1]


def run_buffered(
    step: StatefulStep,
    layers: Any,
    u: Any,
    dt: float,
    buffer: tuple[int, int],
    solve_middle: Callable[[Any, Any], tuple[Any, Any]],
) -> tuple[Any, list[Any]]:
    """Return the last state, and what each stretch of layers writes, in their order.

    `solve_middle(layers, u)` returns the same as a scan of `step`.
    """

    def serially(layers: Any, u: Any) -> tuple[Any, Any]:
        # As in a solve, `dt` is an array, and weakly typed so that it widens no state.
        return lax.scan(lambda u, layer: step(layer, u, jnp.asarray(dt)), u, layers)

    def between(start: int, stop: int) -> Any:
        return jax.tree.map(lambda x: x[start:stop], layers) if any(buffer) else layers

    depth = len(jax.tree.leaves(layers)[0])
    edges, written = (0, buffer[0], depth - buffer[1], depth), []
    for run, start, stop in zip((serially, solve_middle, serially), edges, edges[1:], strict=False):
        if start < stop:
            u, new = run(between(start, stop), u)
            written.append(new)
    return u, written
