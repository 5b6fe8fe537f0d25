"""Finding the stacks in weights, statistics and an optimiser's copies of them."""

from typing import Any, NamedTuple

import jax

from lpjax.layers._names import children, key_of


class Stacked(NamedTuple):
    """A stack or an ODE, by the path of the key that holds its arrays."""

    path: tuple[Any, ...]

    @property
    def key(self) -> str:
        return str(key_of(self.path[-1]))

    @property
    def has_axis(self) -> bool:
        return self.key in ("layers", "spline")


def stacks_around(tree: Any, path: tuple[Any, ...] = ()) -> list[tuple[Stacked, ...]]:
    """For each leaf of `tree`, the stacks and ODEs that it lies in, the outermost first."""
    inside = children(tree)
    if not inside:
        return [()] * len(jax.tree.leaves(tree))
    found = []
    for entry, child in inside:
        below = (*path, entry)
        own = (Stacked(below),) if _holds_stack(entry, child, len(inside) == 1) else ()
        found += [own + inner for inner in stacks_around(child, below)]
    return found


def is_layered(stacks: tuple[Stacked, ...]) -> bool:
    """Whether axis 0 is the depth of an outermost stack, which is the one that a solver sees."""
    return bool(stacks) and stacks[0].key == "layers"


def _holds_stack(entry: Any, child: Any, alone: bool) -> bool:
    key = key_of(entry)
    if key == "layers":
        return not _is_numbered(child)
    # Beside other keys, these two are the names of a graph's nodes.
    return key == "spline" or (alone and key in ("shared", "field"))


def _is_numbered(child: Any) -> bool:
    """Whether `child` lists separate layers, as an `nnx.Sequential` and its state do."""
    if isinstance(child, tuple | list):  # These are the several stacked arrays of one step.
        return False
    return any(isinstance(key_of(entry), int) for entry, _ in children(child))
