"""A dense layer whose classes share weights along a tree."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_count
from lpjax.layers._activations import Activation, check_activation
from lpjax.layers._arguments import as_floats
from lpjax.layers._dense import Dense, dense
from lpjax.layers._gather import gather_sums
from lpjax.layers._protocols import Params, Shape
from lpjax.layers._weights import Weighted, WeightInit, has_several
from lpjax.layers.initialisers import Initialiser


def tree_dense(x: ArrayLike, w: ArrayLike, b: ArrayLike, parents: Sequence[int]) -> Array:
    """`dense`, where the weights of a class are the sum of those of its leaf and its ancestors.

    Args:
        x: Inputs (..., in).
        w: Weights (in, nodes).
        b: Anything that broadcasts to the result (..., classes).
        parents: The parent of each node, or -1 for a root. The leaves are the classes, and come
            before all other nodes.
    """
    x, w = as_floats(x, w)
    return dense(x, _class_weights(w, _as_parents(parents)), b)


def _class_weights(w: Array, parents: tuple[int, ...]) -> Array:
    if w.ndim != 2 or w.shape[1] != len(parents):
        raise ValueError(f"a tree needs weights (in, {len(parents)} nodes), got {w.shape}")
    # Whole rows are gathered much faster than columns.
    return gather_sums(0, len(parents), w.T, jnp.asarray(_paths(parents))).T


def _as_parents(parents: Sequence[int]) -> tuple[int, ...]:
    if not hasattr(parents, "__len__") or len(parents) == 0:
        raise ValueError(f"parents must list the parent of each node, got {parents!r}")
    for parent in parents:
        check_count("each of parents", parent, minimum=-1)
    return tuple(map(int, parents))


@cache
def _paths(parents: tuple[int, ...]) -> np.ndarray:
    """Column k lists leaf k and its ancestors, and then the number of nodes as a filler."""
    nodes = len(parents)
    if max(parents) >= nodes:
        raise ValueError(f"parents names node {max(parents)}, but lists only {nodes} nodes")
    leaves = sorted(set(range(nodes)) - set(parents))
    above = np.array([*parents, -1], np.int32) % (nodes + 1)
    reached = above
    for _ in range(nodes.bit_length()):
        reached = reached[reached]
    if (reached != nodes).any():
        raise ValueError(f"parents has a cycle through node {reached.min()}; give a root -1")
    if leaves[-1] != len(leaves) - 1:
        raise ValueError(
            f"the {len(leaves)} leaves must be the first nodes, but node {leaves[-1]} has no child"
        )
    rows = [np.array(leaves, np.int32)]
    while (above[rows[-1]] != nodes).any():
        rows.append(above[rows[-1]])
    return np.stack(rows)


@dataclass(frozen=True)
class TreeDense(Weighted):
    """Flattens each example, then activation(tree_dense(x, w, b, parents)).

    `weight_init` draws the leaves' weights. Those of the other nodes start at zero.
    """

    parents: tuple[int, ...]
    activation: Activation = "identity"
    _: KW_ONLY
    weight_init: WeightInit = None
    bias_init: Initialiser | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "parents", _as_parents(self.parents))
        _paths(self.parents)
        check_activation(self.activation)

    @property
    def leaf_counts(self) -> tuple[int, ...]:
        """For each node, the number of classes that use its weights."""
        return tuple(np.bincount(_paths(self.parents).ravel())[: len(self.parents)].tolist())

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        (classes,) = self.output_shape(input_shape)
        shape = (math.prod(input_shape), classes)
        params = self._draw(key, input_shape, [shape], (classes,), dtype)
        return params | {"w": jnp.pad(params["w"], [(0, 0), (0, len(self.parents) - classes)])}

    def output_shape(self, input_shape: Shape) -> Shape:
        if has_several(input_shape):
            raise ValueError(f"TreeDense takes one input, got {input_shape}; join them by concat")
        return _paths(self.parents).shape[1:]

    def apply(self, params: Any, x: Array) -> Array:
        w = _class_weights(as_floats(x, params["w"])[1], self.parents)
        return Dense(w.shape[1], self.activation).apply({"w": w, "b": params["b"]}, x)
