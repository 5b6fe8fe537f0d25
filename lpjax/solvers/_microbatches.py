"""A state as a stack of micro-batches, and back."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from lpjax.solvers._state import Leaves


def batch_size(state: Leaves) -> int:
    """The number of examples, which is taken to be the length of the largest leaf."""
    largest = max(state, key=lambda x: x.size)
    return len(largest) if largest.ndim and largest.size else 1


def batched_leaves(state: Leaves) -> list[bool]:
    return [x.shape[:1] == (batch_size(state),) for x in state]


@dataclasses.dataclass(frozen=True)
class Split:
    """Micro-batch `m` holds every `count`-th example, so that a sharded batch stays sharded.

    Copies of the last example fill the gaps. Leaves with no batch axis are in every micro-batch.
    """

    count: int
    size: int
    batched: list[bool]

    @staticmethod
    def of(state: Leaves, count: int) -> "Split":
        return Split(count, batch_size(state), batched_leaves(state))

    def apart(self, state: Leaves) -> Leaves:
        def split(x: Array) -> Array:
            if missing := -self.size % self.count:
                x = jnp.pad(x, [(0, missing)] + [(0, 0)] * (x.ndim - 1), mode="edge")
            return x.reshape(len(x) // self.count, self.count, *x.shape[1:]).swapaxes(0, 1)

        return [
            split(x) if batched else jnp.broadcast_to(x, (self.count, *x.shape))
            for x, batched in zip(state, self.batched, strict=True)
        ]

    def together(self, stacks: Leaves) -> Leaves:
        def join(x: Array) -> Array:
            return x.swapaxes(0, 1).reshape(self.count * x.shape[1], *x.shape[2:])[: self.size]

        return [
            join(x) if batched else x[0] for x, batched in zip(stacks, self.batched, strict=True)
        ]
