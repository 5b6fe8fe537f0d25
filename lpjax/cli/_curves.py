"""The figure of a training run."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lpjax.training import Record


def plot_curves(history: Sequence[Record]) -> Figure:
    """Draw loss, accuracy, and both solves' cycles and residuals against the step."""
    column = dict(zip(Record._fields, np.array(history, dtype=float).T, strict=True))
    step = column["step"]
    figure = Figure(figsize=(10, 6.5), dpi=120, layout="constrained")
    (loss, accuracy), (cycles, residual) = figure.subplots(2, 2, sharex=True)

    validated = ~np.isnan(column["validation_loss"])
    for axes, name in ((loss, "loss"), (accuracy, "accuracy")):
        axes.plot(step, column[name], color="0.65", linewidth=0.7, label="training batch")
        axes.plot(
            step[validated], column[f"validation_{name}"][validated], "ko-", label="validation"
        )
    loss.set(title="Loss")
    has_accuracy = history[-1].accuracy is not None
    accuracy.set(title="Accuracy" if has_accuracy else "No accuracy: the labels are values")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))

    # The offset keeps equal cycle counts from hiding each other.
    for name, color, offset in (("forward", "C0", -0.05), ("adjoint", "C1", 0.05)):
        converged = column[f"{name}_converged"]
        style = {"color": color, "marker": ".", "markersize": 3, "linestyle": "none"}
        label = f"{name} ({converged.mean():.0%} converged)"
        cycles.plot(step, column[f"{name}_cycles"] + offset, label=label, **style)
        residual.plot(step, column[f"{name}_residual"], label=name, **style)
    cycles.set(title="Cycles per solve", xlabel="step")
    cycles.set_ylim(-0.3, max(1.3, cycles.get_ylim()[1] + 0.5))
    cycles.yaxis.set_major_locator(MaxNLocator(integer=True))
    residual.set(title="Residual of the last iterate", xlabel="step")
    residual.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))

    for axes in (loss, residual):
        if axes.dataLim.ymax > 0:  # A serial solve's residuals are all zero.
            axes.set_yscale("log", nonpositive="mask")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.legend()
    return figure
