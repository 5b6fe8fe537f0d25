"""The loops that repeat a solver's iteration, and when they stop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax._varying import vary, varying_axes
from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.interface import Iterate, Iterative
from lpjax.solvers._core.residual import RELATIVE_NORMS, residual, rounding_level
from lpjax.solvers._core.status import Progress, Status
from lpjax.solvers._trees import Leaves, PyTree, indices

# Iterations in a row that may fail to halve the residual before the serial sweep takes over.
_PATIENCE = 3
# A step's own rounding can be this much larger than that of one addition.
_ROUNDING_ALLOWANCE = 16
# In half precision the rounding level of a deep network would pass any guess at all.
_LOOSEST_DEFAULT = 2.0**-8


class _Carry(NamedTuple):
    iterate: Iterate
    other: Leaves  # the ends of the intervals, or the points before their last improvement
    progress: Progress
    record: Any = None  # the residual when it last halved, and the iterations since


def for_members(chosen: Array, new: PyTree, old: PyTree, axis: int = 0) -> PyTree:
    """`new` for the chosen members, whose axes begin at `axis`, and `old` for the others."""

    def merge(a: Array, b: Array) -> Array:
        return jnp.where(
            lax.broadcast_in_dim(chosen, a.shape, range(axis, axis + chosen.ndim)), a, b
        )

    return jax.tree.map(merge, new, old) if chosen.ndim else new


def unmeasured() -> float:
    """What stands for a residual that was never measured."""
    return 0.0 if jax.config.values["jax_debug_nans"] else jnp.nan


class Iteration:
    """One solver at work on one chain."""

    def __init__(self, solver: Iterative, chain: Chain) -> None:
        self.solver, self.chain, self.prepared = solver, chain, solver.prepare(chain)
        self.has_tolerance = solver.rtol != 0 or bool(solver.atol)

    def check_after(self, iterate: Iterate) -> tuple[Leaves, Progress]:
        """Iterate until the points pass. The sweep that checks them begins the next iteration."""
        useful, break_even = self.solver._useful_iterations(self.prepared)
        limit = min(self.solver.max_iterations, useful)

        def unfinished(carry: _Carry) -> Array:
            done, stalls = carry.progress.iterations, carry.record[1]
            patience = jnp.where(done < break_even, _PATIENCE, 1)
            hopeless = (self.solver.on_failure == "serial") & (stalls >= patience)
            return ~carry.progress.converged & (done < limit) & ~hopeless

        def advance(carry: _Carry) -> _Carry:
            iterate = self._improve(*self._smooth(carry.iterate, carry.other))
            ends = self.chain.relax(iterate.points)
            size, (best, stalls) = self.measure(iterate.points, ends), carry.record
            halved = size < best / 2
            stalled = ~halved | (carry.progress.iterations + 1 == limit)
            progress = self._advanced(carry.progress, size, self._is_met(size, first, stalled))
            record = jnp.where(halved, size, best), jnp.where(halved, 0, stalls + 1)
            return _Carry(iterate, ends, progress, record)

        ends = self.chain.relax(iterate.points)
        first = self.measure(iterate.points, ends)
        progress = self.progress(0, first, self._is_met(first, first, False))
        # The first guess is no record to beat: one iteration may well raise its residual.
        record = jnp.full_like(first, jnp.inf), progress.iterations
        carry = _while(unfinished, advance, _Carry(iterate, ends, progress, record))
        return carry.iterate.points, carry.progress

    def check_during(self, iterate: Iterate) -> tuple[Leaves, Leaves, Progress]:
        """Iterate until smoothing leaves a small residual, and finish that iteration.

        Returns the last points, those from before their improvement, and the progress.
        """

        def unfinished(carry: _Carry) -> Array:
            done, _, size, _ = carry.progress
            settled = (carry.progress.converged & self.has_tolerance) | jnp.isinf(size)
            return (done < self.solver.max_iterations) & ((done == 0) | ~settled)

        def advance(carry: _Carry) -> _Carry:
            done, history, previous, _ = carry.progress
            iterate, ends = self._smooth(carry.iterate, self.chain.relax(carry.iterate.points))
            size = self.measure(iterate.points, ends)
            first = jnp.where(done == 0, size, history[..., 0])
            met = self._is_met(size, first, (done > 0) & (size >= previous / 2))
            progress = self._advanced(carry.progress, size, met)
            return _Carry(self._improve(iterate, ends), iterate.points, progress)

        size = jnp.full_like(self.measure(iterate.points, iterate.points), unmeasured())
        carry = _Carry(iterate, iterate.points, self.progress(0, size, False))
        if self.solver.max_iterations:
            carry = _while(unfinished, advance, carry)
        return carry.iterate.points, carry.other, carry.progress

    def run_all(self, iterate: Iterate) -> tuple[Leaves, Array]:
        """Run every iteration allowed. Returns the points, and the residual before each."""

        def advance(iterate: Iterate, _: None) -> tuple[Iterate, Array]:
            ends = self.chain.relax(iterate.points)
            return self._improve(*self._smooth(iterate, ends)), self.measure(iterate.points, ends)

        iterate, sizes = lax.scan(advance, iterate, length=self.solver.max_iterations)
        return iterate.points, sizes

    def measure(self, points: Leaves, ends: Leaves) -> Array:
        return residual(self.chain, self.solver._norm(), points, ends)

    def progress(self, done: Any, size: Array, met: Any, history: Array | None = None) -> Progress:
        slots = self.solver.max_iterations
        failure = jnp.where(done == slots, Status.OUT_OF_ITERATIONS, Status.STALLED)
        failure = jnp.where(jnp.isinf(size), Status.NOT_FINITE, failure)
        progress = Progress(
            jnp.full(size.shape, done, jnp.int32),
            jnp.zeros((*size.shape, slots), size.dtype) if history is None else history,
            size,
            jnp.where(met, Status.CONVERGED, failure).astype(jnp.int32),
        )
        return vary(progress, varying_axes(size))

    def _advanced(self, progress: Progress, size: Array, met: Array) -> Progress:
        is_next = indices(self.solver.max_iterations) == progress.iterations[..., None]
        history = jnp.where(is_next, size[..., None], progress.residuals)
        return self.progress(progress.iterations + 1, size, met, history)

    def _is_met(self, size: Array, first: Array, stalled: Array | bool) -> Array:
        """Whether a residual is small enough. `first` is the first one that was measured."""
        atol, rtol = self.solver.atol, self.solver.rtol
        if self.solver._norm() not in RELATIVE_NORMS:
            return size <= jnp.maximum(atol or 0, (rtol or 0) * jnp.nan_to_num(first, posinf=0))
        if rtol is not None:
            return size <= rtol
        # Working precision: the rounding level, or near it and no longer falling.
        floor = rounding_level(self.chain) * jnp.where(stalled, _ROUNDING_ALLOWANCE, 1)
        return size <= jnp.minimum(floor, _LOOSEST_DEFAULT)

    def _smooth(self, iterate: Iterate, ends: Leaves) -> tuple[Iterate, Leaves]:
        points, ends = self.solver.smooth(self.prepared, iterate.points, ends)
        return iterate._replace(points=points), ends

    def _improve(self, iterate: Iterate, ends: Leaves) -> Iterate:
        return self.solver.improve(self.prepared, iterate, ends)


def _while(
    unfinished: Callable[[_Carry], Array], advance: Callable[[_Carry], _Carry], carry: _Carry
) -> _Carry:
    """A loop in which members that have finished keep their results."""

    def advance_unfinished(old: _Carry) -> _Carry:
        new, busy = advance(old), unfinished(old)
        states = (new.iterate.points, new.other), (old.iterate.points, old.other)
        points, other = for_members(busy, *states, axis=1)
        return _Carry(
            new.iterate._replace(points=points), other, *for_members(busy, new[2:], old[2:])
        )

    return lax.while_loop(lambda carry: unfinished(carry).any(), advance_unfinished, carry)
