"""The body of a loop, as a closed program on flat arrays."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.extend import core

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.caching import ByContent
from lpjax.solvers._programs.hazards import Hazards
from lpjax.solvers._trees import Leaves, cut, pick

# These make large values of small ones, and cost nothing where they are used.
_EXPANSIONS = jaxprs.names("broadcast_in_dim iota")


class Operands(NamedTuple):
    """What a step reads: the values that all steps share, the state, and its own inputs."""

    shared: list[Any]
    state: list[Any]
    xs: list[Any]


class Results(NamedTuple):
    """What a step makes: the next state, outputs that are stacked, and terms that are added up."""

    state: list[Any]
    ys: list[Any]
    sums: list[Any]


def flat(groups: tuple[list[Any], ...]) -> list[Any]:
    return [x for group in groups for x in group]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Body(ByContent):
    jaxpr: core.Jaxpr
    counts: tuple[int, int, int]  # of shared operands, leaves of the state, and ys

    @staticmethod
    def trace(function: Callable[..., Results], types: Operands) -> tuple["Body", Leaves]:
        """Trace `function(shared, state, xs)`. Also returns what it closes over.

        Those values follow the shared operands, which is how gradients reach them.
        """
        jaxpr, closure, results = jaxprs.trace(lambda *args: tuple(function(*args)), *types)
        closed, shared, rest = cut(jaxpr.invars, len(closure), len(types.shared))
        counts = len(shared) + len(closed), len(types.state), len(results[1])
        return Body(jaxpr.replace(invars=[*shared, *closed, *rest]), counts), closure

    @staticmethod
    def cut_from(jaxpr: core.Jaxpr, inputs: Operands, outputs: Results) -> "Body":
        counts = len(inputs.shared), len(inputs.state), len(outputs.ys)
        return Body(jaxprs.section(jaxpr, flat(inputs), flat(outputs)), counts)

    def __call__(self, shared: Leaves, state: Leaves, xs: Leaves) -> Results:
        """Shared operands and inputs beyond those that it was traced with are ignored."""
        own = self.inputs
        arguments = *shared[: len(own.shared)], *state, *xs[: len(own.xs)]
        return Results(*cut(jaxprs.evaluate(self.jaxpr, *arguments), *self.counts[1:]))

    @property
    def inputs(self) -> Operands:
        return Operands(*cut(self.jaxpr.invars, *self.counts[:2]))

    @property
    def outputs(self) -> Results:
        return Results(*cut(self.jaxpr.outvars, *self.counts[1:]))

    @property
    def input_types(self) -> Operands:
        return Operands(*([x.aval for x in group] for group in self.inputs))

    @property
    def output_types(self) -> Results:
        return Results(*([x.aval for x in group] for group in self.outputs))

    @functools.cached_property
    def hazards(self) -> Hazards:
        return Hazards.of(self.jaxpr, self.inputs.state)

    @functools.cached_property
    def inlined(self) -> "Body":
        """The same program with its `jit` calls written out, so that it can be cut anywhere."""
        return Body(jaxprs.inlined(self.jaxpr, jaxprs.PLAIN_CALLS), self.counts)

    @functools.cached_property
    def written_out(self) -> "Body":
        """The same with every call written out. It has lost its derivative rules."""
        return Body(jaxprs.inlined(self.jaxpr), self.counts)

    def section(self, inputs: Operands, outputs: Results) -> "Body":
        """The part of the program that computes `outputs` from `inputs`."""
        return Body.cut_from(self.jaxpr, inputs, outputs)

    def state_only(self) -> "Body":
        body = self.written_out
        return body.section(body.inputs, Results(body.outputs.state, [], []))

    def sharing(self, moved: list[bool]) -> "Body":
        """This body, with the `moved` leaves of the state leading the shared operands."""
        (shared, state, xs), after = self.inputs, self.outputs
        kept = [not x for x in moved]
        inputs = Operands([*pick(state, moved), *shared], pick(state, kept), xs)
        return self.section(inputs, after._replace(state=pick(after.state, kept)))

    def hoisted(self) -> tuple[core.Jaxpr, "Body"]:
        """The work that is the same in every step, and a body that shares its results."""
        body = self.inlined
        shared, state, xs = body.inputs
        changing = jaxprs.dependents(body.jaxpr, [*state, *xs])
        expanded = (e.outvars[0] for e in body.jaxpr.eqns if e.primitive.name in _EXPANSIONS)
        fixed = jaxprs.dependents(body.jaxpr, shared) - changing - set(expanded)
        everything = [x for x in jaxprs.reads(body.jaxpr) if x in fixed]
        rest = body.section(Operands(everything, state, xs), body.outputs)
        read = [x for x in jaxprs.reads(rest.jaxpr) if x in fixed]
        rest = body.section(Operands(read, state, xs), body.outputs)
        return jaxprs.section(body.jaxpr, shared, read), rest

    def bind(self, shared: Leaves) -> Callable[[Leaves, Leaves], Results]:
        """The step `(state, xs)`. An iteration calls it from many places, which share one trace."""
        if self.hazards.effects:
            return functools.partial(self, shared)
        before, rest = self.hoisted()
        fixed = jaxprs.evaluate(before, *shared[: len(before.invars)])
        step = jax.jit(lambda *operands: rest(*operands))
        return lambda state, xs: step(fixed, state, xs[: len(self.inputs.xs)])
