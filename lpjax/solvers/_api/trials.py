"""Measurements on a user's own network: what a layer costs, and how many cycles it needs."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.solvers._api.gradient import Gradient, value_and_grad
from lpjax.solvers._api.measures import relative_error, timed
from lpjax.solvers._api.solve import solve
from lpjax.solvers._core.interface import Solver
from lpjax.solvers._core.options import StepFunction
from lpjax.solvers._methods.mgrit.solver import MGRIT
from lpjax.solvers._methods.serial import Serial
from lpjax.solvers._trees import PyTree, is_continuous, row

_MOST_CYCLES = 32


class LayerTimes(NamedTuple):
    """Seconds for one layer of a serial pass."""

    forward: float
    backward: float  # the state's cotangent alone
    weight_gradient: float
    batched: float  # a forward step, when all layers take theirs at once


@dataclasses.dataclass(frozen=True)
class Trials:
    step: StepFunction
    params: PyTree
    u0: PyTree
    t_final: Any
    loss: Callable[[PyTree], Array]

    def layer_times(self, depth: int, dt: Array, vectorize: bool) -> LayerTimes:
        def loss(params: PyTree, u0: PyTree) -> Array:
            return self.loss(
                solve(self.step, params, u0, t_final=self.t_final, solver=Serial()).final
            )

        def every_layer(params: PyTree, u0: PyTree) -> PyTree:
            states = jax.vmap(self.step, (0, None, None))(params, u0, dt)
            return row(jax.vmap(self.step, (0, 0, None))(params, states, dt), 0), states

        forward = self._seconds(loss) / depth
        to_input = self._seconds(jax.grad(loss, 1, allow_int=True)) / depth
        to_weights = self._seconds(jax.grad(loss, (0, 1), allow_int=True)) / depth
        batched = min(forward, self._seconds(every_layer) / depth) if vectorize else forward
        return LayerTimes(
            forward, max(to_input - forward, 0), max(to_weights - to_input, 0), batched
        )

    def cycles(self, solver: MGRIT, gradient_error: float) -> tuple[int, int] | None:
        """The forward and adjoint cycles that reach `gradient_error`, each pass causing half."""
        exact = self._gradient(Serial(), Serial())(self.params).grad
        cold, warm = (dataclasses.replace(solver, max_iterations=n) for n in (0, 1))
        counts = []
        for pair in (lambda s: (s, Serial()), lambda s: (Serial(), s)):
            result, one_more = self._gradient(*pair(cold))(self.params), self._gradient(*pair(warm))
            count = 0
            while not relative_error(result.grad, exact) <= gradient_error / 2:
                if count == _MOST_CYCLES:
                    return None
                result, count = one_more(self.params, guess=result), count + 1
            counts.append(count)
        return counts[0], counts[1]

    def _gradient(self, solver: Solver, adjoint: Solver) -> Callable[..., Gradient]:
        def loss(params: PyTree, solve: Any) -> Array:
            options = {"t_final": self.t_final, "solver": solver, "adjoint": adjoint}
            return self.loss(solve(self.step, params, self.u0, **options).final)

        return jax.jit(value_and_grad(loss))

    def _seconds(self, function: Callable[[PyTree, PyTree], Any]) -> float:
        return timed(jax.jit(function), *jax.device_put((self.params, self.u0)))[0]


def generic_loss(final: PyTree) -> Array:
    """A squared distance from a fixed target, which favours no direction of the state."""
    leaves = [x for x in jax.tree.leaves(final) if is_continuous(x)]
    misses = (x.ravel() - jnp.cos(jnp.arange(x.size)).astype(x.dtype) for x in leaves)
    return sum((jnp.sum(abs(miss) ** 2) for miss in misses), jnp.zeros(()))
