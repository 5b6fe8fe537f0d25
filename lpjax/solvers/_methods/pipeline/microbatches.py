"""A state as a stack of micro-batches, and back."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.solvers._devices.distribute import split_over
from lpjax.solvers._programs.workload import batch_size
from lpjax.solvers._trees import Leaves, pick


@dataclasses.dataclass(frozen=True)
class Split:
    """Micro-batch `m` holds every `count`-th example, so that a sharded batch stays sharded.

    Copies of the last example fill the gaps. Leaves with no batch axis are in every micro-batch.
    """

    count: int
    size: int
    part: int  # the examples in a micro-batch
    batched: list[bool]
    splits: list[Any]  # the explicit mesh axes, if any, that each leaf's examples are split over

    @staticmethod
    def of(state: Sequence[Any], ys: Sequence[Any], count: int) -> "Split":
        """The split of a state, and of a step's `ys` after it, given by their abstract values."""
        size, leaves = batch_size(state), [*state, *ys]
        batched = [x.shape[:1] == (size,) for x in leaves]
        splits = [x.sharding.spec[0] if b else None for x, b in zip(leaves, batched, strict=True)]
        shards = math.lcm(*(_shards(x) for x in pick(leaves, batched)))
        return Split(count, size, -(-size // (count * shards)) * shards, batched, splits)

    def apart(self, state: Leaves) -> Leaves:
        def split(x: Array, batched: bool, axes: Any) -> Array:
            if not batched:
                return jnp.broadcast_to(x, (self.count, *x.shape))
            x = split_over(x, 0, None)
            if missing := self.count * self.part - self.size:
                x = jnp.pad(x, [(0, missing)] + [(0, 0)] * (x.ndim - 1), mode="edge")
            return split_over(
                x.reshape(self.part, self.count, *x.shape[1:]).swapaxes(0, 1), 1, axes
            )

        return list(map(split, state, self.batched, self.splits))

    def together(self, final: Leaves, ys: Leaves) -> tuple[Leaves, Leaves]:
        def join(x: Array, batched: bool, axes: Any) -> Array:
            if not batched:
                return x[0]
            x = split_over(x, 1, None).swapaxes(0, 1)
            return split_over(x.reshape(self.count * self.part, *x.shape[2:])[: self.size], 0, axes)

        def join_ys(ys: Leaves) -> Leaves:
            return list(map(join, ys, self.batched[len(final) :], self.splits[len(final) :]))

        return list(map(join, final, self.batched, self.splits)), ys and jax.vmap(join_ys)(ys)


def _shards(x: Any) -> int:
    axes = x.sharding.spec[0] or ()
    return math.prod(x.sharding.mesh.shape[a] for a in (axes if type(axes) is tuple else [axes]))
