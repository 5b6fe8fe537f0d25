"""The explicit entry point: a gradient, with the diagnostics and warm starts of both passes."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from lpjax._varying import vary, varying_axes
from lpjax.solvers import _display
from lpjax.solvers._inputs import Structure
from lpjax.solvers._layout import Layout
from lpjax.solvers._problem import Problem, assemble
from lpjax.solvers._propagate import Report
from lpjax.solvers._solution import Solution
from lpjax.solvers._solve import solve
from lpjax.solvers._state import Leaves, PyTree, is_continuous, pick, put


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Gradient:
    """The result of `value_and_grad`. It is a pytree.

    Attributes:
        value: the loss.
        aux: the loss function's second result with `has_aux`, else None.
        grad: the gradient of the loss.
        forward: the `Solution` of each solve, in the order of the calls.
        adjoint: the same for their backward passes. Each `final` is the gradient at `u0`.
    """

    value: Array
    aux: Any
    grad: PyTree
    forward: tuple[Solution, ...]
    adjoint: tuple[Solution, ...]

    def __repr__(self) -> str:
        return _display.gradient_text(self)

    def _repr_html_(self) -> str:
        return _display.gradient_html(self)


def value_and_grad(loss: Callable[..., Any], has_aux: bool = False) -> Callable[..., Gradient]:
    """Like `jax.value_and_grad`, but it also reports on every solve, forward and backward.

    `loss(params, *args, solve)` is given a stand-in for `lpjax.solve`, and must call it directly,
    not from inside another `jit`, `vmap` or loop. The function returned takes `loss`'s other
    arguments and `guess`, an earlier `Gradient` to start both passes of every solve from. A guess
    that the loss itself gives to `solve` comes first.
    """
    try:
        inspect.signature(loss).bind_partial(solve=solve)
    except TypeError:
        raise TypeError(
            "loss needs a keyword argument named solve, to call in place of lpjax.solve: "
            "def loss(params, ..., solve)."
        ) from None

    def evaluate(
        params: PyTree, *args: Any, guess: Gradient | None = None, **kwargs: Any
    ) -> Gradient:
        sites = _find_solves(lambda solve: loss(params, *args, solve=solve, **kwargs))
        guesses = _guesses(guess, len(sites))

        def probed(params: PyTree, probes: list[tuple[Leaves, Report]]) -> tuple[Array, Any]:
            solutions: list[Solution] = []

            def solve_with_probe(problem: Problem, own_guess: Solution | None) -> Solution:
                nudge, probe = probes[len(solutions)]
                forward, adjoint = guesses[len(solutions)]
                mask = [is_continuous(x) for x in problem.state]
                nudged = [
                    x + zero for x, zero in zip(pick(problem.state, mask), nudge, strict=True)
                ]
                problem = dataclasses.replace(problem, state=put(problem.state, mask, nudged))
                solutions.append(problem.solve(own_guess or forward, adjoint, probe))
                return solutions[-1]

            result = loss(params, *args, solve=_with_signature_of_solve(solve_with_probe), **kwargs)
            value, aux = result if has_aux else (result, None)
            return value, (aux, tuple(solutions))

        (value, (aux, forward)), (grad, probes) = jax.value_and_grad(
            probed, argnums=(0, 1), has_aux=True, allow_int=True
        )(params, [site.blank() for site in sites])
        adjoint = tuple(site.adjoint(*probe) for site, probe in zip(sites, probes, strict=True))
        return Gradient(value, aux, grad, forward, adjoint)

    return evaluate


@dataclasses.dataclass(frozen=True)
class _Site:
    """One call of `solve` in the loss, without its arrays."""

    layout: Layout
    structure: Structure
    continuous: list[bool]
    shapes: tuple[Any, Any]
    axes: frozenset[Any]

    @staticmethod
    def of(problem: Problem) -> "_Site":
        return _Site(
            problem.layout,
            problem.step.state,
            [is_continuous(x) for x in problem.state],
            jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype),
                (problem.cotangent(), problem.blank_probe()),
            ),
            varying_axes(problem.state),
        )

    def blank(self) -> tuple[Leaves, Report]:
        """Zeros whose gradients are the adjoint at `u0` and the report of the backward pass."""
        return vary(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), self.shapes), self.axes)

    def adjoint(self, at_input: Leaves, report: Report) -> Solution:
        leaves = put([None] * len(self.continuous), self.continuous, at_input)
        final = self.structure.treedef.unflatten(leaves)
        return assemble(final, None, report, self.layout, backward=True)


def _find_solves(run: Callable[[Callable[..., Solution]], Any]) -> list[_Site]:
    sites = []

    def note(problem: Problem, guess: Solution | None) -> Solution:
        sites.append(_Site.of(problem))
        return problem.solve(guess)

    jax.eval_shape(lambda: run(_with_signature_of_solve(note)))
    return sites


def _with_signature_of_solve(
    handle: Callable[[Problem, Solution | None], Solution],
) -> Callable[..., Solution]:
    level = core.get_opaque_trace_state()

    def stand_in(*args: Any, **kwargs: Any) -> Solution:
        if core.get_opaque_trace_state() != level:
            raise TypeError(
                "value_and_grad cannot report on a solve inside a jit, vmap or loop within the "
                "loss. Put that transformation around value_and_grad, or call lpjax.solve there."
            )
        call = inspect.signature(solve).bind(*args, **kwargs)
        call.apply_defaults()
        guess = call.arguments.pop("guess")
        return handle(Problem.pose(**call.arguments), guess)

    return stand_in


def _guesses(guess: Gradient | None, count: int) -> list[tuple[Solution | None, Solution | None]]:
    if guess is None:
        return [(None, None)] * count
    if not isinstance(guess, Gradient):
        raise TypeError(f"guess must be an earlier Gradient, not {type(guess).__name__}.")
    if len(guess.forward) != count:
        raise ValueError(f"guess holds {len(guess.forward)} solves, but the loss makes {count}.")
    return list(zip(guess.forward, guess.adjoint, strict=True))
