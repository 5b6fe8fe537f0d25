"""Coarse rules: each builds a step that stands in for `span` steps of a chain."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._chain import Advance, Chain, indices
from lpjax.solvers._state import Index, Leaves, is_continuous, row

Rule = Callable[[Chain, int], Advance]


def inject(chain: Chain, span: int) -> Advance:
    """A long step with the first layer's weights."""

    def advance(i: Index, state: Leaves) -> Leaves:
        layer = chain.first_layer(i, span)
        return chain.leap(row(chain.weights, layer), layer, span, state)

    return advance


def mean(chain: Chain, span: int) -> Advance:
    """A long step with the averaged weights. Integers and keys are the first layer's."""

    def average(x: Array) -> Array:
        grouped = x.reshape(len(x) // span, span, *x.shape[1:])
        return grouped.mean(1) if is_continuous(x) else grouped[:, 0]

    averages = [average(x) for x in chain.weights]

    def advance(i: Index, state: Leaves) -> Leaves:
        layer = chain.first_layer(i, span)
        return chain.leap(row(averages, layer // span), layer, span, state)

    return advance


def summed(chain: Chain, span: int) -> Advance:
    """Every layer's increment, all taken at the same state and added up."""

    def advance(i: Index, state: Leaves) -> Leaves:
        def increment(j: Index) -> list[Array | None]:
            after = chain.rough_step(i * span + j, state)
            return [a - u if is_continuous(u) else None for a, u in zip(after, state, strict=True)]

        if chain.schedule.vectorize:
            total = jax.tree.map(lambda x: x.sum(0), jax.vmap(increment)(indices(span)))
        else:
            total, _ = lax.scan(
                lambda total, j: (jax.tree.map(jnp.add, total, increment(j)), None),
                [jnp.zeros_like(u) if is_continuous(u) else None for u in state],
                indices(span),
            )
        return [u if t is None else u + t for u, t in zip(state, total, strict=True)]

    return advance


def identity(chain: Chain, span: int) -> Advance:
    """No layer at all: the coarse solve only adds up the fine sweep's increments."""
    return lambda i, state: state


RULES: dict[str, Rule] = {"sum": summed, "mean": mean, "inject": inject, "identity": identity}
