"""Between the pytrees of training and the plain dictionaries and lists that Orbax gives back."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from lpjax.training._placement import Placement
from lpjax.training._stacks import leaf_name


def named_leaves(tree: Any) -> dict[str, Any]:
    return {leaf_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def storable(tree: Any) -> Any:
    """Keys become their integers, and empty arrays, which Orbax refuses, become None."""
    return jax.tree.map(lambda x: _raw(x) if x.size else None, tree)


def misfit(like: Any, stored: Any) -> str | None:
    """The first difference in names or shapes between `like` and a stored tree, in words."""
    here, there = (
        {name: x.shape for name, x in named_leaves(tree).items()}
        for tree in (jax.eval_shape(storable, like), stored)
    )
    for name in here | there:
        if here.get(name) != there.get(name):
            now, then = (
                f"has shape {x[name]}" if name in x else "is absent" for x in (here, there)
            )
            return f"{name} {then} there, but {now} here"
    return None


def filled(like: Any, stored: Any, placement: Placement) -> Any:
    """The stored arrays in the containers of `like`, which they must fit."""
    arrays = named_leaves(stored)

    def fill(path: tuple[Any, ...], wanted: Any) -> Any:
        if not wanted.size:
            return placement.put(np.zeros(wanted.shape, wanted.dtype))
        x = arrays[leaf_name(path)]
        return jax.random.wrap_key_data(x, dtype=wanted.dtype) if _is_key(wanted) else x

    return jax.tree.map_with_path(fill, like)


def tuple_names(tree: Any, name: str) -> Iterator[str]:
    """The names of the tuples in `tree`, which Orbax returns as lists."""
    if type(tree) is tuple:
        yield name
    if isinstance(tree, dict | list | tuple):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from tuple_names(child, f"{name}/{key}")


def with_tuples(tree: Any, name: str, tuples: list[str]) -> Any:
    if isinstance(tree, dict):
        return {key: with_tuples(child, f"{name}/{key}", tuples) for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        children = [with_tuples(child, f"{name}/{i}", tuples) for i, child in enumerate(tree)]
        return tuple(children) if name in tuples else children
    return () if tree is None and name in tuples else tree


def _is_key(x: Any) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _raw(x: jax.Array) -> jax.Array:
    return jax.random.key_data(x) if _is_key(x) else x
