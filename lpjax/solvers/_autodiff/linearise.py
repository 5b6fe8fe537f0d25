"""A body together with its tangent, and the programs that are cut from the pair."""

import itertools
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import partial_eval

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body, Operands, Results, flat
from lpjax.solvers._programs.hazards import has_effects
from lpjax.solvers._programs.jaxprs import among
from lpjax.solvers._programs.workload import least_to_store
from lpjax.solvers._trees import Leaves, cut, is_continuous, pick, put, spread


def picked(operands: Operands, mask: Operands) -> Operands:
    return Operands(*map(pick, operands, mask))


class Linearisation:
    """Only leaves that a tangent reaches are differentiated, as in `lax.scan`.

    Attributes:
        moving: which operands have a tangent, in any step.
        closure: values that the derivative rules close over. They follow the shared operands.
        inputs, outputs: the variables of the primal part.
        tangents: the variables of the moving operands' tangents.
        changes: those of the results' tangents, with None for the leaves that have none.
    """

    changes: Results

    def __init__(self, body: Body, shared: list[Any], moving: Operands) -> None:
        types = body.input_types._replace(shared=shared)
        while True:
            self._trace(body, types, moving)
            reached = jaxprs.dependents(self.jaxpr, flat(self.tangents))
            moved = [
                a or among(x, reached)
                for a, x in zip(moving.state, self.changes.state, strict=True)
            ]
            if moved == moving.state:
                break
            moving = moving._replace(state=moved)
        self.moving, self._linear = moving, reached
        ys = [x if among(x, reached) else None for x in self.changes.ys]
        self.changes = Results(spread(moved, pick(self.changes.state, moved)), ys, [])

    def _trace(self, body: Body, types: Operands, moving: Operands) -> None:
        floats = [is_continuous(x) for x in flat(body.output_types)]

        def both(operands: Operands, tangents: Operands) -> tuple[Leaves, Leaves]:
            def of_moving(values: Operands) -> tuple[Leaves, Leaves]:
                results = flat(body(*map(put, operands, moving, values)))
                return pick(results, floats), results

            _, push, results = jax.linearize(of_moving, picked(operands, moving), has_aux=True)
            return results, push(tangents)

        tangent_types = jax.tree.map(lambda x: x.to_tangent_aval(), picked(types, moving))
        jaxpr, self.closure, _ = jaxprs.trace(both, types, tangent_types)
        self.jaxpr = jaxprs.inlined(jaxpr, jaxprs.PLAIN_CALLS)
        closed, shared, state, xs, *tangents, _ = cut(
            self.jaxpr.invars, len(self.closure), *map(len, (*types, *tangent_types))
        )
        self.inputs, self.tangents = Operands(shared + closed, state, xs), Operands(*tangents)
        outputs, changes = cut(self.jaxpr.outvars, len(floats))
        self.outputs = Results(*cut(outputs, *body.counts[1:]))
        self.changes = Results(*cut(spread(floats, changes), *body.counts[1:]))

    @property
    def needs_plain_scan(self) -> bool:
        """Derivative rules with effects, and values on the host, are left to JAX's own scan."""
        moves = any(e.primitive.name == "device_put" for e in jaxprs.equations(self.jaxpr))
        return moves or has_effects(self.jaxpr)

    def cut(self, inputs: Operands, outputs: Results) -> Body:
        return Body.cut_from(self.jaxpr, inputs, outputs)

    def tape(self, with_state: bool) -> list[core.Var]:
        """The values of a step that its tangent needs, and that are not at hand or cheap."""
        _, state, xs = self.inputs
        changing = jaxprs.dependents(self.jaxpr, [*state, *xs]) - self._linear - set(xs)
        linear = [e for e in self.jaxpr.eqns if self._linear.intersection(e.outvars)]
        needed = (x for e in linear for x in jaxprs.variables(e.invars) if x in changing)
        leading = state if with_state else []
        return leading + least_to_store(self.jaxpr, needed, changing, free=leading)

    def tangent(self, tape: list[core.Var]) -> Body:
        """The linear part. Its operands are the primal ones followed by their tangents."""
        (shared, _, xs), tangents = self.inputs, self.tangents
        inputs = Operands(shared + tangents.shared, tangents.state, xs + tape + tangents.xs)
        return self.cut(inputs, Results(*map(present, self.changes)))

    def pruned(self, tangent: Body, wanted: Results) -> tuple[Body, Operands]:
        """`tangent` with only the results that the `wanted` ones need in the end.

        Also says which operands' tangents those are computed from. A zero cotangent is not the
        same as none: zero times an infinite slope is NaN.
        """
        state, ys, _ = (
            pick(mask, has(group)) for mask, group in zip(wanted, self.changes, strict=True)
        )
        while True:
            _, used = partial_eval.dce_jaxpr(tangent.jaxpr, [*state, *ys])
            read = Operands(*cut(used, *tangent.counts[:2]))
            live = [a or b for a, b in zip(state, read.state, strict=True)]
            if live == state:
                break
            state = live
        jaxpr, _ = partial_eval.dce_jaxpr(tangent.jaxpr, [*state, *ys], instantiate=True)
        masks = []
        for moving, flags in zip(self.moving, read._replace(state=state), strict=True):
            # In each group of the tangent's operands, the tangents come last.
            masks.append(put(moving, moving, flags[len(flags) - sum(moving) :]))
        return Body(jaxpr, (*tangent.counts[:2], sum(ys))), Operands(*masks)


def present(values: list[Any]) -> list[Any]:
    return [x for x in values if x is not None]


def has(values: list[Any]) -> list[bool]:
    return [x is not None for x in values]


def of_each_step(wanted: Results) -> Results:
    """The results of a body that those of its loop need. Saved states need the state."""
    pairs = itertools.zip_longest(wanted.state, wanted.sums, fillvalue=False)
    return Results([final or saved for final, saved in pairs], wanted.ys, [])
