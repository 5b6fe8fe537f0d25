"""Draw the manual's two pictures that no study writes: `python docs/draw.py`."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

DOCS = Path(__file__).parent
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#bbbbbb"
STEPS = 120

# The start of a row in performance.md, and the bar's label.
RECURRENCES = {
    "Kalman filter": "Kalman filter",
    "GRU of width 32": "GRU, width 32",
    "GRU of width 128": "GRU, width 128",
    "HMM": "hidden Markov model",
    "LSTM": "LSTM, width 64",
    "a driven rotation": "a rotation, which never forgets",
    "GARCH": "GARCH",
}
NETWORKS = {
    "narrow": "4,096 layers, state 1 x 8",
    "peaks": "256 layers, state 5000 x 8",
    "wide": "1,024 layers, state 32 x 64",
}


def speed_ups() -> Figure:
    """The bars are read from the tables of performance.md, so that no figure stands twice."""
    text = (DOCS / "performance.md").read_text(encoding="utf-8")
    rows = [[x.strip(" *") for x in line.split("|")[1:-1]] for line in text.splitlines()]

    def cell(start: str, column: int, after: int = 0) -> tuple[int, float]:
        index = next(i for i in range(after, len(rows)) if "|".join(rows[i]).startswith(start))
        return index, float(re.sub("[^0-9.]", "", rows[index][column]))

    bars = [(label, cell(start, 4)[1], BLUE) for start, label in RECURRENCES.items()]
    bars.append(("hidden Markov model, batch 16", cell("gradient of 16", 6)[1], BLUE))
    firsts = {label: cell(start, 2)[0] for start, label in NETWORKS.items()}
    bars += [(label, 1 / cell("|`Auto`", 3, first)[1], BLUE) for label, first in firsts.items()]
    for label in (NETWORKS["narrow"], NETWORKS["wide"]):
        bars.append(
            (f"{label}, forced to MGRIT", 1 / cell("|`sum` to", 3, firsts[label])[1], ORANGE)
        )

    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    ax = figure.subplots()
    labels, gains, colours = zip(*bars, strict=True)
    drawn = ax.barh(labels, np.array(gains) - 1, left=1, color=colours)
    ax.bar_label(drawn, [f"{gain:.2g}" for gain in gains], padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlim=(0.1, 45), xlabel="speed-up of a gradient over the best lax.scan")
    ax.set_xticks([0.1, 0.3, 1, 3, 10, 30], ["0.1", "0.3", "1", "3", "10", "30"])
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def methods() -> Figure:
    """Each method on a chain of scalars, written out in NumPy."""
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    grid = figure.subplots(2, 3, sharex=True, sharey="col")
    titles = ("Chunks", 0.25, _chunks), ("MGRIT", 0.03, _mgrit), ("Newton", 0.06, _newton)
    for column, (title, dt, method) in zip(grid.T, titles, strict=True):
        for ax, stretches in zip(column, method(dt), strict=True):
            ax.plot(_path(1.5, 0, STEPS, dt), color=GREY, linewidth=5, label="the true path")
            for first, states in stretches:
                ax.plot(first + np.arange(len(states)), states, color=BLUE)
                ax.plot(first, states[0], "o", color=ORANGE, markersize=4)
            ax.set_yticks([])
        column[0].set_title(title)
        column[1].set_xlabel("step")
    grid[0, 0].set_ylabel("from the first guesses")
    grid[1, 0].set_ylabel("after one iteration")
    figure.legend(
        grid[0, 0].lines[:3],
        ["the true path", "steps that run at once", "a guessed state"],
        loc="outside lower center",
        ncols=3,
        frameon=False,
    )
    return figure


Stretches = list[tuple[int, NDArray]]


def _step(u: NDArray | float, n: NDArray | int, dt: float) -> NDArray:
    return u + dt * (np.sin(n / 9) - np.tanh(u))


def _path(u: float, first: int, count: int, dt: float) -> NDArray:
    states = [u]
    for n in range(first, first + count):
        states.append(float(_step(states[-1], n, dt)))
    return np.array(states)


def _from(guesses: list[float], dt: float) -> Stretches:
    length = STEPS // len(guesses)
    return [(i * length, _path(u, i * length, length, dt)) for i, u in enumerate(guesses)]


def _chunks(dt: float) -> tuple[Stretches, Stretches]:
    first = _from([1.5] * 4, dt)
    return first, _from([1.5, *(states[-1] for _, states in first[:-1])], dt)


def _mgrit(dt: float, count: int = 8) -> tuple[Stretches, Stretches]:
    length, coarse, better = STEPS // count, [1.5], [1.5]
    for i in range(count - 1):
        coarse.append(float(_step(coarse[i], i * length, length * dt)))
    first = _from(coarse, dt)
    for i in range(count - 1):
        better.append(_step(better[i], i * length, length * dt) + first[i][1][-1] - coarse[i + 1])
    return first, _from(better, dt)


def _newton(dt: float, count: int = 24) -> tuple[Stretches, Stretches]:
    first, nudged, better = _from([1.5] + [0.0] * (count - 1), dt), 1e-6, [1.5]
    for start, states in first[:-1]:
        slope = (_path(states[0] + nudged, start, len(states) - 1, dt)[-1] - states[-1]) / nudged
        better.append(states[-1] + slope * (better[-1] - states[0]))
    return first, _from(better, dt)


if __name__ == "__main__":
    speed_ups().savefig(DOCS / "figures" / "speed_ups.png", dpi=110)
    methods().savefig(DOCS / "figures" / "methods.png", dpi=110)
