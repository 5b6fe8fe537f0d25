"""A traced step, and the linearisations of it that the adjoint needs."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
from jax.extend import core

from lpjax.solvers._cpu_kernels import with_cpu_kernels
from lpjax.solvers._state import Leaves, is_continuous, pick, put

# Recomputing these costs less than a round trip through memory. Comparisons are not among them:
# their results are smaller than the values that they would be recomputed from.
CHEAP_PRIMITIVES = frozenset(
    """abs add add_any and broadcast_in_dim concatenate convert_element_type copy div
    dynamic_slice integer_pow iota max min mul neg not or pad pvary reshape rev
    select_n sign slice split square squeeze stop_gradient sub transpose""".split()  # noqa: SIM905
)
_COLLECTIVES = (
    "axis_index",
    "psum",
    "pmax",
    "pmin",
    "ppermute",
    "all_gather",
    "all_to_all",
    "reduce_scatter",
)


class Operands(NamedTuple):
    """The arguments of one layer. `shared` is what the step closes over, followed by `dt`."""

    shared: Leaves
    weights: Leaves
    state: Leaves


class Step:
    """One layer, as a function of all that it reads.

    Args:
        uneven: the last of the weights is the layer's own step size, which `dt` multiplies.
        wanted: which operands get a gradient; known only once the solve is being differentiated.
        offset: for a stand-in, where its closure begins among the shared operands.
        stand_ins: the steps that take this one's place on coarse levels, by their coarse rule.

    Attributes:
        advance: `(operands, span=1)`, the state after a step of size `span * dt`.
        record: `(operands)`, the next state and a tape of the costly values that `pull` needs.
        pull: `(operands, tape, cotangent)`, the cotangents of the wanted operands.
        pull_afresh: `(operands, cotangent, span=1)`, the state's cotangent, without a tape.
    """

    def __init__(
        self,
        jaxpr: core.Jaxpr,
        platform: str,
        uneven: bool,
        wanted: Any = None,
        offset: int | None = None,
        stand_ins: Mapping[Hashable, "Step"] | None = None,
    ) -> None:
        self.jaxpr, self.platform, self.uneven, self.wanted = jaxpr, platform, uneven, wanted
        self.offset, self.stand_ins = offset, stand_ins or {}
        self.advance = self._traced_once(self._evaluate)
        self.record = self._traced_once(self._record)
        self.pull = self._traced_once(self._pull)
        self.pull_afresh = self._traced_once(self._pull_afresh)

    def differentiated(self, shared: list[bool], weights: list[bool], state: Leaves) -> "Step":
        wanted = Operands(shared, weights, [is_continuous(x) for x in state])  # type: ignore
        others = {k: s.differentiated(shared, weights, state) for k, s in self.stand_ins.items()}
        return Step(self.jaxpr, self.platform, self.uneven, wanted, self.offset, others)

    @property
    def is_stand_in(self) -> bool:
        return self.offset is not None

    def pull_all(self, operands: Operands, cotangents: Leaves) -> Operands:
        """`pull` for stacked layers and states at once. Shared operands get the sum."""
        every_layer = jax.vmap(self._evaluate, in_axes=(Operands(None, 0, 0),))  # type: ignore
        return self._vjp(every_layer, operands)[1](cotangents)[0]

    def coupled_axes(self) -> frozenset[Hashable]:
        """The named axes that the step itself communicates over, or reads its place on."""
        steps = self, *self.stand_ins.values()
        return frozenset().union(*(_free_axes(step.jaxpr) for step in steps))

    def _traced_once(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A cycle calls each form of the step from many places, and `jit` shares their trace."""

        def tuned(*args: Any, **options: Any) -> Any:
            bound = functools.partial(function, **options)
            return (with_cpu_kernels(bound) if self.platform == "cpu" else bound)(*args)

        return jax.jit(tuned, static_argnames="span")

    def _evaluate(self, operands: Operands, span: int = 1) -> Leaves:
        *closures, dt = operands.shared
        closure = closures[self.offset :][: len(self.jaxpr.constvars)]
        dt = dt if span == 1 else dt * span
        return jax.core.eval_jaxpr(self.jaxpr, closure, *operands.weights, *operands.state, dt)

    def _record(self, operands: Operands) -> tuple[Leaves, Leaves]:
        state, saved, _, on_tape = self._linearise(operands)
        return state, pick(saved, on_tape)

    def _pull(self, operands: Operands, tape: Leaves, cotangent: Leaves) -> Operands:
        # The compiler drops this second forward pass, as the tape replaces its results.
        _, saved, treedef, on_tape = self._linearise(operands)
        return treedef.unflatten(put(saved, on_tape, tape))(cotangent)[0]

    def _pull_afresh(self, operands: Operands, cotangent: Leaves, span: int = 1) -> Leaves:
        _, pullback = self._vjp(lambda x: self._evaluate(x, span), operands)
        return pullback(cotangent)[0].state

    def _linearise(self, operands: Operands) -> tuple[Leaves, Leaves, Any, list[bool]]:
        frugal = jax.checkpoint(lambda x: self._evaluate(x), prevent_cse=False, policy=_is_costly)
        state, pullback = self._vjp(frugal, operands)
        saved, treedef = jax.tree.flatten(pullback)
        at_hand = {id(x) for x in jax.tree.leaves(operands)}
        return state, saved, treedef, [id(x) not in at_hand for x in saved]

    def _vjp(
        self, function: Callable[[Operands], Leaves], operands: Operands
    ) -> tuple[Leaves, Callable[[Leaves], tuple[Operands]]]:
        def of_wanted(wanted: Operands) -> tuple[Leaves, Leaves]:
            state = function(Operands(*map(put, operands, self.wanted, wanted)))
            return pick(state, self.wanted.state), state

        wanted = Operands(*map(pick, operands, self.wanted))
        _, pullback, state = jax.vjp(of_wanted, wanted, has_aux=True)
        return state, pullback


def _free_axes(jaxpr: core.Jaxpr) -> set[Hashable]:
    """The axes of a program's collectives, but for those of its own `shard_map`s."""
    axes: set[Hashable] = set()
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith(_COLLECTIVES):
            names = equation.params.get("axes", equation.params.get("axis_name"))
            axes.update(names if isinstance(names, tuple) else [names])
        for inner in core.jaxprs_in_params(equation.params):
            axes |= _free_axes(inner) - set(equation.params.get("newly_manual_axes", ()))
    return {axis for axis in axes if not isinstance(axis, int)}


def _is_costly(primitive: core.Primitive, *_: Any, **__: Any) -> bool:
    return primitive.name not in CHEAP_PRIMITIVES


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every equation of a program, those of nested programs included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)
