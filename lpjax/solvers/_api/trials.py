"""Measurements on a user's own network: what a layer costs, and how many cycles it needs."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.solvers._api import inputs
from lpjax.solvers._api.gradient import Gradient, value_and_grad
from lpjax.solvers._api.measures import relative_error, timed
from lpjax.solvers._api.posing import pose_solve
from lpjax.solvers._api.problem import Problem
from lpjax.solvers._api.scan import pose_scan, scan
from lpjax.solvers._api.solve import solve
from lpjax.solvers._core.interface import Solver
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
    """On the arguments of `solve`."""

    step: Callable[..., Any]
    params: PyTree
    u0: PyTree
    t_final: Any
    loss: Callable[[PyTree], Array]
    times: Any = None

    names: ClassVar[tuple[str, ...]] = ("params", "u0", "t_final", "times")

    @property
    def arrays(self) -> dict[str, PyTree]:
        """The arguments that hold arrays, by the caller's names for them."""
        return dict(zip(self.names, (self.params, self.u0, self.t_final, self.times), strict=False))

    def pose(self, params: PyTree, u0: PyTree, t_final: Any = None, times: Any = None) -> Problem:
        """The serial solve, on stand-ins for `arrays`."""
        return pose_solve(self.step, params, u0, t_final=t_final, times=times, solver=Serial())

    def layer_times(self, depth: int, vectorize: bool) -> LayerTimes:
        dt = inputs.step_size(self.t_final, depth)

        def loss(params: PyTree, u0: PyTree) -> Array:
            return self._loss(params, u0, solve, scan, solver=Serial())

        def every_layer(params: PyTree, u0: PyTree) -> PyTree:
            states = jax.vmap(self._layer, (0, None, None))(params, u0, dt)
            return row(jax.vmap(self._layer, (0, 0, None))(params, states, dt), 0), states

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

    def _layer(self, p: PyTree, u: PyTree, dt: Array) -> PyTree:
        return self.step(p, u, dt)

    def _loss(self, params: PyTree, u0: PyTree, solve: Any, scan: Any, **solvers: Solver) -> Array:
        solution = solve(self.step, params, u0, t_final=self.t_final, times=self.times, **solvers)
        return self.loss(solution.final)

    def _gradient(self, solver: Solver, adjoint: Solver) -> Callable[..., Gradient]:
        def loss(params: PyTree, solve: Any, scan: Any) -> Array:
            return self._loss(params, self.u0, solve, scan, solver=solver, adjoint=adjoint)

        return jax.jit(value_and_grad(loss))

    def _seconds(self, function: Callable[[PyTree, PyTree], Any]) -> float:
        return timed(jax.jit(function), *jax.device_put((self.params, self.u0)))[0]


@dataclasses.dataclass(frozen=True)
class ScanTrials(Trials):
    """On the arguments of `scan`: `step` is its body, `params` its `xs` and `u0` its `init`."""

    reverse: bool = False

    names = ("xs", "init")

    def pose(self, params: PyTree, u0: PyTree, t_final: Any = None, times: Any = None) -> Problem:
        problem = pose_scan(self.step, u0, params, None, self.reverse, 1, Serial(), None)
        if not isinstance(problem, Problem):
            problem.solve(None)  # `lax.scan` raises if the call is wrong.
            raise ValueError(
                "plan_scan has nothing to compare: a scan with effects, with no steps or under "
                "jax_disable_jit is always left to lax.scan."
            )
        return problem

    def _layer(self, p: PyTree, u: PyTree, dt: Array) -> PyTree:
        return self.step(u, p)[0]

    def _loss(self, params: PyTree, u0: PyTree, solve: Any, scan: Any, **solvers: Solver) -> Array:
        return self.loss(scan(self.step, u0, params, reverse=self.reverse, **solvers))


def generic_loss(final: PyTree) -> Array:
    """A squared distance from a fixed target, which favours no direction of the state."""
    leaves = [x for x in jax.tree.leaves(final) if is_continuous(x)]
    misses = (x.ravel() - jnp.cos(jnp.arange(x.size)).astype(x.dtype) for x in leaves)
    return sum((jnp.sum(abs(miss) ** 2) for miss in misses), jnp.zeros(()))
