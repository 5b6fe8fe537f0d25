"""Coarse rules: each builds a step that stands in for `span` steps of a chain."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._core import options
from lpjax.solvers._core.chain import Advance, Chain
from lpjax.solvers._core.options import StepFunction, check_signature
from lpjax.solvers._methods.mgrit.downsample import Downsample
from lpjax.solvers._trees import Index, Leaves, indices, is_continuous, row, split_leading

# (chain, span, which of its long steps to use)
Rule = Callable[[Chain, int, Hashable], Advance]
Coarse = str | Downsample | StepFunction  # as the caller gives it


def inject(chain: Chain, span: int, stand_in: Hashable) -> Advance:
    """A long step with the first layer's weights."""
    return _long_step(chain, span, stand_in, [])


def mean(chain: Chain, span: int, stand_in: Hashable) -> Advance:
    """A long step with the averaged weights. Integers and keys are the first layer's."""
    floats = [k for k in range(chain.loop.weights) if is_continuous(chain.xs[k])]
    return _long_step(chain, span, stand_in, floats)


def _long_step(chain: Chain, span: int, stand_in: Hashable, averaged: list[int]) -> Advance:
    if chain.loop.uneven:
        averaged = [*averaged, chain.loop.weights - 1]  # `span` mean sizes cover the interval
    means = {k: split_leading(chain.xs[k], chain.length // span).mean(1) for k in averaged}
    step = chain.long_step(stand_in)

    def advance(i: Index, state: Leaves) -> Leaves:
        first = chain.inputs((i + 1) * span - 1 if chain.ring.backward else i * span)
        own = row(means, chain.first_row(i, span) // span)
        return step(span, [own.get(k, x) for k, x in enumerate(first)], state)

    return advance


def summed(chain: Chain, span: int, stand_in: Hashable) -> Advance:
    """Every layer's increment, all taken at the same state and added up."""
    step = chain.step_with if stand_in is None else functools.partial(chain.long_step(stand_in), 1)

    def advance(i: Index, state: Leaves) -> Leaves:
        def after(j: Index) -> Leaves:
            return step(chain.inputs(i * span + j), state)

        return incremented(state, total_increment(after, span, state, chain.vectorize))

    return advance


def incremented(state: Leaves, increments: list[Array | None]) -> Leaves:
    return [u if t is None else u + t for u, t in zip(state, increments, strict=True)]


def total_increment(
    after: Callable[[Index], Leaves], count: int, state: Leaves, vectorize: bool
) -> list[Array | None]:
    """The sum of `after(j) - state` for `j` below `count`; None for leaves that are not floats."""

    def increment(j: Index) -> list[Array | None]:
        return [a - u if is_continuous(u) else None for a, u in zip(after(j), state, strict=True)]

    if vectorize:
        return jax.tree.map(lambda x: x.sum(0), jax.vmap(increment)(indices(count)))
    return lax.scan(
        lambda total, j: (jax.tree.map(jnp.add, total, increment(j)), None),
        [jnp.zeros_like(u) if is_continuous(u) else None for u in state],
        indices(count),
    )[0]


def identity(chain: Chain, span: int, stand_in: Hashable) -> Advance:
    """No layer at all: the coarse solve only adds up the fine sweep's increments."""
    return lambda i, state: state


def constant(chain: Chain, span: int, stand_in: Hashable) -> Advance:
    """The same result from any state: the coarse solve only hands on the fine sweep's ends."""
    return lambda i, state: chain.typical_state


# "spread" differs from "sum" only in which devices take the coarsest level's layers.
RULES: dict[str, Rule] = {
    "sum": summed,
    "spread": summed,
    "mean": mean,
    "inject": inject,
    "identity": identity,
    "constant": constant,
}


def checked(coarse: Any) -> Coarse:
    if coarse is Downsample:
        raise TypeError("coarse needs a rule, not its class: write Downsample().")
    if not (callable(coarse) or isinstance(coarse, Downsample)):
        return options.one_of("coarse", coarse, RULES)
    if type(coarse).__hash__ is None:
        raise TypeError(f"coarse={coarse!r} cannot be hashed. Pass a function that calls it.")
    if callable(coarse):
        check_signature(coarse, "coarse")
    return coarse


def rule_name(coarse: Coarse) -> str:
    """The rule that makes a coarse step of the layers, or of their stand-ins."""
    if isinstance(coarse, Downsample):
        return coarse.rule
    return coarse if isinstance(coarse, str) else "inject"


def takes_every_layer(coarse: Coarse) -> bool:
    return RULES[rule_name(coarse)] is summed


def coarse_step(coarse: Coarse, chain: Chain, span: int) -> Advance:
    return RULES[rule_name(coarse)](chain, span, None if isinstance(coarse, str) else coarse)
