"""Everything that crosses devices: the ring of layer blocks, and the way into `shard_map`."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from lpjax._varying import vary, varying_axes
from lpjax.solvers._state import Index, PyTree, is_continuous, select, zeros_like
from lpjax.solvers._wire import transmit


def manual_axes() -> tuple[Hashable, ...]:
    return tuple(jax.sharding.get_abstract_mesh().manual_axes)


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


def largest(value: Array, axes: Iterable[Hashable]) -> Array:
    names = tuple(sorted(axes, key=str))
    return lax.pmax(value, names) if names else value


@dataclasses.dataclass(frozen=True)
class Ring:
    """The devices that each hold one block of layers, in the order that a pass visits them.

    One device is a ring of one, on which nothing is communicated.
    """

    axis: str | None = None
    size: int = 1
    backward: bool = False
    # Inside a caller's `shard_map(check_vma=False)` nothing sums the gradients of shared values.
    sums_by_hand: bool = False
    wire: str | None = None  # the format of the states in `from_previous`

    def reversed(self) -> "Ring":
        return dataclasses.replace(self, backward=not self.backward)

    @property
    def position(self) -> Index:
        if self.axis is None:
            return 0
        return self.index(lax.axis_index(self.axis))

    def index(self, position: Index) -> Index:
        """The place on the mesh axis of the device at `position`, and the other way round."""
        return self.size - 1 - position if self.backward else position

    def only_at(self, position: Index, tree: PyTree) -> PyTree:
        """`tree` on one device and zeros elsewhere: one device's share of a sum."""
        return select(self.position == position, tree, zeros_like(tree))

    def from_previous(self, tree: PyTree, first: PyTree) -> PyTree:
        """The previous device's `tree`, or `first` on the first device."""
        send = functools.partial(self._send, distance=-1 if self.backward else 1)
        return select(self.position == 0, first, transmit(tree, self.wire, send))

    def relay(self, sweep: Callable[[PyTree], PyTree], start: PyTree, last: int) -> PyTree:
        """What reaches each device up to position `last` when `start` is swept through them."""
        if last == 0:
            return start
        # Every device sweeps in every turn. Idling would be no faster, and would need a branch
        # around whatever collectives the step holds.
        return lax.fori_loop(
            0, last, lambda _, state: self.from_previous(sweep(state), start), start
        )

    def roll(self, tree: PyTree, shift: int) -> PyTree:
        """`jnp.roll` along the layer axis of arrays that are split over the devices."""

        def roll_leaf(x: Array) -> Array:
            blocks, rest = divmod(shift, len(x))
            if rest == 0:
                return self._send(x, blocks)
            return jnp.concatenate(
                [self._send(x[-rest:], blocks + 1), self._send(x[:-rest], blocks)]
            )

        return jax.tree.map(roll_leaf, tree)

    def deal(self, tree: PyTree) -> PyTree:
        """Deal each device's rows out to all, like cards. The result's axes are (dealer, round)."""

        def deal_leaf(x: Array) -> Array:
            x = jnp.pad(x, [(0, -len(x) % self.size)] + [(0, 0)] * (x.ndim - 1))
            rounds = x.reshape(len(x) // self.size, self.size, *x.shape[1:])
            return lax.all_to_all(rounds.swapaxes(0, 1), self.axis, 0, 0, tiled=True)

        return jax.tree.map(deal_leaf, tree)

    def sum(self, value: Array) -> Array:
        return value if self.axis is None else lax.psum(value, self.axis)

    def max(self, value: Array) -> Array:
        return value if self.axis is None else lax.pmax(value, self.axis)

    def share(self, tree: PyTree) -> PyTree:
        """Declare that all devices use `tree`, so that its gradient is the sum of theirs."""
        if not self.sums_by_hand:
            return tree
        return jax.tree.map(lambda x: _fan_out(self.axis, x) if is_continuous(x) else x, tree)

    def total(self, tree: PyTree) -> PyTree:
        """Add up the devices' shares, leaving the same result on each."""

        def total_leaf(x: Array) -> Array:
            if self.sums_by_hand and is_continuous(x):
                return _fan_in(self.axis, x)
            return self.sum(x).astype(x.dtype)

        return jax.tree.map(total_leaf, tree)

    def _send(self, tree: PyTree, distance: int) -> PyTree:
        if distance % self.size == 0:
            return tree
        pairs = [(i, (i + distance) % self.size) for i in range(self.size)]
        return lax.ppermute(tree, self.axis, pairs)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _fan_out(axis: str | None, x: Array) -> Array:
    return x


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _fan_in(axis: str | None, x: Array) -> Array:
    return lax.psum(x, axis)


_fan_out.defvjp(lambda axis, x: (x, None), lambda axis, _, g: (lax.psum(g, axis),))
_fan_in.defvjp(lambda axis, x: (lax.psum(x, axis), None), lambda axis, _, g: (g,))

Body = Callable[[Ring, PyTree, PyTree], tuple[PyTree, PyTree]]


def distribute(
    body: Body, mesh: Mesh | None, axis: str, split: PyTree, shared: PyTree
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
    body: Body, axis: str, split: PyTree, shared: PyTree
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
