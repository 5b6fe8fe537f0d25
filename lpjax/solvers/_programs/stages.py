"""A body cut in three, so that only the middle has to run one step after another.

In `h = tanh(h @ w + x @ v); y = loss(h @ head)`, `x @ v` comes before, and `y` after.
"""

from typing import NamedTuple

from jax.extend import core

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body, Operands, Results, flat
from lpjax.solvers._programs.summing import Summation
from lpjax.solvers._programs.workload import least_to_store, traffic

# Not slices: on a CPU, those of a step's input keep the whole step from being vectorised.
_LEFT_IN_THE_CORE = jaxprs.names("broadcast_in_dim convert_element_type")


class Stages(NamedTuple):
    """All three read the shared operands that `once` computes from those of the body.

    Attributes:
        before: the work that does not depend on the state. Its `ys` are the inputs of `core`, and
            then what else of it `after` reads.
        core: the work that depends on the state, and that the next state depends on.
        after: the rest. Its inputs are those of the body, then the `ys` of the other two.
    """

    once: core.Jaxpr
    before: Body
    core: Body
    after: Body

    @property
    def row_bytes(self) -> int:
        """Of all the values that `before` and `after` make for one step. Most are fused away."""
        _, before, _, after = self
        made = traffic(Summation(after).each, after.inputs.xs)
        return max(made + traffic(before.jaxpr, before.inputs.xs), 1)

    @staticmethod
    def of(body: Body) -> "Stages":
        once, body = body.written_out.hoisted()
        jaxpr, (shared, state, xs), outputs = body.jaxpr, body.inputs, body.outputs
        of_state = jaxprs.dependents(jaxpr, state)
        of_inputs = jaxprs.dependents(jaxpr, xs) - of_state
        feeding = set(jaxprs.reads(jaxprs.section(jaxpr, jaxpr.invars, outputs.state)))
        sequential = (of_state & feeding).union(state)

        given = jaxprs.border(jaxpr, of_inputs, outputs.state)
        given = least_to_store(jaxpr, given, of_inputs, cheap=_LEFT_IN_THE_CORE)
        results = flat(outputs[1:])
        kept = least_to_store(jaxpr, jaxprs.border(jaxpr, sequential, results), sequential)
        rest = jaxprs.section(jaxpr, [*shared, *xs, *kept], results)
        at_hand = (of_inputs & feeding).difference(xs)
        read = jaxprs.border(rest, at_hand, results)
        early = jaxprs.variables([*given, *least_to_store(jaxpr, read, at_hand, free=given)])
        # What `before` merely passes on has a second place among the inputs of `after`.
        passed_on = [core.Var(x.aval) if x in xs else x for x in early]
        return Stages(
            once,
            body.section(Operands(shared, [], xs), Results([], early, [])),
            body.section(Operands(shared, state, given), Results(outputs.state, kept, [])),
            body.section(
                Operands(shared, [], [*xs, *passed_on, *kept]), outputs._replace(state=[])
            ),
        )
