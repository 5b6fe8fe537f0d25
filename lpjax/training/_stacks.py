"""Finding the stacks in weights, statistics and an optimiser's copies of them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from lpjax.layers.internal import children, key_of, leaf_keys, own_name
from lpjax.solvers import Serial
from lpjax.solvers.internal import stacked_leaves
from lpjax.training._modules import as_model
from lpjax.training._modules._base import Module, zero_batch
from lpjax.training._network import example_of, first_params, first_statistics, forward

# The ranks of one layer's weights. A locally connected one has a kernel at each (row, column).
MATRIX, KERNEL, LOCAL = 2, 4, 6


# The name of every weight and statistic, with its solve's `dt` if it has the layers on axis 0.
Stacks = tuple[tuple[str, float | None], ...]


def find_stacks(model: Any, inputs: Any) -> set[str]:
    """Name the weights and statistics that a solve steps through, such as "blocks/Dense_0/kernel".

    The model is traced for the batch `inputs`, and not run. It may be any that `train` takes.
    These are the arrays that `train` shards by layer, and that `time_derivative` acts on. They must
    be stacked on axis 0, and reach the solve through nothing but elementwise operations.
    """
    model = as_model(model)
    example = example_of(model, inputs)
    params = jax.eval_shape(lambda: first_params(model, jax.random.key(0), example))
    statistics = jax.eval_shape(lambda: first_statistics(model, params, example))
    return {name for name, dt in stacks_of(model, params, statistics, example) if dt is not None}


def stacks_of(model: Any, params: Any, statistics: Any, example: Any) -> Stacks:
    """Follow the arrays into the model's solves. A `Model` may also mark them by a key "layers"."""

    def outputs(weights: tuple[Any, Any]) -> Any:
        return forward(model, *weights, zero_batch(example), None, solver=Serial())[0]

    weights = jax.eval_shape(lambda both: both, (params, statistics))
    names = [leaf_name(path[1:]) for path, _ in jax.tree.leaves_with_path(weights)]
    marks = [not isinstance(model, Module) and is_layered(x) for x in stacks_around(weights)]
    found = zip(names, stacked_leaves(outputs, weights), marks, strict=True)
    return tuple((name, dt or (1.0 if is_marked else None)) for name, dt, is_marked in found)


def layered(tree: Any, stacks: Stacks | None) -> list[bool]:
    """Which leaves have the layers on axis 0. `tree` may hold copies, as an optimiser's state does.

    Without `stacks`, the keys decide.
    """
    if stacks is None:
        return [is_layered(around) for around in stacks_around(tree)]
    known = dict(stacks)

    def is_stack(path: tuple[Any, ...]) -> bool:
        endings = (leaf_name(path[start:]) for start in range(len(path) + 1))
        return next((known[name] is not None for name in endings if name in known), False)

    return [is_stack(path) for path, _ in jax.tree.leaves_with_path(tree)]


def leaf_name(path: tuple[Any, ...]) -> str:
    """A name such as "opt_state/0/mu/layers/w", which the kinds of the containers do not affect."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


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
