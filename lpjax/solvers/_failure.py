"""What becomes of a solve that has not converged."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax._varying import vary, varying_axes
from lpjax.solvers._chain import Chain, indices
from lpjax.solvers._interface import Progress
from lpjax.solvers._state import Index, Leaves, select, zeros_like


def finish_serially(chain: Chain, points: Leaves, progress: Progress) -> Leaves:
    """The exact C-points if the iteration did not converge, else `points`."""
    count = len(points[0])
    factor = chain.length // count

    def cross(state: Leaves, i: Index) -> tuple[Leaves, Leaves]:
        return (chain.cross(i, factor, state),) * 2

    def sweep(state: Leaves) -> tuple[Leaves, Leaves]:
        return lax.scan(cross, state, indices(count))

    def exact_points(_: Array, points: Leaves) -> Leaves:
        return sweep(chain.relay(lambda state: sweep(state)[0]))[1]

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
