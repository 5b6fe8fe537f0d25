"""Which input channels each group of filters reads."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from lpjax.layers._gather import gather_sums

Table = tuple[tuple[int, ...], ...]
Connections = Table | Callable[[int, int], Any]


def as_table(table: Any, channels: int | None = None) -> Table:
    """Return a table (groups, channels per group) of channel numbers as a hashable value."""
    try:
        array = np.asarray(table)
    except ValueError:  # Its rows differ in length.
        array = np.asarray(table, object)
    if array.ndim != 2 or array.size == 0 or not np.issubdtype(array.dtype, np.integer):
        raise ValueError(
            "a connection table must be integers of shape (groups, channels per group), "
            f"got {array.dtype} of shape {array.shape}"
        )
    if array.min() < 0:
        raise ValueError(f"a connection table names channel {array.min()}, but they count from 0")
    if channels is not None and array.max() >= channels:
        raise ValueError(f"a connection table names channel {array.max()} of only {channels}")
    return tuple(map(tuple, array.tolist()))


@cache  # A rule that draws at random must still give `init` and every `apply` the same table.
def table_for(connections: Connections, channels: int, groups: int) -> Table:
    """Return the table of a layer with `groups` for an input with `channels`."""
    table = as_table(
        connections(channels, groups) if callable(connections) else connections, channels
    )
    if len(table) != groups:
        raise ValueError(
            f"a connection table needs a row for each of groups={groups}, got {len(table)}"
        )
    return table


def connect(x: Array, table: Table) -> Array:
    """Lay the channels that the groups read side by side."""
    return gather_sums(3, x.shape[3], x, jnp.asarray(np.reshape(table, (1, -1)), jnp.int32))
