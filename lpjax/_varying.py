"""Inside `shard_map`, the mesh axes along which a value may differ are part of its type."""

from collections.abc import Hashable, Iterable
from typing import Any

import jax
from jax import Array, lax


def varying_axes(tree: Any) -> frozenset[Hashable]:
    """The axes of an enclosing `shard_map` along which some leaf may differ."""
    types = (jax.typeof(x).manual_axis_type for x in jax.tree.leaves(tree))
    return frozenset().union(*(t.varying for t in types))


def vary(tree: Any, axes: Iterable[Hashable]) -> Any:
    """Mark every leaf as varying along `axes`, as loop carries and cotangents must be."""

    def cast(x: Array) -> Array:
        missing = tuple(sorted(frozenset(axes) - varying_axes(x), key=str))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(cast, tree)
