"""The ring of devices that each hold a block of steps, and every collective."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax._linear import LinearMap, linear_call
from lpjax.solvers._devices.wire import transmit
from lpjax.solvers._trees import Index, PyTree, is_continuous, select, zeros_like


def manual_axes() -> tuple[Hashable, ...]:
    return tuple(jax.sharding.get_abstract_mesh().manual_axes)


def largest(value: Array, axes: Iterable[Hashable]) -> Array:
    names = tuple(sorted(axes, key=str))
    return lax.pmax(value, names) if names else value


@dataclasses.dataclass(frozen=True)
class Ring:
    """The devices that each hold one block of steps, in the order that a pass visits them.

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
        """`jnp.roll`, in the direction of the pass, of arrays that are split into blocks."""
        shift = -shift if self.backward else shift

        def roll_leaf(x: Array) -> Array:
            blocks, rest = divmod(shift, len(x))
            if rest == 0:
                return self._send(x, blocks)
            return jnp.concatenate(
                [self._send(x[-rest:], blocks + 1), self._send(x[:-rest], blocks)]
            )

        return jax.tree.map(roll_leaf, tree)

    def interleave(self, tree: PyTree) -> PyTree:
        """Give device `d` every `size`-th row from `d` on, of each block: axes (block, row)."""

        def interleave_leaf(x: Array) -> Array:
            x = jnp.pad(x, [(0, -len(x) % self.size)] + [(0, 0)] * (x.ndim - 1))
            rounds = x.reshape(len(x) // self.size, self.size, *x.shape[1:])
            return lax.all_to_all(rounds.swapaxes(0, 1), self.axis, 0, 0, tiled=True)

        return jax.tree.map(interleave_leaf, tree)

    def sum(self, value: Array) -> Array:
        return value if self.axis is None else lax.psum(value, self.axis)

    def max(self, value: Array) -> Array:
        return value if self.axis is None else lax.pmax(value, self.axis)

    def share(self, tree: PyTree) -> PyTree:
        """Declare that all devices use `tree`, so that its gradient is the sum of theirs."""
        if not self.sums_by_hand:
            return tree
        return jax.tree.map(lambda x: _fan(self.axis, x, False) if is_continuous(x) else x, tree)

    def total(self, tree: PyTree) -> PyTree:
        """Add up the devices' shares, leaving the same result on each."""

        def total_leaf(x: Array) -> Array:
            if self.sums_by_hand and is_continuous(x):
                return _fan(self.axis, x, True)
            return self.sum(x).astype(x.dtype)

        return jax.tree.map(total_leaf, tree)

    def _send(self, tree: PyTree, distance: int) -> PyTree:
        if distance % self.size == 0:
            return tree
        pairs = [(i, (i + distance) % self.size) for i in range(self.size)]
        return lax.ppermute(tree, self.axis, pairs)


def _fan(axis: str | None, x: Any, inward: bool) -> Any:
    """A sum over the devices, or its transpose, which gives each of them the value."""
    linear = LinearMap(
        push=lambda _, xs: lax.psum(xs, axis) if inward else xs,
        pull=lambda _, xs: [_fan(axis, xs[0], not inward)],
        types=[jax.typeof(x)],
    )
    return linear_call(linear, (), [x])[0]
