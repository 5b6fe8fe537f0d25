"""From separate blocks to the stacked form of `nn.scan` and `nnx.vmap`, and back."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.core import meta
from flax.nnx import spmd

from lpjax.flax._alike import check_alike
from lpjax.flax._blocks import common_depth

_ADVICE = "Are these blocks stacked, with the layers on axis 0?"


def stack_blocks(blocks: Sequence[Any], *, metadata_params: Mapping[Any, Any] | None = None) -> Any:
    """Put the layers on axis 0: of one nnx module, or of one tree, such as linen's variables.

    Partitioned weights need the `metadata_params` of `nn.scan`, or the `transform_metadata` of
    `nnx.vmap`, to name the new axis.
    """
    if not isinstance(blocks, Sequence):
        raise TypeError(f"blocks must be a list, not {type(blocks).__name__}.")
    return _stack({f"blocks[{n}]": block for n, block in enumerate(blocks)}, metadata_params)


def unstack_blocks(stacked: Any, *, metadata_params: Mapping[Any, Any] | None = None) -> list[Any]:
    """Undo `stack_blocks`."""
    if not isinstance(stacked, nnx.Module):
        depth = common_depth({"stacked": stacked}, _ADVICE)
        stacked = meta.remove_axis(stacked, 0, dict(metadata_params or {}))
        return [layer_of(stacked, n) for n in range(depth)]

    graph, state = nnx.split(nnx.clone(stacked))
    if metadata_params:
        state = spmd.remove_axis(state, 0, metadata_params)
    flat = dict(nnx.to_flat_state(state))
    layers = {path: x for path, x in flat.items() if not is_scalar(x)}
    depth = common_depth({dotted("stacked", *path): x for path, x in layers.items()}, _ADVICE)
    states = (flat | {path: layer_of(x, n) for path, x in layers.items()} for n in range(depth))
    return [nnx.merge(graph, nnx.from_flat_state(state)) for state in states]


def stack_variables(
    variables: Mapping[str, Any],
    prefix: str,
    name: str,
    *,
    metadata_params: Mapping[Any, Any] | None = None,
) -> dict[str, Any]:
    """Replace linen's entries `prefix_0`, `prefix_1`, ... by one stacked entry `name`.

    They may lie at any level of `variables`. The entries beside them are kept.
    """

    def convert(entries: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
        found = [key for key in entries if re.fullmatch(rf"{re.escape(prefix)}_\d+", str(key))]
        keys = [f"{prefix}_{n}" for n in range(len(found))]
        for key in keys:
            if key not in entries:
                raise ValueError(f"{key} is missing from among {', '.join(found)}.")
        return keys, {name: _stack({k: entries[k] for k in keys}, metadata_params)} if keys else {}

    return _rewrite(variables, convert, f"{prefix}_0")


def unstack_variables(
    variables: Mapping[str, Any],
    prefix: str,
    name: str,
    *,
    metadata_params: Mapping[Any, Any] | None = None,
) -> dict[str, Any]:
    """Undo `stack_variables`, given the same arguments."""

    def convert(entries: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
        if name not in entries:
            return [], {}
        blocks = unstack_blocks(entries[name], metadata_params=metadata_params)
        return [name], {f"{prefix}_{n}": block for n, block in enumerate(blocks)}

    return _rewrite(variables, convert, name)


def stack_trees(trees: Sequence[Any]) -> Any:
    """Stack trees that are known to be alike, though their metadata may not compare equal."""
    columns = zip(*map(jax.tree.leaves, trees), strict=True)
    leaves = [jnp.stack([*map(jnp.asarray, column)]) for column in columns]
    return jax.tree.unflatten(jax.tree.structure(trees[0]), leaves)


def layer_of(tree: Any, n: int) -> Any:
    return jax.tree.map(lambda x: x[n], tree)


def is_scalar(variable: Any) -> bool:
    """In a stacked module, this marks what all layers share."""
    return all(jnp.ndim(x) == 0 for x in jax.tree.leaves(variable))


def dotted(*path: Any) -> str:
    return ".".join(map(str, path))


def _stack(blocks: Mapping[str, Any], metadata_params: Mapping[Any, Any] | None) -> Any:
    check_alike(blocks)
    first = next(iter(blocks.values()))
    if not isinstance(first, nnx.Module):
        return meta.add_axis(stack_trees([*blocks.values()]), 0, dict(metadata_params or {}))

    states = [dict(nnx.to_flat_state(nnx.state(block))) for block in blocks.values()]
    flat = {}
    for path, variable in states[0].items():
        column = [state[path] for state in states]
        owners = len({*map(id, column)})
        if owners == len(column) or not isinstance(variable, nnx.Variable):
            flat[path] = stack_trees(column)
        elif owners == 1 and is_scalar(variable):
            flat[path] = variable.copy()
        else:
            raise ValueError(
                f"Several blocks share {dotted(*path)}, and stacking would untie them. "
                "lpjax.flax.Stack runs the list as it is."
            )
    state = nnx.from_flat_state(flat)
    if metadata_params:
        state = spmd.add_axis(state, 0, metadata_params)
    return nnx.merge(nnx.graphdef(first), state)


def _rewrite(
    variables: Mapping[str, Any],
    convert: Callable[[Mapping[str, Any]], tuple[list[str], dict[str, Any]]],
    sought: str,
) -> dict[str, Any]:
    """At every level, swap the entries that `convert` names for those that it makes."""
    replaced = []

    def visit(entries: Any) -> Any:
        if not isinstance(entries, Mapping):
            return entries
        old, new = convert(entries)
        replaced.extend(old)
        rest = {key: visit(entry) for key, entry in entries.items() if key not in old}
        if taken := sorted(rest.keys() & new.keys()):
            raise ValueError(f"The variables already have an entry {taken[0]}.")
        return rest | new

    result = visit(variables)
    if not replaced:
        raise ValueError(f"The variables have no entry {sought}, at any level.")
    return result
