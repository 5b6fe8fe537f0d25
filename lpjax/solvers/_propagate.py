"""One device's part of a solve, with the custom VJP that solves the adjoint chain."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from lpjax._varying import vary, varying_axes
from lpjax.solvers._adjoint import adjoint_of
from lpjax.solvers._devices import Ring
from lpjax.solvers._forward import Forward, Trail
from lpjax.solvers._interface import Outcome, Progress
from lpjax.solvers._layout import Layout
from lpjax.solvers._state import Leaves, PyTree, is_continuous, pick, put
from lpjax.solvers._step import Operands, Step

T = TypeVar("T")


class Report(NamedTuple):
    """What a pass says about itself: its block of C-points, and its share of the progress."""

    points: Leaves | None
    progress: Progress


class Guesses(NamedTuple):
    """C-points to start each pass from. Like those of a `Report`, they are in layer order."""

    forward: Leaves | None
    adjoint: Leaves | None


class Propagated(NamedTuple):
    final: Leaves
    states: Leaves | None
    report: Report


@dataclasses.dataclass(frozen=True)
class Setting:
    step: Step
    layout: Layout
    ring: Ring
    save_states: bool
    vmapped_axes: tuple[tuple[Hashable, int], ...]  # that the step names, with their sizes

    def within_axes(self, function: Callable[[], T]) -> T:
        """JAX runs derivative rules after `vmap` has returned, when its axis names are unbound."""
        if not self.vmapped_axes:
            return function()
        program, shapes = jax.make_jaxpr(function, axis_env=self.vmapped_axes, return_shape=True)()
        results = jax.core.eval_jaxpr(program.jaxpr, program.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Saved:
    operands: Operands
    trail: Trail
    guess: Leaves | None
    probe: Report | None
    step: Step = dataclasses.field(metadata={"static": True})


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def propagate(
    setting: Setting, operands: Operands, guesses: Guesses, probe: Report | None
) -> Propagated:
    """Run the forward pass.

    A backward pass can return nothing but cotangents, so it hands its own `Report` back as the
    cotangent of `probe`, an argument that is otherwise unused.
    """
    chain = _forward_chain(setting, setting.step, operands)
    return _propagated(setting, setting.layout.forward.method._run(chain, guesses.forward))


def _forward(
    setting: Setting, operands: Any, guesses: Any, probe: Any
) -> tuple[Propagated, _Saved]:
    shared, weights = ([x.perturbed and is_continuous(x.value) for x in xs] for xs in operands[:2])
    operands, guesses, probe = custom_vjp_primal_tree_values((operands, guesses, probe))
    step = setting.step.differentiated(shared, weights, operands.state)
    schedule = setting.layout.adjoint.schedule
    taped = schedule.stride == 1 and not schedule.vectorize
    chain = _forward_chain(setting, step, operands, taped)
    outcome = setting.within_axes(
        lambda: setting.layout.forward.method._run(chain, guesses.forward)
    )
    saved = _Saved(operands, outcome.results, guesses.adjoint, probe, step)
    return _propagated(setting, outcome), saved


def _backward(
    setting: Setting, saved: _Saved, cotangents: Propagated
) -> tuple[Operands, None, Report | None]:
    wanted, adjoint = saved.step.wanted, setting.layout.adjoint
    axes = varying_axes(saved.operands.state)

    def instantiated(leaves: Leaves) -> Leaves:
        picked = pick(leaves, wanted.state)
        return vary([jnp.zeros(x.shape, x.dtype) if _is_zero(x) else x for x in picked], axes)

    states = cotangents.states or []
    sources = None if all(map(_is_zero, states)) else instantiated(states)
    forward = _forward_chain(setting, saved.step, saved.operands)

    def solve_adjoint() -> Outcome:
        start = instantiated(cotangents.final)
        chain = adjoint_of(forward, saved.trail, start, sources, adjoint.schedule)
        return adjoint.method._run(chain, _flipped(saved.guess))

    outcome = setting.within_axes(solve_adjoint)
    weights = setting.ring.roll(outcome.results.weights, -forward.padding)
    gradients = (outcome.results.shared, weights, outcome.final)
    operands = Operands(
        *(put([None] * len(mask), mask, g) for mask, g in zip(wanted, gradients, strict=True))
    )
    if saved.probe is None:
        return operands, None, None
    report = _report(setting.ring, outcome._replace(points=_flipped(outcome.points)))
    report = jax.tree.map(lambda x, like: x.astype(like.dtype), report, saved.probe)
    return operands, None, vary(report, axes)


propagate.defvjp(_forward, _backward, symbolic_zeros=True)


def _forward_chain(
    setting: Setting, step: Step, operands: Operands, taped: bool = False
) -> Forward:
    layout = setting.layout
    schedule, count = layout.forward.schedule, layout.microbatches
    return Forward(step, *operands, layout.depth, setting.ring, schedule, count, taped)


def _propagated(setting: Setting, outcome: Outcome) -> Propagated:
    states = outcome.results.states if setting.save_states else None
    return Propagated(outcome.final, states, _report(setting.ring, outcome))


def _report(ring: Ring, outcome: Outcome) -> Report:
    return Report(outcome.points, ring.only_at(0, outcome.progress))


def _flipped(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[::-1], tree)


def _is_zero(cotangent: Any) -> bool:
    return isinstance(cotangent, SymbolicZero)
