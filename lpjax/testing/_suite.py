"""The checks that every solver must pass."""

import copy
import functools
import math
import unittest
from collections.abc import Callable
from typing import Any, ClassVar

import chex
import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jax.test_util import check_grads

import lpjax
from lpjax.solvers import Iterative, Solver
from lpjax.testing._programs import BATCH, DEEPEST, EVERYTHING, Program, Scan, programs, score

# Of a function of the weights and a batch, to another of the same arguments.
Transformation = Callable[[Callable[..., Any]], Callable[..., Any]]

_TOLERANCE = 1e-9
_LONG = 256  # steps in the problem that the speed of convergence is measured on


def _in_float64(test: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(test)
    def run(*args: Any) -> None:
        with jax.enable_x64(True):
            test(*args)

    return run


class Conformance:
    """Subclass this in a test module, set `solver`, and pytest runs the suite on that solver.

    Values and derivatives are compared with those of `lax.scan`. An `Iterative` solver runs with
    `on_failure="ignore"`, so that the serial sweep cannot repair its answer.

    Attributes:
        solver: the solver to test.
        iterations: for an `Iterative` solver, the most that it may need in each pass to reach
            working precision in float64, on a problem of 256 steps.
        forgets: that problem is a recurrence that forgets its start, not a residual network.
        exact_intervals: each iteration must make this many more intervals exact.
        examples: the number of programs to generate.
    """

    solver: ClassVar[Solver]
    iterations: ClassVar[int | None] = None
    forgets: ClassVar[bool] = False
    exact_intervals: ClassVar[int] = 1
    examples: ClassVar[int] = 8

    @_in_float64
    def test_generated_programs(self) -> None:
        """Bodies, pytrees, depths and directions, drawn with a fixed seed."""

        @hypothesis.settings(
            max_examples=self.examples,
            deadline=None,
            database=None,
            phases=[hypothesis.Phase.generate],  # Shrinking would compile hundreds of programs.
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.seed(type(self).__name__)
        @hypothesis.given(programs)
        def check(program: Program) -> None:
            self._compare(program, lambda function: function)

        check()

    @_in_float64
    def test_inside_jit(self) -> None:
        """Derivatives of a `jit`, with every kind of leaf in the carry."""
        self._compare(EVERYTHING, jax.jit)

    @_in_float64
    def test_inside_checkpoint(self) -> None:
        """Derivatives of a `checkpoint`."""
        self._compare(Program(14), jax.checkpoint)

    @_in_float64
    def test_inside_vmap(self) -> None:
        """Derivatives of a `vmap`."""
        self._compare(Program(14, extras=("untouched",)), lambda f: jax.vmap(f, (None, 0)))

    @_in_float64
    def test_vmap_of_derivatives(self) -> None:
        """A gradient for each example."""
        self._compare(Program(14), lambda f: f, lambda f: jax.vmap(f, (None, 0)))

    @_in_float64
    def test_inside_pmap(self) -> None:
        """Derivatives inside a `pmap`."""
        if self.solver.mesh is not None:
            raise unittest.SkipTest("A solver with a mesh cannot run under pmap.")
        count = math.gcd(BATCH, jax.local_device_count())

        def mapped(function: Callable[..., Any]) -> Callable[..., Any]:
            each = jax.pmap(function, in_axes=(None, 0))
            return lambda weights, u0: each(weights, u0.reshape(count, -1, u0.shape[1]))

        self._compare(Program(14), lambda f: f, mapped)

    @_in_float64
    def test_inside_shard_map(self) -> None:
        """Derivatives of a `shard_map` over the batch."""
        devices = jax.devices()[: math.gcd(BATCH, jax.device_count())]
        mesh = self.solver.mesh or Mesh(devices, ("batch",))
        others = [x for x in mesh.axis_names if self.solver.mesh is None or x != self.solver.axis]
        split = PartitionSpec(tuple(others))

        def mapped(function: Callable[..., Any]) -> Callable[..., Any]:
            def stacked(*arguments: Any) -> Any:
                return jax.tree.map(lambda x: x[None], function(*arguments))

            specs = PartitionSpec(), split
            return jax.shard_map(stacked, mesh=mesh, in_specs=specs, out_specs=split)

        self._compare(Program(14), mapped)

    @_in_float64
    def test_second_derivatives(self) -> None:
        """Both modes, to second order, against finite differences."""
        program = Program(9, width=2)
        loss = jax.jit(lambda *arguments: score(program.run(self._scan(), *arguments)))
        check_grads(loss, program.arguments(), order=2, eps=1e-5)

    @_in_float64
    def test_iteration_count(self) -> None:
        """Both passes converge by themselves, within `iterations`."""
        solver = self._iterative(max_iterations=_LONG)
        if self.iterations is None:
            raise TypeError(f"Set {type(self).__name__}.iterations to the most that it may need.")
        program = Program(_LONG, forgets=self.forgets)

        def loss(arguments: Any, scan: Scan) -> Any:
            return score(program.run(functools.partial(scan, solver=solver), *arguments))

        result = jax.jit(lpjax.value_and_grad(loss))(program.arguments())
        for solution in (*result.forward, *result.adjoint):
            assert solution.status == lpjax.Status.CONVERGED, solution.reason
            assert solution.iterations <= self.iterations, f"It took {solution.iterations}."
        expected = jax.grad(lambda arguments: score(program.run(lax.scan, *arguments)))
        _assert_close(result.grad, jax.jit(expected)(program.arguments()))

    @_in_float64
    def test_exact_intervals(self) -> None:
        """Exactness spreads from the start at the promised speed, however hard the problem."""
        count, rough = 2, np.random.default_rng(0).normal(size=(_LONG, 3))
        solver = self._iterative(max_iterations=count, rtol=0)
        exact = (count * self.exact_intervals + 1) * solver.spacing(_LONG)

        def states(scan: Scan) -> Any:
            def body(u: Any, x: Any) -> Any:
                return (u + jnp.sin(3 * jnp.roll(u, 1) + x) / 2,) * 2

            return scan(body, jnp.ones(3), rough)[1][:exact]

        _assert_close(states(functools.partial(lpjax.scan, solver=solver)), states(lax.scan))

    def _iterative(self, **options: Any) -> Iterative:
        if not isinstance(self.solver, Iterative):
            raise unittest.SkipTest("The solver does not iterate.")
        # The options need not be fields of the solver's dataclass.
        solver = copy.copy(self.solver)
        vars(solver).update(options, on_failure="ignore")
        return solver

    def _scan(self) -> Scan:
        iterates = isinstance(self.solver, Iterative)
        solver = self._iterative(max_iterations=DEEPEST) if iterates else self.solver
        return functools.partial(lpjax.scan, solver=solver)

    def _compare(
        self, program: Program, inner: Transformation, outer: Transformation = jax.jit
    ) -> None:
        def results(scan: Scan) -> Any:
            function = inner(functools.partial(program.run, scan))

            def with_derivatives(*arguments: Any) -> Any:
                def loss(*arguments: Any) -> Any:
                    values = function(*arguments)
                    return score(values), values

                # Both modes from one forward solve, of which a second would take long to compile.
                value, push, values = jax.linearize(loss, *arguments, has_aux=True)
                gradient = jax.linear_transpose(push, *arguments)(jnp.ones_like(value))
                return values, gradient, push(*jax.tree.map(jnp.cos, arguments))

            mapped = outer(with_derivatives)
            return (mapped if outer is jax.jit else jax.jit(mapped))(*program.arguments())

        _assert_close(results(self._scan()), results(lax.scan))


def _assert_close(actual: Any, expected: Any) -> None:
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    chex.assert_tree_all_finite(expected)
    chex.assert_trees_all_close(actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE)
