"""A gradient with a report on every solve in the loss, however deep inside it that lies.

A solve that the loss calls directly is reported as by `value_and_grad`. Nothing can be returned
from inside another's `jit`, `vmap` or loop, but a gradient can: such a solve adds its counts to
that of a `sink`, an array of zeros that it closes over.
"""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax._varying import vary, varying_axes
from lpjax.solvers._api.gradient import Gradient, probed_gradient
from lpjax.solvers._api.hosting import Call, hosting
from lpjax.solvers._api.probing import Probes
from lpjax.solvers._api.problem import Problem
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._core.interface import Solver
from lpjax.solvers._trees import PyTree, is_continuous

# A gradient is a sum, so the most iterations of any solve are read off a histogram.
_MOST_ITERATIONS = 255
_ROW = 2 + _MOST_ITERATIONS + 1


class Worst(NamedTuple):
    """The worst of several solves. Without any, a pass is as exact as a serial one."""

    cycles: Array
    residual: Array
    converged: Array


class Watched(NamedTuple):
    """`gradient` has the solutions of the direct solves, and `used` the solvers of all."""

    gradient: Gradient
    forward: Worst
    adjoint: Worst
    used: list[tuple[Solver, Solver]]


def watched_gradient(
    loss: Callable[[PyTree], tuple[Array, Any]],
    params: PyTree,
    solvers: tuple[Solver, Solver],
    guess: Gradient | None,
) -> Watched:
    """The gradient of `loss(params) -> (value, aux)`, whose solves take `solvers` by default."""
    used: list[tuple[Solver, Solver]] = []
    tapped: list[bool] = []

    def differentiate(taps: bool) -> Gradient:
        def probed(both: tuple[PyTree, Array], probes: Probes) -> tuple[Array, Any]:
            def run(call: Call) -> Solution:
                if call.is_direct:
                    return probes.solve(call.problem, call.guess)
                if not (taps and _iterates(call.problem)):
                    return call.run()
                tapped.append(True)
                return _tapped(call, both[1])

            with hosting(*solvers, run) as host:
                result = loss(both[0])
            used[:] = host.used
            return result

        return probed_gradient(probed, (params, jnp.zeros((2, _ROW), "float32")), guess)

    try:
        gradient = differentiate(taps=True)
    except Exception:  # JAX has several errors for a closure that it cannot differentiate.
        if not tapped:
            raise
        gradient = differentiate(taps=False)
        warnings.warn(
            "A solve lies where no gradient can reach it, as in a custom derivative rule. So the "
            "cycles of solves inside a jit, vmap or loop are not reported.",
            stacklevel=2,
        )
    grad, counts = gradient.grad
    passes = _worst(gradient.forward, counts[0]), _worst(gradient.adjoint, counts[1])
    return Watched(dataclasses.replace(gradient, grad=grad), *passes, used)


def warm_value(
    loss: Callable[[], Array], solvers: tuple[Solver, Solver], guess: Gradient | None
) -> Array:
    """`loss()`, with its direct solves started from those in `guess`."""
    guesses = iter(guess.forward if guess else ())

    def run(call: Call) -> Solution:
        earlier = next(guesses, None) if call.is_direct else None
        return call.problem.solve(call.guess or earlier)

    with hosting(*solvers, run):
        return loss()


def _iterates(problem: Any) -> bool:
    layout = problem.layout if isinstance(problem, Problem) else None
    return bool(layout and (layout.forward.reports or layout.adjoint.reports))


def _tapped(call: Call, sink: Array) -> Solution:
    problem = call.problem
    # Under `vmap`, this gives each member a sink of its own, which their reports need.
    operands = jax.tree.leaves((problem.operands, problem.traced.closure))
    for x in (x for x in operands if x.size and jnp.issubdtype(x.dtype, jnp.number)):
        sink += jnp.where(lax.stop_gradient(x)[(0,) * x.ndim] == 0, 0, 0).astype(sink.dtype)

    @jax.custom_vjp
    def probe(row: Array) -> Any:
        return jax.tree.map(lambda x: x + row[0].astype(x.dtype), problem.blank_probe())

    def count_adjoint(_: None, report: Any) -> tuple[Array]:
        return (vary(_counts(problem.assemble(None, report, True)), varying_axes(sink)),)

    probe.defvjp(lambda row: (probe(row), None), count_adjoint)
    solution = problem.solve(call.guess, None, probe(sink[1]) if problem.blank_probe() else None)
    tree: Any
    leaves, tree = jax.tree.flatten((solution.final, solution._ys))
    floats = [x for x in leaves if is_continuous(x)]
    counts = vary(_counts(solution), varying_axes(sink))
    passed = iter(_counting(floats, sink[0], counts))
    final, ys = tree.unflatten(next(passed) if is_continuous(x) else x for x in leaves)
    return dataclasses.replace(solution, final=final, _ys=ys)


@jax.custom_vjp
def _counting(results: list[Array], row: Array, counts: Array) -> list[Array]:
    """`results`, whose backward pass gives `row` the gradient `counts`."""
    return results


_counting.defvjp(lambda results, _, counts: (results, counts), lambda counts, g: (g, counts, None))


def _counts(solution: Solution) -> Array:
    iterations = jnp.minimum(solution.iterations, _MOST_ITERATIONS)
    first = jnp.array([~solution.converged, solution.residual], "float32")
    return jnp.concatenate([first, jax.nn.one_hot(iterations, _ROW - 2, dtype="float32")])


def _worst(solutions: Sequence[Solution], counts: Array) -> Worst:
    """The solves that `counts` stands for enter with the mean of their residuals."""
    failures, residuals, histogram = counts[0], counts[1], counts[2:]
    cycles = jnp.where(histogram > 0, jnp.arange(len(histogram), dtype="int32"), 0).max()
    residual, converged = residuals / jnp.maximum(histogram.sum(), 1), failures == 0
    for solution in solutions:
        cycles = jnp.maximum(cycles, solution.iterations)
        residual = jnp.maximum(residual, solution.residual)
        converged &= solution.converged
    return Worst(cycles, residual, converged)
