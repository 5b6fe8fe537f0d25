"""Coarse rules: each builds a step that stands in for `span` steps of a chain."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers import _options
from lpjax.solvers._chain import Advance, Chain, indices
from lpjax.solvers._downsample import Downsample
from lpjax.solvers._state import Index, Leaves, is_continuous, pick, put, row
from lpjax.solvers._tracing import StepFunction, check_signature

Rule = Callable[[Chain, int], Advance]
Coarse = str | Downsample | StepFunction  # as the caller gives it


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
    # The tapes are those of the step itself.
    step = chain.afresh if chain.layer.is_stand_in else chain.rough_step

    def advance(i: Index, state: Leaves) -> Leaves:
        total = total_increment(
            lambda j: step(i * span + j, state), span, state, chain.schedule.vectorize
        )
        return incremented(state, total)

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


def identity(chain: Chain, span: int) -> Advance:
    """No layer at all: the coarse solve only adds up the fine sweep's increments."""
    return lambda i, state: state


# "spread" differs from "sum" only in which devices take the coarsest level's layers.
RULES: dict[str, Rule] = {
    "sum": summed,
    "spread": summed,
    "mean": mean,
    "inject": inject,
    "identity": identity,
}


def checked(coarse: Any) -> Coarse:
    if coarse is Downsample:
        raise TypeError("coarse needs a rule, not its class: write Downsample().")
    if not (callable(coarse) or isinstance(coarse, Downsample)):
        return _options.one_of("coarse", coarse, RULES)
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


def stand_in(coarse: Coarse, step: StepFunction) -> StepFunction | None:
    """The function that takes the place of `step` on a coarse level, if any does."""
    if isinstance(coarse, Downsample):
        return coarse._around(step)
    return None if isinstance(coarse, str) else coarse


def coarse_step(coarse: Coarse, chain: Chain, span: int) -> Advance:
    if not isinstance(coarse, str):
        chain = dataclasses.replace(chain, layer=chain.layer.stand_ins[coarse])
    return RULES[rule_name(coarse)](chain, span)
