"""The loops that repeat a cycle, and when they stop."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from lpjax._varying import vary, varying_axes
from lpjax.solvers._chain import Chain, indices
from lpjax.solvers._cycle import Hierarchy, Iterate
from lpjax.solvers._interface import Progress
from lpjax.solvers._residual import RELATIVE_NORMS, residual, rounding_level
from lpjax.solvers._state import Leaves

# Cycles in a row that may fail to halve the residual before the serial sweep takes over.
_PATIENCE = 3
# A step's own rounding can be this much larger than that of one addition.
_ROUNDING_ALLOWANCE = 16
# In half precision the rounding level of a deep network would pass any guess at all.
_LOOSEST_DEFAULT = 2.0**-8


@dataclasses.dataclass(frozen=True)
class Stopping:
    max_iterations: int
    rtol: float | None
    atol: float | None
    norm: str
    can_give_up: bool

    @property
    def has_tolerance(self) -> bool:
        return self.rtol != 0 or bool(self.atol)

    def is_met(self, chain: Chain, size: Array, first: Array, stalled: Array | bool) -> Array:
        """Whether a residual is small enough. `first` is the first one that was measured."""
        if self.norm not in RELATIVE_NORMS:
            bound = jnp.maximum(self.atol or 0, (self.rtol or 0) * jnp.nan_to_num(first, posinf=0))
            return size <= bound
        if self.rtol is not None:
            return size <= self.rtol
        # Working precision: the rounding level, or near it and no longer falling.
        floor = rounding_level(chain) * jnp.where(stalled, _ROUNDING_ALLOWANCE, 1)
        return size <= jnp.minimum(floor, _LOOSEST_DEFAULT)

    def advanced(self, progress: Progress, size: Array, converged: Array) -> Progress:
        """`progress` after one more cycle."""
        done = progress.iterations
        history = jnp.where(indices(self.max_iterations) == done, size, progress.residuals)
        return Progress(done + 1, history, size, converged)

    def begun(self, size: Array, converged: Array) -> Progress:
        history = jnp.full(self.max_iterations, jnp.nan, size.dtype)
        return vary(Progress(jnp.int32(0), history, size, converged), varying_axes(size))


class _Loop(NamedTuple):
    iterate: Iterate
    ends: Leaves
    progress: Progress
    best: Array  # the residual when it last halved
    stalls: Array  # cycles since then


def check_after_cycles(
    hierarchy: Hierarchy, iterate: Iterate, stopping: Stopping
) -> tuple[Leaves, Progress]:
    """Cycle until an iterate passes. The sweep that checks one also begins the next cycle."""
    chain = hierarchy.chain
    # Each cycle makes one more interval exact, so further ones could only stir the rounding.
    limit = min(stopping.max_iterations, chain.depth // hierarchy.levels[0].factor)
    break_even = chain.depth // hierarchy.dependent_steps()

    def unfinished(loop: _Loop) -> Array:
        done = loop.progress.iterations
        patience = jnp.where(done < break_even, _PATIENCE, 1)
        hopeless = stopping.can_give_up & (loop.stalls >= patience)
        return ~loop.progress.converged & (done < limit) & ~hopeless

    def cycle(loop: _Loop) -> _Loop:
        points, ends = hierarchy.smooth(loop.iterate.points, loop.ends)
        iterate = hierarchy.correct(loop.iterate._replace(points=points), ends)
        ends = hierarchy.relax(iterate.points)
        size = residual(chain, stopping.norm, iterate.points, ends)
        halved = size < loop.best / 2
        stalled = ~halved | (loop.progress.iterations + 1 == limit)
        progress = stopping.advanced(
            loop.progress, size, stopping.is_met(chain, size, first, stalled)
        )
        best, stalls = jnp.where(halved, size, loop.best), jnp.where(halved, 0, loop.stalls + 1)
        return _Loop(iterate, ends, progress, best, stalls)

    ends = hierarchy.relax(iterate.points)
    first = residual(chain, stopping.norm, iterate.points, ends)
    progress = stopping.begun(first, stopping.is_met(chain, first, first, False))
    # The first guess is no record to beat: one cycle may well raise its residual.
    start = _Loop(iterate, ends, progress, jnp.full_like(first, jnp.inf), progress.iterations)
    loop = lax.while_loop(unfinished, cycle, start)
    return loop.iterate.points, loop.progress


def check_during_cycles(
    hierarchy: Hierarchy, iterate: Iterate, stopping: Stopping
) -> tuple[Leaves, Leaves, Progress]:
    """Cycle until one finds a small residual before its coarse correction, and finish that one.

    Returns the last C-points, those from before their correction, and the progress.
    """
    chain = hierarchy.chain

    def unfinished(loop: tuple[Iterate, Leaves, Progress]) -> Array:
        done, _, size, converged = loop[2]
        settled = (converged & stopping.has_tolerance) | jnp.isinf(size)
        return (done < stopping.max_iterations) & ((done == 0) | ~settled)

    def cycle(loop: tuple[Iterate, Leaves, Progress]) -> tuple[Iterate, Leaves, Progress]:
        iterate, _, progress = loop
        points, ends = hierarchy.smooth(iterate.points, hierarchy.relax(iterate.points))
        size = residual(chain, stopping.norm, points, ends)
        first = jnp.where(progress.iterations == 0, size, progress.residuals[0])
        converged = stopping.is_met(chain, size, first, size >= progress.residual / 2)
        iterate = hierarchy.correct(iterate._replace(points=points), ends)
        return iterate, points, stopping.advanced(progress, size, converged)

    unmeasured = jnp.full_like(
        residual(chain, stopping.norm, iterate.points, iterate.points), jnp.nan
    )
    loop = (iterate, iterate.points, stopping.begun(unmeasured, jnp.bool_(False)))
    if stopping.max_iterations:
        loop = lax.while_loop(unfinished, cycle, loop)
    return loop[0].points, *loop[1:]


def run_cycles(hierarchy: Hierarchy, iterate: Iterate, stopping: Stopping) -> tuple[Leaves, Array]:
    """Run every cycle allowed. Returns the C-points, and the residual before each cycle."""

    def cycle(iterate: Iterate, _: None) -> tuple[Iterate, Array]:
        ends = hierarchy.relax(iterate.points)
        size = residual(hierarchy.chain, stopping.norm, iterate.points, ends)
        points, ends = hierarchy.smooth(iterate.points, ends)
        return hierarchy.correct(iterate._replace(points=points), ends), size

    iterate, sizes = lax.scan(cycle, iterate, length=stopping.max_iterations)
    return iterate.points, sizes
