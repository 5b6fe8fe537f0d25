"""Moving weights, statistics and gradients between networks of different depths.

Layer n of N stands for the time from n / N to (n + 1) / N, and its value lies in the middle.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lpjax._checks import check_choice, check_count
from lpjax.training._stacks import is_layered, leaf_name, stacks_around

INTERPOLATIONS = ("constant", "linear")


def refine(
    tree: Any,
    factor: int = 2,
    *,
    interpolation: str = "constant",
    stacks: Collection[str] | None = None,
) -> Any:
    """Return the weights or statistics `tree` for a network `factor` times as deep.

    Each outermost stack, which lies below a key "layers", is interpolated along axis 0. All else
    is kept, including shared or spline weights and any stack inside them. With "constant" each
    layer is repeated; "linear" joins the layers' middles by straight lines. Integers and keys are
    always repeated. The deeper network computes nearly the same function if it has the same
    `t_final` and, for "linear", if the weights vary slowly with depth.

    For a Flax or Equinox module, give what `find_stacks` returns as `stacks`, in place of the keys.

    The numbered "layers" of an `nnx.Sequential` are not a stack. Nor is a list of separate layers
    with weights "w"; give any other such list another key. Pass weights and statistics together as
    `(params, state)`.

    Raises:
        ValueError: `tree` has arrays, but none of a stack or a `NeuralODE`.
    """
    return _resize_all(tree, factor, interpolation, stacks, lambda name, depth: depth * factor)


def restrict(
    tree: Any,
    factor: int = 2,
    *,
    interpolation: str = "constant",
    stacks: Collection[str] | None = None,
) -> Any:
    """Return the weights or statistics `tree` for a network `factor` times as shallow.

    Each new layer is the average of the old ones, weighted by the share that `refine` would give
    them of it. With "constant" that undoes `refine`. Integers and keys are the first layer's.
    """

    def shallower(name: str, depth: int) -> int:
        if depth % factor:
            raise ValueError(f"{name} has {depth} layers, which factor={factor} does not divide")
        return depth // factor

    return _resize_all(tree, factor, interpolation, stacks, shallower)


def resize_like(tree: Any, like: Any, interpolation: str) -> Any:
    """Refine or restrict each stack in `tree` to the depth that it has in `like`."""
    return jax.tree.map(lambda x, shaped: _resize(x, shaped.shape, interpolation), tree, like)


def restrict_gradient(gradient: Any, like: Any, interpolation: str) -> Any:
    """The chain rule through refinement from `like`: a sum over layers, not an average."""

    def gather(x: Array, shaped: Any) -> Array:
        return x if x.shape == shaped.shape else _gather(x, shaped.shape[0], interpolation)

    return jax.tree.map(gather, gradient, like)


def _resize_all(
    tree: Any,
    factor: int,
    interpolation: str,
    stacks: Collection[str] | None,
    new_depth: Callable[[str, int], int],
) -> Any:
    check_count("factor", factor)
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    leaves, structure = jax.tree.flatten_with_path(tree)
    around = stacks_around(tree)
    if stacks is not None:
        owners = [path if leaf_name(path) in stacks else None for path, _ in leaves]
        if leaves and all(owner is None for owner in owners):
            raise ValueError(f"tree has none of the arrays in stacks, {sorted(stacks)}")
    elif not leaves or any(around):
        owners = [outer[0].path if is_layered(outer) else None for outer in around]
    else:
        raise ValueError(
            'tree has no stack: no key "layers" holds arrays with a depth on axis 0. Name '
            "other stacks by stacks=find_stacks(...); a tree without one serves every depth"
        )
    depths: dict[Any, int] = {}

    def resize(path: tuple[Any, ...], leaf: Any, stack: Any) -> Any:
        name, shape = f"tree{jax.tree_util.keystr(path)}", jnp.shape(leaf)
        if not shape:
            raise ValueError(f"{name} is a scalar, but needs the layers on axis 0")
        if depths.setdefault(stack, shape[0]) != shape[0]:
            raise ValueError(
                f"{name} has shape {shape}, but the arrays before it in its stack have "
                f"{depths[stack]} layers on axis 0"
            )
        return _resize(leaf, (new_depth(name, shape[0]), *shape[1:]), interpolation)

    each = [
        leaf if owner is None else resize(path, leaf, owner)
        for (path, leaf), owner in zip(leaves, owners, strict=True)
    ]
    return jax.tree.unflatten(structure, each)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _resize(x: Array, shape: tuple[int, ...], interpolation: str) -> Array:
    if x.shape == shape:
        return x
    depth = shape[0]
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return x[np.arange(depth) * len(x) // depth]
    if depth > len(x):
        return _spread(x, depth, interpolation)
    return _gather(x, depth, interpolation) / _gather(jnp.ones_like(x), depth, interpolation)


def _spread(x: Array, depth: int, interpolation: str) -> Array:
    middles = (np.arange(depth) + 0.5) * len(x) / depth
    if interpolation == "constant":
        return x[middles.astype(int)]
    position = np.clip(middles - 0.5, 0, len(x) - 1)
    left, right = x[np.floor(position).astype(int)], x[np.ceil(position).astype(int)]
    share = jnp.asarray(position % 1, x.dtype).reshape(depth, *[1] * (x.ndim - 1))
    return left + share * (right - left)


def _gather(x: Array, depth: int, interpolation: str) -> Array:
    """The transpose of `_spread` from `depth` layers."""
    shallow = jax.ShapeDtypeStruct((depth, *x.shape[1:]), x.dtype)
    return jax.linear_transpose(lambda y: _spread(y, len(x), interpolation), shallow)(x)[0]
