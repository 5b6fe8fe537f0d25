"""The loops that repeat a solver's iteration, and when they stop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax._varying import vary, varying_axes
from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.interface import Iterate, Iterative
from lpjax.solvers._core.noise import rounding_to_allow, without_noise
from lpjax.solvers._core.residual import RELATIVE_NORMS, reach, residual, rounding_level
from lpjax.solvers._core.status import Progress, Status
from lpjax.solvers._core.trips import while_loop
from lpjax.solvers._trees import Leaves, PyTree, indices, precision

# A step's own rounding can be this much larger than that of one addition.
_ROUNDING_ALLOWANCE = 16
# In half precision the rounding level of a deep network would pass any guess at all.
_LOOSEST_DEFAULT = 2.0**-8

Record = tuple[Array, Array]  # the residual when it last halved, and the iterations since


class _Carry(NamedTuple):
    iterate: Iterate
    other: Leaves  # the ends of the intervals, or the points before their last improvement
    progress: Progress
    record: Any = None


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
        useful, self._break_even = solver._useful_iterations(self.prepared)
        self._limit = min(solver.max_iterations, useful)
        self._steep_fall = precision(chain.start) ** 0.5
        # A chain that forgets its start forgets its rounding too.
        self._forgets = solver.rejoins and (chain.splits or chain.loop.plan.in_one_block)
        seeks_floor = solver.rtol is None and solver._norm() in RELATIVE_NORMS
        self._rounding = rounding_to_allow(chain, self._forgets) if seeks_floor else 0
        self._to_start = solver._iterations_to_start(chain) if seeks_floor and self._limit else 0

    def check_after(self, iterate: Iterate) -> tuple[Leaves, Progress]:
        """Iterate until the points pass. The sweep that checks them begins the next iteration."""

        def advance(carry: _Carry) -> _Carry:
            iterate = self.improve(*self._smooth(carry.iterate, carry.other))
            ends = self.chain.relax(iterate.points)
            judged = self.judge(carry.progress, carry.record, iterate.points, ends, first)
            return _Carry(iterate, ends, *judged)

        ends = self.chain.relax(iterate.points)
        first = self.measure(iterate.points, ends)
        # Many jumps at the rounding level add up if they are not random, as a guess's may not be.
        is_strict = (
            self.solver._norm() == "elementwise" and self.solver.rtol is None and self._limit
        )
        met = first == 0 if is_strict else self.is_met(first, first, False)
        # Iterations that only make the first guess count up to zero, and cannot be the last.
        progress = self.progress(jnp.where(met, 0, -self._to_start), first, met)
        carry = _Carry(iterate, ends, progress, self.no_record(progress))
        carry = self._while(
            lambda carry: self.goes_on(carry.progress, carry.record), advance, carry
        )
        return carry.iterate.points, carry.progress

    def no_record(self, progress: Progress) -> Record:
        # The first guess is no record to beat: one iteration may well raise its residual.
        return jnp.full_like(progress.residual, jnp.inf), jnp.zeros_like(progress.iterations)

    def goes_on(self, progress: Progress, record: Record) -> Array:
        done, stalls = progress.iterations, record[1]
        patience = jnp.where(done < self._break_even, self.solver.patience, 1)
        hopeless = (self.solver.on_failure == "serial") & (stalls >= patience)
        return ~progress.converged & (done < self._limit) & ~hopeless

    def judge(
        self, progress: Progress, record: Record, points: Leaves, ends: Leaves, first: Any = None
    ) -> tuple[Progress, Record]:
        """The progress after an iteration that left these points. `first` is its first residual."""
        scales = [reach(self.chain, ends)] if self._forgets else []
        size = self.measure(points, ends, *scales)
        (best, stalls), halved = record, size < record[0] / 2
        # After a fall as steep as that of a direct solve, what is left is rounding too.
        is_direct = size < jnp.nan_to_num(progress.residual, posinf=0) * self._steep_fall
        settled = ~halved | is_direct | (progress.iterations + 1 == self._limit)
        excess = self._excess(size, settled, points, ends, *scales)
        met = self.is_met(excess, size if first is None else first, settled)
        if self._to_start:
            met &= progress.iterations >= 0
        progress = self._advanced(progress, size, met)
        return progress, (jnp.where(halved, size, best), jnp.where(halved, 0, stalls + 1))

    def _excess(
        self, size: Array, settled: Array, points: Leaves, ends: Leaves, *scales: Leaves
    ) -> Array:
        """The residual, less the step's own noise once it no longer falls."""
        if not self._rounding:
            return size
        ends = without_noise(self.chain, self._rounding, points, ends)
        return jnp.where(settled, self.measure(points, ends, *scales), size)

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
            settled = (done > 0) & (size >= previous / 2)
            met = self.is_met(self._excess(size, settled, iterate.points, ends), first, settled)
            progress = self._advanced(carry.progress, size, met)
            return _Carry(self.improve(iterate, ends), iterate.points, progress)

        size = jnp.full_like(self.measure(iterate.points, iterate.points), unmeasured())
        carry = _Carry(iterate, iterate.points, self.progress(0, size, False))
        if self.solver.max_iterations:
            carry = self._while(unfinished, advance, carry)
        return carry.iterate.points, carry.other, carry.progress

    def run_all(self, iterate: Iterate) -> tuple[Leaves, Array]:
        """Run every iteration allowed. Returns the points, and the residual before each."""

        def advance(iterate: Iterate, _: None) -> tuple[Iterate, Array]:
            ends = self.chain.relax(iterate.points)
            return self.improve(*self._smooth(iterate, ends)), self.measure(iterate.points, ends)

        iterate, sizes = lax.scan(advance, iterate, length=self.solver.max_iterations)
        return iterate.points, sizes

    def measure(self, points: Leaves, ends: Leaves, *reach: Leaves) -> Array:
        return residual(self.chain, self.solver._norm(), points, ends, *reach)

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
        advanced = self.progress(progress.iterations + 1, size, met, progress.residuals)
        return self.with_residual(advanced, size)

    def is_met(self, size: Array, first: Array, stalled: Array | bool) -> Array:
        """Whether a residual is small enough. `first` is the first one that was measured."""
        atol, rtol = self.solver.atol, self.solver.rtol
        if self.solver._norm() not in RELATIVE_NORMS:
            return size <= jnp.maximum(atol or 0, (rtol or 0) * jnp.nan_to_num(first, posinf=0))
        if rtol is not None:
            return size <= rtol
        # Working precision: the rounding level, or near it and no longer falling.
        floor = rounding_level(self.chain) * jnp.where(stalled, _ROUNDING_ALLOWANCE, 1)
        if self._forgets:
            floor /= _ROUNDING_ALLOWANCE
        return size <= jnp.minimum(floor, _LOOSEST_DEFAULT)

    def _smooth(self, iterate: Iterate, ends: Leaves) -> tuple[Iterate, Leaves]:
        points, ends = self.solver.smooth(self.prepared, iterate.points, ends)
        return iterate._replace(points=points), ends

    def improve(self, iterate: Iterate, ends: Leaves) -> Iterate:
        improved = self.solver.improve(self.prepared, iterate, ends)
        wanted, found = (str(jax.tree.structure(x)) for x in (iterate, improved))
        if found != wanted:
            raise TypeError(
                f"{type(self.solver).__name__}.improve must return an Iterate with the structure "
                f"that start gave, {wanted}, but returned {found}."
            )
        return improved

    def with_residual(self, progress: Progress, size: Array) -> Progress:
        """`progress`, with another figure for its last iteration."""
        is_last = indices(self.solver.max_iterations) == progress.iterations[..., None] - 1
        history = jnp.where(is_last, size[..., None], progress.residuals)
        return progress._replace(residual=size, residuals=history)

    def _while(
        self,
        unfinished: Callable[[_Carry], Array],
        advance: Callable[[_Carry], _Carry],
        carry: _Carry,
    ) -> _Carry:
        """A loop in which members that have finished keep their results."""

        def advance_unfinished(old: _Carry) -> _Carry:
            new, busy = advance(old), unfinished(old)
            states = (new.iterate.points, new.other), (old.iterate.points, old.other)
            points, other = for_members(busy, *states, axis=1)
            return _Carry(
                new.iterate._replace(points=points), other, *for_members(busy, new[2:], old[2:])
            )

        return while_loop(
            self.chain.loop,
            "iterations",
            lambda carry: unfinished(carry).any(),
            advance_unfinished,
            carry,
        )
