"""The caller's pytrees, checked and flattened into plain arrays."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._trees import Leaves, PyTree, is_continuous


@dataclasses.dataclass(frozen=True)
class Structure:
    """How to rebuild a pytree from its arrays. PRNG keys travel as their integer data."""

    treedef: Any
    names: tuple[str, ...]
    key_impls: tuple[Any, ...]

    def build(self, leaves: Leaves) -> PyTree:
        return self.treedef.unflatten(
            x if impl is None else jax.random.wrap_key_data(x, impl=impl)
            for x, impl in zip(leaves, self.key_impls, strict=True)
        )


def flatten(tree: PyTree, name: str) -> tuple[Leaves, Structure]:
    with_paths, treedef = jax.tree.flatten_with_path(tree)
    names = tuple(name + jax.tree_util.keystr(path) for path, _ in with_paths)
    arrays = [_as_array(x, leaf) for leaf, (_, x) in zip(names, with_paths, strict=True)]
    impls = tuple(jax.random.key_impl(x) if _is_key(x) else None for x in arrays)
    leaves = [jax.random.key_data(x) if _is_key(x) else x for x in arrays]
    return leaves, Structure(treedef, names, impls)


def count_layers(weights: Leaves, structure: Structure) -> int:
    if not weights:
        raise ValueError(
            "params holds no arrays, so the depth is unknown. For layers without weights of "
            "their own, pass params=jnp.arange(depth), or give times."
        )
    shapes = [x.shape for x in jax.tree.leaves(structure.build(weights))]
    for name, shape in zip(structure.names, shapes, strict=True):
        if not shape:
            raise ValueError(
                f"{name} is a scalar, but every leaf of params needs the layers on axis 0. "
                "Let the step close over values that all layers share."
            )
        if shape[0] != shapes[0][0]:
            raise ValueError(
                f"Leaves of params differ in depth: {structure.names[0]} has {shapes[0][0]} "
                f"layers on axis 0, but {name} has {shape[0]}."
            )
    if shapes[0][0] == 0:
        raise ValueError(f"{structure.names[0]} has no layers; the depth must be at least 1.")
    return shapes[0][0]


def step_size(t_final: Any, depth: int) -> Array:
    """`dt`, weakly typed unless `t_final` is a float array, so that it widens no state."""
    if t_final is None:
        return jnp.asarray(1.0)
    end = _as_array(t_final, "t_final")
    if end.ndim:
        raise ValueError(f"t_final must be a scalar, but has shape {end.shape}.")
    return jnp.asarray(float(t_final) / depth) if isinstance(t_final, int | float) else end / depth


def step_sizes(times: Any, depth: int, state: Leaves) -> Array:
    """Each layer's own `dt`, in the state's precision."""
    points = _as_array(times, "times")
    if points.shape != (depth + 1,) or not depth:
        raise ValueError(
            f"times needs one entry for each of the {depth + 1} states of {depth} layers, but has "
            f"shape {points.shape}."
        )
    floats = [jnp.finfo(x.dtype).dtype for x in state if is_continuous(x)]
    return jnp.diff(points).astype(max(floats, key=lambda d: d.itemsize, default=float))


def typed_like(x: Array, like: Any) -> Array:
    """`x` with the dtype and weakness of this abstract value."""
    if (x.dtype, jax.typeof(x).weak_type) == (like.dtype, like.weak_type):
        return x
    return lax.convert_element_type_p.bind(
        x, new_dtype=like.dtype, weak_type=like.weak_type, sharding=None
    )


def _is_key(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def _as_array(x: Any, name: str) -> Array:
    if isinstance(x, jax.Array):
        return x
    try:
        return jnp.asarray(x)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be an array or a number, not {type(x).__name__}.") from None
