"""The forward pass of a derivative, which records what the tangent and adjoint passes read."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax

from lpjax.solvers._autodiff.linearise import Linearisation
from lpjax.solvers._autodiff.primitive import run_loop
from lpjax.solvers._core.loop import Inputs, Loop, Outputs, Pass
from lpjax.solvers._core.status import Report
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body, Operands, Results
from lpjax.solvers._programs.jaxprs import among
from lpjax.solvers._programs.workload import size_in_bytes
from lpjax.solvers._trees import Leaves, cut, pick, put, types_of
from lpjax.solvers._tuning.accelerator import in_full_precision


class Record(NamedTuple):
    operands: Operands
    stored: Leaves  # each step's tape, or the states that it is recomputed from
    guess: Leaves | None
    probe: Report | None


class Recording:
    """A loop's linearisation, and what is stored of it.

    There are three ways. With a stride, one state in several is kept. If the adjoint is split or
    vectorised, every state is kept, and the tapes are made of many at once. Otherwise each step
    writes its tape.
    """

    def __init__(self, loop: Loop, linear: Linearisation) -> None:
        assert loop.adjoint is not None
        self.loop, self.adjoint, self.linear = loop.replace(adjoint=None), loop.adjoint, linear
        # Coarse levels linearise their long steps at the states, which lead the tape.
        self.tape = linear.tape(with_state=bool(loop.long_steps) and loop.stride == 1)
        self.step = linear.cut(linear.inputs, Results(linear.outputs.state, self.tape, []))
        batches = self.step.hazards.batchable and not self.step.hazards.needs_true_states
        states = jaxprs.border(linear.jaxpr, linear.inputs.state, self.tape)
        is_less = size_in_bytes(x.aval for x in states) <= size_in_bytes(x.aval for x in self.tape)
        if batches and self.adjoint.split and is_less and loop.stride == 1 and not loop.long_steps:
            # With the states for its tape, the adjoint's own body recomputes the rest.
            self.tape = states
        self.defers = batches and self.adjoint.vectorize and not self.adjoint.split

    @property
    def changes(self) -> list[Any]:
        """For each result of the loop, the variable of its tangent in a step, or None."""
        state, ys, _ = self.linear.changes
        return state + ys + (state if self.loop.saves else [])

    def run(self, inputs: Inputs) -> tuple[Outputs, Record]:
        linear, loop = self.linear, self.loop
        operands = inputs.operands._replace(shared=[*inputs.operands.shared, *linear.closure])
        count = len(linear.outputs.ys)
        if loop.stride > 1:
            outputs = run_loop(loop.replace(keeps_states=True), Inputs(operands, inputs.guess))
            stored = outputs.results.ys[count:]
        else:
            wanted, ys = linear.inputs.state if self.defers else self.tape, linear.outputs.ys
            ys = ys + [x for x in wanted if not any(among(y, [x]) for y in ys)]
            body = linear.cut(linear.inputs, linear.outputs._replace(ys=ys))
            outputs = run_loop(loop.replace(body=body), Inputs(operands, inputs.guess))
            values = dict(zip(map(id, ys), outputs.results.ys, strict=True))
            stored = [values[id(x)] for x in wanted]
        results = outputs.results._replace(ys=outputs.results.ys[:count])
        record = Record(operands, stored, inputs.adjoint_guess, inputs.probe)
        return outputs._replace(results=results), record

    def tapes(self, shared: Leaves, weights: Leaves, stored: Leaves) -> Leaves:
        if not (self.defers and self.tape):
            return stored if self.tape or self.loop.stride > 1 else []

        def tape(state: Leaves, weights: Leaves) -> Leaves:
            return self.step(shared, state, weights).ys

        per_step = jax.vmap(tape, (0, None)) if self.loop.microbatches > 1 else tape
        each = functools.partial(jax.vmap(per_step), stored, weights)
        # These products are outside the passes, which raise the precision of their own.
        return in_full_precision(each) if self.adjoint.spacing else each()

    def long_steps(
        self,
        plan: Pass,
        shared: Leaves,
        live: list[bool],
        derive: Callable[[Callable[[Leaves], Leaves], Leaves, Leaves], Leaves],
    ) -> tuple[dict[Hashable, Body], Leaves]:
        """The long steps that `plan` needs, with the shared operands and what those close over.

        Each is `derive(long step, state, vector)`, for the `live` leaves of the state.
        """
        bodies: dict[Hashable, Any] = {}
        for rule, long in self.loop.long_steps.items():
            if not plan.spacing or rule not in (None, *plan.method._coarse_rules()):
                continue
            _, state_types, xs_types = long.input_types

            def derived(shared: Leaves, vector: Leaves, xs: Leaves, long: Body = long) -> Results:
                xs, state = cut(xs, len(long.inputs.xs))

                def of_live(values: Leaves) -> Leaves:
                    return pick(long(shared, put(state, live, values), xs).state, live)

                return Results(derive(of_live, pick(state, live), vector), [], [])

            types = Operands(types_of(shared), pick(state_types, live), xs_types + state_types)
            bodies[rule], closure = Body.trace(derived, types)
            shared = [*shared, *closure]
        return bodies, shared
