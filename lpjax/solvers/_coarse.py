"""Coarse rules: each builds a step that stands in for `span` steps of a chain."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._chain import Advance, Chain, indices
from lpjax.solvers._state import Index, Leaves, is_continuous, pick, put, row

Rule = Callable[[Chain, int], Advance]


def inject(chain: Chain, span: int) -> Advance:
    """A long step with the first layer's weights."""
    return _long_step(chain, span, [False] * len(chain.weights))


def mean(chain: Chain, span: int) -> Advance:
    """A long step with the averaged weights. Integers and keys are the first layer's."""
    return _long_step(chain, span, [is_continuous(x) for x in chain.weights])


def _long_step(chain: Chain, span: int, averaged: list[bool]) -> Advance:
    if chain.layer.uneven:
        averaged = [*averaged[:-1], True]  # `span` times the mean size covers the whole interval
    averages = [
        x.reshape(len(x) // span, span, *x.shape[1:]).mean(1) for x in pick(chain.weights, averaged)
    ]

    def advance(i: Index, state: Leaves) -> Leaves:
        layer = chain.first_layer(i, span)
        weights = put(row(chain.weights, layer), averaged, row(averages, layer // span))
        return chain.leap(weights, layer, span, state)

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
