"""What the keys above an array say about it, in plain containers and in Flax's."""

from typing import Any

import jax
from jax.tree_util import GetAttrKey

Keys = tuple[Any, ...]
# Weight decay spares these: biases, and the gains and offsets of a normalisation.
_BIAS_NAMES = ("b", "bias", "scale", "shift", "scale_shift")
# `nnx.Param` and `linen.Partitioned` hold their array in this attribute.
_BOX = GetAttrKey("value")


def leaf_keys(tree: Any) -> list[Keys]:
    """The keys that lead to each leaf of `tree`, or to the box that holds it."""
    paths = (path for path, _ in jax.tree.leaves_with_path(tree))
    return [tuple(map(key_of, path[:-1] if path[-1:] == (_BOX,) else path)) for path in paths]


def own_name(keys: Keys) -> str | None:
    """The name that a layer gave the leaf, which may be one of a tuple."""
    return next((key for key in reversed(keys) if isinstance(key, str)), None)


def biases(tree: Any) -> list[bool]:
    """For each leaf of `tree`, whether it counts as a bias."""
    return [own_name(keys) in _BIAS_NAMES for keys in leaf_keys(tree)]


def children(tree: Any) -> list[tuple[Any, Any]]:
    """The path entry and the value of everything directly in `tree`, empty containers included."""
    found = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
    return [(path[0], child) for path, child in found if path]


def unboxed(value: Any) -> Any:
    """What is in a Flax box, or else `value` itself."""
    inside = children(value)
    return inside[0][1] if [entry for entry, _ in inside] == [_BOX] else value


def key_of(entry: Any) -> Any:
    """The key, index or attribute name in one entry of a path."""
    return next(getattr(entry, field) for field in ("key", "idx", "name") if hasattr(entry, field))
