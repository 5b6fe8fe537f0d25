"""A state as a stack of micro-batches, and back."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.solvers._devices import split_over
from lpjax.solvers._state import Leaves, pick


def batch_size(state: Leaves) -> int:
    """The number of examples, which is taken to be the length of the largest leaf."""
    largest = max(state, key=lambda x: x.size)
    return len(largest) if largest.ndim and largest.size else 1


@dataclasses.dataclass(frozen=True)
class Split:
    """Micro-batch `m` holds every `count`-th example, so that a sharded batch stays sharded.

    Copies of the last example fill the gaps. Leaves with no batch axis are in every micro-batch.
    With a count of 1 the state stays as it is, without an axis of micro-batches.
    """

    count: int
    size: int
    part: int  # the examples in a micro-batch
    batched: list[bool]
    splits: list[Any]  # the explicit mesh axes, if any, that each leaf's examples are split over

    @staticmethod
    def of(state: Leaves, count: int) -> "Split":
        size = batch_size(state)
        batched = [x.shape[:1] == (size,) for x in state]
        shardings = [jax.typeof(x).sharding for x in state]
        splits = [s.spec[0] if b else None for s, b in zip(shardings, batched, strict=True)]
        shards = math.lcm(*(size // _shard_length(x) for x in pick(state, batched)))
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

        return state if self.count == 1 else list(map(split, state, self.batched, self.splits))

    def together(self, stacks: Leaves) -> Leaves:
        def join(x: Array, batched: bool, axes: Any) -> Array:
            if not batched:
                return x[0]
            x = split_over(x, 1, None).swapaxes(0, 1)
            return split_over(x.reshape(self.count * self.part, *x.shape[2:])[: self.size], 0, axes)

        return stacks if self.count == 1 else list(map(join, stacks, self.batched, self.splits))

    def each_together(self, states: Leaves) -> Leaves:
        """`together` for the states of all the layers."""
        return states if self.count == 1 else jax.vmap(self.together)(states)


def _shard_length(x: Array) -> int:
    sharding = jax.typeof(x).sharding
    return len(x) if sharding.spec[0] is None else sharding.shard_shape(x.shape)[0]
