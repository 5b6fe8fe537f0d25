"""The curves of training runs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import offset_copy
from numpy.typing import NDArray

from lpjax.plot._figure import colours, count_along, labelled, new_figure

if TYPE_CHECKING:
    from lpjax.training import Record, Trained

    History = Sequence[Record] | Trained

_Columns = dict[str, NDArray[np.float64]]
_PASSES = ("forward", "adjoint")
_STYLES: dict[str, dict[str, Any]] = {
    "training batch": {"linewidth": 0.7, "alpha": 0.4},
    "validation": {"marker": "o", "markersize": 4},
    "converged": {"marker": ".", "markersize": 3, "linestyle": ""},
    "not converged": {"marker": "x", "markersize": 4, "linestyle": ""},
}


def training_curves(histories: "History | Mapping[Any, History]") -> Figure:
    """Draw the loss, the accuracy, and both passes' cycles and residuals against the step.

    Accuracy is left out if no run has one, and cycles and residuals if every solve was serial.

    Args:
        histories: the result of `training.train` or its history, or a dictionary of them by label.
    """
    runs = {label: _columns(run) for label, run in labelled("histories", histories).items()}

    def any_run(test: Any, *names: str) -> bool:
        return any(test(run[name]).any() for run in runs.values() for name in names)

    scores = ["loss", "accuracy"] if any_run(np.isfinite, "accuracy") else ["loss"]
    solves = [[f"{name}_cycles", f"{name}_residual"] for name in _PASSES]
    if any_run(lambda x: x > 0, *solves[0], *solves[1]):
        figure, rows = new_figure(10, 5.2), [[scores[0], *solves[0]], [scores[-1], *solves[1]]]
    else:
        figure, rows = new_figure(2 + 4 * len(scores), 3.5), [scores]
    mosaic: Any = rows
    panels = figure.subplot_mosaic(mosaic, sharex=True)

    palette, gap = colours(len(runs)), min(2, 10 / len(runs))
    for n, (run, colour) in enumerate(zip(runs.values(), palette, strict=True)):
        for name, ax in panels.items():
            if name in scores:
                _draw_score(ax, run, name, colour)
            else:
                _draw_solves(ax, run, name, colour, shift=gap * (n - (len(runs) - 1) / 2))
    for name, ax in panels.items():
        _finish(ax, name, label="step" * (name in rows[-1]))

    _add_legend(figure, dict(zip(runs, palette, strict=True)))
    return figure


def _columns(run: Any) -> _Columns:
    # Imported here, since it brings optax and Orbax, which the other pictures do not need.
    from lpjax.training import Record, Trained

    history = run.history if isinstance(run, Trained) else run
    if not isinstance(history, Sequence) or not all(isinstance(r, Record) for r in history):
        raise TypeError(
            "histories must be the result of training.train, its list of Records, or a dictionary "
            f"of those by label; got a {type(history).__name__} of something else."
        )
    if not history:
        raise ValueError("A history has no steps, so there is nothing to draw.")
    return dict(zip(Record._fields, np.array(history, dtype=float).T, strict=True))


def _draw_score(ax: Axes, run: _Columns, name: str, colour: Any) -> None:
    validated = ~np.isnan(run[f"validation_{name}"])
    _draw(ax, "training batch", run["step"], run[name], color=colour)
    scores = run[f"validation_{name}"][validated]
    _draw(ax, "validation", run["step"][validated], scores, color=colour, zorder=3)


def _draw_solves(ax: Axes, run: _Columns, name: str, colour: Any, shift: float) -> None:
    which, quantity = name.split("_")
    converged = run[f"{which}_converged"] == 1
    for kind, steps in (("converged", converged), ("not converged", ~converged)):
        line = _draw(ax, kind, run["step"][steps], run[name][steps], color=colour)
        if quantity == "cycles":  # Shifted by a few points, or equal counts would hide each other.
            figure: Any = ax.figure
            line.set_transform(offset_copy(ax.transData, figure, y=shift, units="points"))


def _draw(ax: Axes, kind: str, steps: NDArray[Any], values: NDArray[Any], **style: Any) -> Line2D:
    return ax.plot(steps, values, label=kind, **_STYLES[kind], **style)[0]


def _finish(ax: Axes, name: str, label: str) -> None:
    ax.set_title(name.replace("_", " "))
    ax.grid(alpha=0.3)
    count_along(ax.xaxis, label)
    if name == "accuracy":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    elif name.endswith("cycles"):
        count_along(ax.yaxis, "")
        ax.set_ylim(-0.4, max(1, ax.dataLim.ymax) + 0.4)
    elif name.endswith("residual") and not ax.dataLim.ymax > 0:
        ax.set(ylim=(-0.4, 1.4), yticks=[0])  # This pass was serial.
    elif name.endswith("residual") or 0 < 10 * ax.dataLim.ymin < ax.dataLim.ymax:
        ax.set_yscale("log", nonpositive="mask")


def _add_legend(figure: Figure, runs: dict[str, Any]) -> None:
    """Below the panels, in as many columns as fit. The figure grows to hold it."""
    drawn = {
        line.get_label() for ax in figure.axes for line in ax.lines if np.size(line.get_xdata())
    }
    keys = [Line2D([], [], color=c, linewidth=3, label=label) for label, c in runs.items() if label]
    keys += [Line2D([], [], color="0.2", label=k, **s) for k, s in _STYLES.items() if k in drawn]
    for columns in range(min(len(keys), 6), 0, -1):
        legend = figure.legend(
            handles=keys, loc="outside lower center", ncols=columns, frameon=False
        )
        width, height = np.divide(legend.get_window_extent().size, figure.dpi)
        if width < figure.get_figwidth() or columns == 1:
            break
        legend.remove()
    figure.set_size_inches(max(figure.get_figwidth(), width), figure.get_figheight() + height)
