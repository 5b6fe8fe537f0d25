"""The caller's step as a closed program, and its linearisation.

Tracing turns whatever the step closes over into explicit arguments, which is how gradients reach
closures through a custom VJP.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from lpjax.solvers._devices import unsplit, vary, varying_axes
from lpjax.solvers._inputs import Structure, flatten, strongly_typed
from lpjax.solvers._state import Leaves, PyTree, is_continuous, pick, put, row

StepFunction = Callable[[PyTree, PyTree, Any], PyTree]

# Recomputing these costs less than a round trip through memory.
CHEAP_PRIMITIVES = frozenset(
    """abs add add_any and broadcast_in_dim concatenate convert_element_type copy div
    dynamic_slice eq ge gt integer_pow iota le lt max min mul ne neg not or pad pvary reshape rev
    select_n sign slice split square squeeze stop_gradient sub transpose""".split()  # noqa: SIM905
)
_COLLECTIVES = ("psum", "pmax", "pmin", "ppermute", "all_gather", "all_to_all", "reduce_scatter")


class Operands(NamedTuple):
    """The arguments of one layer. `shared` is the step's closure, followed by `dt`."""

    shared: Leaves
    weights: Leaves
    state: Leaves


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    jaxpr: core.Jaxpr
    # Which operands get a gradient; known only once the solve is being differentiated.
    wanted: Any = None

    def __call__(self, operands: Operands, span: int = 1) -> Leaves:
        """The next state, after a step of size `span * dt`."""
        *closure, dt = operands.shared
        dt = dt if span == 1 else dt * span
        return jax.core.eval_jaxpr(self.jaxpr, closure, *operands.weights, *operands.state, dt)

    def differentiated(self, shared: list[bool], weights: list[bool], state: Leaves) -> "Step":
        wanted = Operands(shared, weights, [is_continuous(x) for x in state])  # type: ignore
        return dataclasses.replace(self, wanted=wanted)

    def vjp(
        self, operands: Operands, function: Callable[[Operands], Leaves]
    ) -> tuple[Leaves, Callable[[Leaves], tuple[Operands]]]:
        """`jax.vjp` of `function`, a form of this step, for the wanted operands alone."""

        def of_wanted(wanted: Operands) -> tuple[Leaves, Leaves]:
            state = function(Operands(*map(put, operands, self.wanted, wanted)))
            return pick(state, self.wanted.state), state

        wanted = Operands(*map(pick, operands, self.wanted))
        _, pullback, state = jax.vjp(of_wanted, wanted, has_aux=True)
        return state, pullback

    def record(self, operands: Operands) -> tuple[Leaves, Leaves]:
        """The next state, and a tape of the costly intermediate values that `pull` needs."""
        state, saved, _, on_tape = self._linearise(operands)
        return state, pick(saved, on_tape)

    def pull(self, operands: Operands, tape: Leaves, cotangent: Leaves) -> Operands:
        """The cotangents of the wanted operands."""
        # The compiler drops this second forward pass, as the tape replaces its results.
        _, saved, treedef, on_tape = self._linearise(operands)
        return treedef.unflatten(put(saved, on_tape, tape))(cotangent)[0]

    def coupled_axes(self) -> frozenset[Hashable]:
        """The named axes over which the step itself communicates."""
        axes: set[Hashable] = set()
        for equation in equations(self.jaxpr):
            if equation.primitive.name.startswith(_COLLECTIVES):
                names = equation.params.get("axes", equation.params.get("axis_name"))
                axes.update(names if isinstance(names, tuple) else [names])
        return frozenset(axis for axis in axes if not isinstance(axis, int))

    def _linearise(self, operands: Operands) -> tuple[Leaves, Leaves, Any, list[bool]]:
        frugal = jax.checkpoint(lambda x: self(x), prevent_cse=False, policy=_is_costly)
        state, pullback = self.vjp(operands, frugal)
        saved, treedef = jax.tree.flatten(pullback)
        at_hand = {id(x) for x in jax.tree.leaves(operands)}
        return state, saved, treedef, [id(x) not in at_hand for x in saved]


def _is_costly(primitive: core.Primitive, *_: Any, **__: Any) -> bool:
    return primitive.name not in CHEAP_PRIMITIVES


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every equation of a program, those of nested programs included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


@dataclasses.dataclass(frozen=True)
class UserStep:
    """The caller's step, on flat arrays."""

    function: StepFunction
    weights: Structure
    state: Structure

    def settle_types(self, layers: Leaves, state: Leaves, dt: Array) -> Leaves:
        """Give Python numbers in `u0` the type that the step turns them into, as a scan does."""
        if not any(jax.typeof(x).weak_type for x in state):
            return state
        results = jax.eval_shape(lambda: self._apply(row(unsplit(layers), 0), state, dt))
        return [
            strongly_typed(x, jnp.result_type(x, result.dtype))
            for x, result in zip(state, results, strict=True)
        ]

    def preview(self, layers: Leaves, state: Leaves, dt: Array) -> tuple[Step, frozenset[Hashable]]:
        """Check the step without computing anything. Also says where its states will vary."""
        found = []

        def look() -> None:
            step, operands = self.trace(layers, state, dt)
            found.append((step, varying_axes(operands.state)))

        jax.eval_shape(look)
        return found[0]

    def trace(self, layers: Leaves, state: Leaves, dt: Array) -> tuple[Step, Operands]:
        """The closed step, and its operands with the types that it was traced for."""
        axes = varying_axes(state)
        while True:
            # Casting here keeps a sum over devices out of every layer's VJP.
            layers, state, dt = vary((layers, state, dt), axes)
            program = jax.make_jaxpr(lambda *args: self._checked(*args))(
                row(unsplit(layers), 0), state, dt
            )
            reached = axes.union(*(aval.manual_axis_type.varying for aval in program.out_avals))
            if reached == axes:
                shared = [*map(jnp.asarray, program.consts), dt]
                return Step(program.jaxpr), Operands(shared, layers, state)
            axes = reached

    def _apply(self, weights: Leaves, state: Leaves, dt: Array) -> Leaves:
        result = self.function(self.weights.build(weights), self.state.build(state), dt)
        leaves, structure = flatten(result, "the step's result")
        if structure.treedef != self.state.treedef:
            raise TypeError(
                f"step must return a state with the structure of u0, {self.state.treedef}, but "
                f"returned {structure.treedef}. Unlike the body of a scan, it returns the next "
                "state alone."
            )
        return leaves

    def _checked(self, weights: Leaves, state: Leaves, dt: Array) -> Leaves:
        results = []
        for name, old, new in zip(
            self.state.names, state, self._apply(weights, state, dt), strict=True
        ):
            if new.shape != old.shape:
                raise ValueError(
                    f"step changes the shape of {name} from {old.shape} to {new.shape}. Layers "
                    "that reshape the state belong before or after the solve."
                )
            dtype = jnp.result_type(new, old) if jax.typeof(new).weak_type else new.dtype
            if dtype != old.dtype:
                raise TypeError(
                    f"step changes the dtype of {name} from {old.dtype} to {dtype}. Give u0, "
                    "params and t_final matching dtypes, or cast the step's result."
                )
            results.append(strongly_typed(new, dtype))
        return vary(results, varying_axes(state))
