"""How MGRIT's error leaves the layers, cycle by cycle."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from lpjax._checks import check_count
from lpjax.plot._figure import count_along, numbers, panel
from lpjax.solvers import MGRIT, Serial, Solution, solve

_DEFAULT = MGRIT()
_NOT_FINITE = "0.6"


def layer_errors(
    step: Callable[[Any, Any, Array], Any],
    params: Any,
    u0: Any,
    *,
    t_final: ArrayLike | None = None,
    times: ArrayLike | None = None,
    solver: MGRIT = _DEFAULT,
    cycles: int = 8,
    ax: Axes | None = None,
) -> Figure:
    """Run `solver` a cycle at a time, and draw every state's distance from the serial sweep's.

    The error is in the 2-norm, relative to the exact state, and that of the worst leaf. Row 0 is
    the first guess. The colours run from the dtype's rounding to 1, so pictures can be compared,
    and grey is not finite. It compiles once.

    Args:
        step, params, u0, t_final, times: as for `lpjax.solve`.
        solver: the cycle to run. Its tolerances, `max_iterations` and `on_failure` play no part.
        cycles: how many to run.
        ax: the axes to draw into; by default those of a new figure.
    """
    if not isinstance(solver, MGRIT):
        raise TypeError(f"solver must be an lpjax.MGRIT, as no other has cycles, not {solver!r}.")
    if solver.final_relaxation:
        raise ValueError("final_relaxation is no part of a cycle. Leave it out of solver.")
    check_count("cycles", cycles, minimum=0)
    figure, ax = panel(ax, height=3.2)

    def measure(params: Any, u0: Any) -> tuple[Array, Array, float]:
        run = functools.partial(solve, step, params, u0, t_final=t_final, times=times)
        return _measure(functools.partial(run, save_states=True), solver, cycles)

    errors, finite, eps = jax.jit(measure)(params, u0)
    errors, eps = numbers("The error", errors), float(eps)
    if not finite:
        raise ValueError("The serial sweep's states are not finite, so no error can be measured.")

    image = ax.imshow(
        np.maximum(errors, eps),
        norm=LogNorm(eps, 1),
        cmap=colormaps["magma_r"].with_extremes(bad=_NOT_FINITE),
        aspect="auto",
        interpolation="nearest",
    )
    ax.figure.colorbar(image, ax=ax, label="relative error", extend="max")
    if not np.isfinite(errors).all():
        ax.legend(handles=[Patch(color=_NOT_FINITE, label="not finite")], loc="upper right")
    count_along(ax.xaxis, "layer")
    count_along(ax.yaxis, "cycle")
    return figure


def _measure(
    run: Callable[..., Solution], solver: MGRIT, cycles: int
) -> tuple[Array, Array, float]:
    """The errors by cycle and layer, whether the exact states are finite, and their rounding."""
    exact = _inexact_leaves(run(solver=Serial(mesh=solver.mesh, axis=solver.axis)))
    if not exact:
        raise ValueError("u0 holds no floats, so there is no error to measure.")
    unchecked = dataclasses.replace(
        solver, rtol=0, atol=None, on_failure="ignore", check="after", lagged_gradient=False
    )

    def advance(guess: Solution | None, _: None = None) -> tuple[Solution, Array]:
        count = int(guess is not None)
        solution = run(solver=dataclasses.replace(unchecked, max_iterations=count), guess=guess)
        errors = jnp.stack(list(map(_relative_error, _inexact_leaves(solution), exact)))
        # The history's length differs between the first guess and a cycle, so it cannot be carried.
        carried = dataclasses.replace(solution, states=None, residuals=jnp.zeros(0))
        return carried, errors.max(axis=0)

    guess, first = advance(None)
    later = lax.scan(advance, guess, length=cycles)[1]
    finite = jnp.stack([jnp.isfinite(x).all() for x in exact]).all()
    eps = min(float(jnp.finfo(x.dtype).eps) for x in exact)
    return jnp.concatenate([first[None], later]), finite, eps


def _inexact_leaves(solution: Solution) -> list[Array]:
    return [x for x in jax.tree.leaves(solution.states) if jnp.issubdtype(x.dtype, jnp.inexact)]


def _relative_error(states: Array, exact: Array) -> Array:
    """By layer; absolute where the exact state is zero."""
    dtype, axes = jnp.promote_types(exact.dtype, jnp.float32), tuple(range(1, exact.ndim))
    states, exact = states.astype(dtype), exact.astype(dtype)
    # Scaled first, so that the squares of large or tiny states stay in range.
    scale = abs(exact).max(axis=axes, keepdims=True, initial=0)
    scale = jnp.where(scale > 0, scale, 1)
    miss, size = (jnp.sum(abs(x / scale) ** 2, axis=axes) for x in (states - exact, exact))
    return jnp.sqrt(miss / jnp.where(size > 0, size, 1))
