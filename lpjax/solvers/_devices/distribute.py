"""The way into `shard_map`, whatever mesh the caller is in already."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from lpjax._varying import vary, varying_axes
from lpjax.solvers._devices.ring import Ring, manual_axes
from lpjax.solvers._trees import PyTree

OnDevice = Callable[[Ring, PyTree, PyTree], tuple[PyTree, PyTree]]


def unsplit(tree: PyTree) -> PyTree:
    """Make the leading axis sliceable. Only a mesh with explicit axes forbids that."""
    return jax.tree.map(lambda x: split_over(x, 0, None), tree)


def split_over(x: Array, dimension: int, axes: Any, mesh: Any = None) -> Array:
    """`x`, with one dimension split over these explicit mesh axes, or with None over none."""
    sharding = jax.typeof(x).sharding
    spec = list(sharding.spec)
    if spec[dimension] == axes:
        return x
    spec[dimension] = axes
    return jax.reshard(x, NamedSharding(mesh or sharding.mesh, PartitionSpec(*spec)))


def distribute(
    body: OnDevice, mesh: Mesh | None, axis: str, split: PyTree, shared: PyTree
) -> tuple[PyTree, PyTree]:
    """Run `body(ring, split, shared)` on every device along `axis`.

    Each device sees its own block of the leading axis of `split`, and all of `shared`. The body
    returns blocks, which are joined, and shares, which are summed.
    """
    if mesh is None or mesh.shape[axis] == 1:
        return body(Ring(), split, shared)
    if axis in manual_axes():
        return _inside_manual_map(body, axis, split, shared)
    if manual_axes():
        raise ValueError(
            f"A solver with a mesh cannot run inside a pmap or shard_map over {manual_axes()} "
            f"alone. Make the enclosing shard_map manual over {axis!r} too, use plain jit with a "
            "sharded batch, or leave out mesh=."
        )
    ring = Ring(axis, mesh.shape[axis])

    def on_device(split: PyTree, shared: PyTree) -> tuple[PyTree, PyTree]:
        blocks, shares = body(ring, split, shared)
        return blocks, ring.total(shares)

    mesh = _typed_like_its_arrays(mesh, (split, shared))
    if mesh.axis_types[mesh.axis_names.index(axis)] == AxisType.Explicit:
        split = jax.tree.map(lambda x: split_over(x, 0, axis, mesh), split)
    specs = (PartitionSpec(axis), PartitionSpec())
    # Unchecked, so that a step written for one device needs no casts of its own.
    return jax.shard_map(
        on_device, mesh=mesh, in_specs=specs, out_specs=specs, axis_names={axis}, check_vma=False
    )(split, shared)


def _typed_like_its_arrays(mesh: Mesh, arrays: PyTree) -> Mesh:
    """The same devices, with explicit axes only where the caller's context or arrays have them."""
    in_use = [jax.typeof(x).sharding.mesh for x in jax.tree.leaves(arrays)]
    explicit = {
        name for m in (jax.sharding.get_abstract_mesh(), *in_use) for name in m.explicit_axes
    }
    types = tuple(
        AxisType.Explicit if name in explicit else AxisType.Auto for name in mesh.axis_names
    )
    return Mesh(mesh.devices, mesh.axis_names, axis_types=types)


def _inside_manual_map(
    body: OnDevice, axis: str, split: PyTree, shared: PyTree
) -> tuple[PyTree, PyTree]:
    if axis in varying_axes((split, shared)):
        raise ValueError(
            f"Inside a shard_map, solve splits the layers over {axis!r} itself, but params or u0 "
            f"already vary along that axis. Leave {axis!r} out of their in_specs."
        )
    index = lax.axis_index(axis)
    checked = varying_axes(index)
    ring = Ring(axis, lax.axis_size(axis), sums_by_hand=not checked)
    split, shared = vary(ring.share((split, shared)), checked)

    def own_block(x: Array) -> Array:
        length = len(x) // ring.size
        return lax.dynamic_slice_in_dim(x, index * length, length)

    def in_place(block: Array) -> Array:
        whole = jnp.zeros_like(block, shape=(ring.size * len(block), *block.shape[1:]))
        return lax.dynamic_update_slice_in_dim(whole, block, index * len(block), 0)

    blocks, shares = body(ring, jax.tree.map(own_block, split), shared)
    return ring.total((jax.tree.map(in_place, blocks), shares))
