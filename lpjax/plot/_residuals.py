"""The residual against the cycle."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from lpjax.plot._figure import colours, count_along, labelled, numbers, panel
from lpjax.solvers import Gradient, Solution


def residuals(
    results: Solution | Gradient | Mapping[Any, Solution | Gradient], *, ax: Axes | None = None
) -> Figure:
    """Draw the residual after each cycle. Adjoint passes are dashed.

    A residual of zero is a triangle on the lower edge, and one that is not finite a cross on the
    upper. A first guess that needed no cycle is a point at cycle 0.

    Args:
        results: a `Solution`, a `Gradient`, or a dictionary of them by label.
        ax: the axes to draw into; by default those of a new figure.
    """
    solves = [
        [(name, solution, *_history(solution)) for name, solution in passes]
        for label, result in labelled("results", results).items()
        for passes in _solves(label, result)
    ]
    if not any(len(cycles) for passes in solves for _, _, cycles, _ in passes):
        raise ValueError(
            "No solve here ran any cycles, so there are no residuals to draw. The default solver "
            "is often serial: pass solver=lpjax.MGRIT()."
        )
    figure, ax = panel(ax)
    lines = []
    for passes, colour in zip(solves, colours(len(solves)), strict=True):
        for (name, solution, cycles, sizes), style in zip(passes, ("o-", "s--"), strict=False):
            note = "no cycles" if not len(cycles) else "" if solution.converged else "not converged"
            label = f"{name} ({note})" if name and note else name or note
            shown = np.where((sizes > 0) & np.isfinite(sizes), sizes, np.nan)
            lines += ax.plot(cycles, shown, style, color=colour, markersize=4, label=label or None)
            for off_scale, edge, marker in ((sizes == 0, 0, "v"), (~np.isfinite(sizes), 1, "x")):
                if off_scale.any():
                    on_edge: dict[str, Any] = {"transform": ax.get_xaxis_transform()}
                    heights = np.full(off_scale.sum(), edge)
                    ax.plot(
                        cycles[off_scale], heights, marker, color=colour, clip_on=False, **on_edge
                    )
    if not any(np.isfinite(line.get_ydata()).any() for line in lines):
        ax.set_ylim(1e-16, 1)  # A logarithmic axis cannot scale itself to nothing.
    ax.set(yscale="log", ylabel="residual")
    count_along(ax.xaxis, "cycle")
    ax.grid(alpha=0.3)
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return figure


def _solves(label: str, result: object) -> Iterator[list[tuple[str, Solution]]]:
    """The named passes of each solve."""
    if isinstance(result, Solution):
        yield [(label, result)]
    elif isinstance(result, Gradient):
        for n, passes in enumerate(zip(result.forward, result.adjoint, strict=True)):
            index = f"[{n}]" * (len(result.forward) > 1)
            names = [f"{label} {name}{index}".lstrip() for name in ("forward", "adjoint")]
            yield list(zip(names, passes, strict=True))
    else:
        raise TypeError(
            "results must be a Solution, a Gradient or a dictionary of them by label, "
            f"not {type(result).__name__}."
        )


def _history(solution: Solution) -> tuple[NDArray[np.int_], NDArray[np.float64]]:
    count = numbers("The solution", solution.iterations)
    if count.ndim:
        raise ValueError(
            f"This is a batch of {count.size} solutions, as vmap returns. Take one with "
            "jax.tree.map(lambda x: x[0], solution)."
        )
    if count == 0 and solution.residual != 0:
        return np.array([0]), numbers("residual", solution.residual)[None]
    return np.arange(1, count + 1), numbers("residuals", solution.residuals)[:count]
