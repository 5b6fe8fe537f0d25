"""When to stop cycling, and what to do about a solve that has not converged."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax.solvers._chain import Chain, indices
from lpjax.solvers._cycle import Hierarchy, Iterate
from lpjax.solvers._devices import vary, varying_axes
from lpjax.solvers._interface import Progress
from lpjax.solvers._residual import residual, rounding_level
from lpjax.solvers._state import Index, Leaves, select, zeros_like

# Cycles in a row that may fail to halve the residual before the serial sweep takes over.
_PATIENCE = 3
# A step's own rounding can be this much larger than that of one addition.
_ROUNDING_ALLOWANCE = 16
# In half precision the rounding level of a deep network would pass any guess at all.
_LOOSEST_DEFAULT = 2.0**-8


class _Loop(NamedTuple):
    iterate: Iterate
    ends: Leaves
    progress: Progress
    best: Array  # the residual when it last halved
    stalls: Array  # cycles since then


@dataclasses.dataclass(frozen=True)
class Stopping:
    max_iterations: int
    rtol: float | None
    can_give_up: bool

    def is_met(self, chain: Chain, norm: Array, stalled: Array | bool) -> Array:
        if self.rtol is not None:
            return norm <= self.rtol
        # Working precision: the rounding level, or near it and no longer falling.
        floor = rounding_level(chain) * jnp.where(stalled, _ROUNDING_ALLOWANCE, 1)
        return norm <= jnp.minimum(floor, _LOOSEST_DEFAULT)


def iterate_to_tolerance(
    hierarchy: Hierarchy, iterate: Iterate, stopping: Stopping
) -> tuple[Leaves, Progress]:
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
        iterate = hierarchy.cycle(loop.iterate, loop.ends)
        ends = hierarchy.relax(iterate.points)
        norm, done = residual(chain, iterate.points, ends), loop.progress.iterations
        halved = norm < loop.best / 2
        converged = stopping.is_met(chain, norm, ~halved | (done + 1 == limit))
        history = jnp.where(indices(stopping.max_iterations) == done, norm, loop.progress.residuals)
        return _Loop(
            iterate,
            ends,
            Progress(done + 1, history, norm, converged),
            jnp.where(halved, norm, loop.best),
            jnp.where(halved, 0, loop.stalls + 1),
        )

    ends = hierarchy.relax(iterate.points)
    norm = residual(chain, iterate.points, ends)
    history = jnp.full(stopping.max_iterations, jnp.nan, norm.dtype)
    progress = Progress(jnp.int32(0), history, norm, stopping.is_met(chain, norm, False))
    # The first guess does not count as progress to beat: one cycle may well raise its residual.
    counters = vary((progress, jnp.full_like(norm, jnp.inf), jnp.int32(0)), varying_axes(norm))
    loop = lax.while_loop(unfinished, cycle, _Loop(iterate, ends, *counters))
    return loop.iterate.points, loop.progress


def iterate_exactly(hierarchy: Hierarchy, iterate: Iterate, count: int) -> tuple[Leaves, Array]:
    """Run `count` cycles. Returns the C-points, and the residual before each cycle."""

    def cycle(iterate: Iterate, _: None) -> tuple[Iterate, Array]:
        ends = hierarchy.relax(iterate.points)
        return hierarchy.cycle(iterate, ends), residual(hierarchy.chain, iterate.points, ends)

    iterate, norms = lax.scan(cycle, iterate, length=count)
    return iterate.points, norms


def finish_serially(chain: Chain, points: Leaves, progress: Progress) -> Leaves:
    """The exact C-points if the iteration did not converge, else `points`."""
    count = len(points[0])
    factor = chain.length // count

    def cross(state: Leaves, i: Index) -> tuple[Leaves, Leaves]:
        return (chain.cross(i, factor, state),) * 2

    def sweep(state: Leaves) -> tuple[Leaves, Leaves]:
        return lax.scan(cross, state, indices(count))

    def exact_points(_: Array, points: Leaves) -> Leaves:
        return sweep(chain.ring.relay(lambda state: sweep(state)[0], chain.start))[1]

    return _unless(progress.converged, exact_points, points)


def raise_unless_converged(
    chain: Chain, points: Leaves, progress: Progress
) -> tuple[Leaves, Progress]:
    which = "adjoint" if chain.ring.backward else "forward"

    def complain(converged: Any, norm: Any, iterations: Any) -> Any:
        if not converged:
            raise RuntimeError(
                f"MGRIT did not converge: the {which} residual is {float(norm):.3g} after "
                f"{int(iterations)} cycles. Raise max_iterations or rtol, or use "
                "on_failure='serial' to finish such solves exactly."
            )
        return np.bool_(True)

    def check(converged: Array, _: Array) -> Array:
        flag = jax.ShapeDtypeStruct((), jnp.bool_)
        facts = (converged, progress.residual, progress.iterations)
        passed = jax.pure_callback(complain, flag, *facts, vmap_method="sequential")
        return vary(passed, varying_axes(converged))

    passed = _unless(progress.converged, check, progress.converged)
    # Every result depends on the check, so that the compiler cannot drop it.
    return select(passed, points, zeros_like(points)), progress._replace(converged=passed)


def _unless(converged: Array, recover: Callable[[Array, Any], Any], value: Any) -> Any:
    # A loop of zero or one trips: under vmap, a `cond` would run the recovery every time.
    def once(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        return jnp.ones_like(carry[0]), recover(*carry)

    return lax.while_loop(lambda carry: ~carry[0], once, (converged, value))[1]
