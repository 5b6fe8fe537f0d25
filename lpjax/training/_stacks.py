"""Finding the stacks in weights, statistics and an optimiser's copies of them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from lpjax.layers.internal import children, key_of, leaf_keys, own_name

# The ranks of one layer's weights. A locally connected one has a kernel at each (row, column).
MATRIX, KERNEL, LOCAL = 2, 4, 6


class Stacked(NamedTuple):
    """A stack or an ODE, by the path of the key that holds its arrays."""

    path: tuple[Any, ...]

    @property
    def key(self) -> str:
        return str(key_of(self.path[-1]))

    @property
    def has_axis(self) -> bool:
        return self.key in ("layers", "spline")


def stacks_around(
    tree: Any, path: tuple[Any, ...] = (), outer: tuple[Stacked, ...] = ()
) -> list[tuple[Stacked, ...]]:
    """For each leaf of `tree`, the stacks and ODEs that it lies in, the outermost first."""
    inside = children(tree)
    if not inside:
        return [outer] * len(jax.tree.leaves(tree))
    found = []
    for entry, child in inside:
        below = (*path, entry)
        stacks = (*outer, Stacked(below))
        holds_stack = _is_stack(child, stacks, alone=len(inside) == 1)
        found += stacks_around(child, below, stacks if holds_stack else outer)
    return found


def is_layered(stacks: tuple[Stacked, ...]) -> bool:
    """Whether axis 0 is the depth of an outermost stack, which is the one that a solver sees."""
    return bool(stacks) and stacks[0].key == "layers"


def depth_axes(stacks: tuple[Stacked, ...]) -> int:
    return sum(stack.has_axis for stack in stacks)


def _is_stack(tree: Any, stacks: tuple[Stacked, ...], alone: bool) -> bool:
    """Whether the last of `stacks`, which holds `tree`, is really one."""
    key = stacks[-1].key
    if key == "layers":
        return not _lists_layers(tree, stacks)
    # A model stores nothing beside these two, so with other keys they are a user's own names.
    return key == "spline" or (alone and key in ("shared", "field"))


def _lists_layers(tree: Any, stacks: tuple[Stacked, ...]) -> bool:
    """Whether `tree` lists separate layers, as an `nnx.Sequential` or a hand-written MLP does."""
    if not isinstance(tree, tuple | list):
        return any(isinstance(key_of(entry), int) for entry, _ in children(tree))
    # It may also be the stacked parts of one step. Then matrices and kernels have one more axis.
    leaves = leaf_keys(tree), jax.tree.leaves(tree), stacks_around(tree, stacks[-1].path, stacks)
    ranks = [
        len(np.shape(w)) - depth_axes(around)
        for keys, w, around in zip(*leaves, strict=True)
        if own_name(keys) == "w"
    ]
    return bool(ranks) and max(ranks) not in (MATRIX, KERNEL, LOCAL)
