"""Checking the caller's step, and tracing it into a closed program.

Tracing turns whatever the step closes over into explicit arguments, which is how gradients reach
closures through a custom VJP.
"""

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax._varying import vary, varying_axes
from lpjax.solvers._coupling import coupling
from lpjax.solvers._devices import unsplit
from lpjax.solvers._inputs import Structure, flatten, strongly_typed
from lpjax.solvers._microbatches import Split
from lpjax.solvers._state import Leaves, PyTree, row
from lpjax.solvers._step import Operands, Step

StepFunction = Callable[[PyTree, PyTree, Any], PyTree]


def check_signature(step: Any, name: str = "step") -> None:
    if not callable(step):
        raise TypeError(f"step must be a function step(p, u, dt), not {type(step).__name__}.")
    try:
        inspect.signature(step, follow_wrapped=False).bind("p", "u", "dt")
    except ValueError:
        pass  # Some built-in callables have no signature to check.
    except TypeError as error:
        raise TypeError(
            f"{name} must be a function step(p, u, dt) of a layer's weights, the state and the "
            f"step size, in that order: {error}."
        ) from None


@dataclasses.dataclass(frozen=True)
class UserStep:
    """The caller's step, on flat arrays."""

    function: StepFunction
    weights: Structure
    state: Structure
    platform: str
    uneven: bool  # the last of the weights is the layer's step size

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
            if any(isinstance(x, jax.Ref) for x in program.consts):
                raise TypeError(
                    "step closes over a jax.Ref, but a solver may run a layer many times and in "
                    "any order. Read the ref before the solve, and keep what changes in u0."
                )
            reached = axes.union(*(aval.manual_axis_type.varying for aval in program.out_avals))
            if reached == axes:
                shared = [*map(jnp.asarray, program.consts), dt]
                return Step(program.jaxpr, self.platform, self.uneven), Operands(
                    shared, layers, state
                )
            axes = reached

    def with_stand_ins(
        self, step: Step, operands: Operands, functions: Mapping[Hashable, StepFunction]
    ) -> tuple[Step, Operands]:
        """Add the caller's coarse steps. They only speed the cycles, so they get no gradient."""
        (*closures, dt), others = operands.shared, {}
        for rule, function in functions.items():
            try:
                other, its = dataclasses.replace(self, function=function).trace(*operands[1:], dt)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"coarse={rule!r} does not suit this state: {error}") from error
            others[rule] = Step(other.jaxpr, self.platform, self.uneven, offset=len(closures))
            closures += lax.stop_gradient(its.shared[:-1])
        step = Step(step.jaxpr, self.platform, self.uneven, stand_ins=others)
        return step, operands._replace(shared=[*closures, dt])

    def coupling(self, layers: Leaves, state: Leaves, dt: Array, count: int) -> str | None:
        """Why the batch cannot be split into `count` micro-batches, or None if it can."""
        split, reasons = Split.of(state, count), []

        def look() -> None:
            weights = row(unsplit(layers), 0)
            step = lambda u: self._apply(weights, u, dt)  # noqa: E731
            reasons.append(coupling(step, state, split.batched, split.part))

        jax.eval_shape(look)
        return reasons[0]

    def _apply(self, weights: Leaves, state: Leaves, dt: Array) -> Leaves:
        if self.uneven:
            weights, dt = weights[:-1], dt * weights[-1]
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
