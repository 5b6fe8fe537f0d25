"""Residual against cycle, for networks of several depths."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
from matplotlib.figure import Figure

from experiments import _peaks, _study
from experiments._study import Row
from lpjax import data
from lpjax.benchmark.internal import fixed_cycles

TOLERANCE = 1e-8


class Settings(NamedTuple):
    depths: tuple[int, ...]
    rules: tuple[str, ...]
    cycles: int
    training_steps: int


FULL = Settings((256, 512, 1024, 2048), ("inject", "sum"), cycles=16, training_steps=300)
QUICK = Settings((32, 128), ("inject",), cycles=12, training_steps=20)


def measure(settings: Settings, seed: int) -> Iterator[Row]:
    batch = data.peaks(validation_size=100).validation
    for depth in settings.depths:
        model = _peaks.network(depth, width=8)
        weights = {}
        for kind, draw in (
            ("smooth", _peaks.smooth_weights),
            ("independent", _peaks.independent_weights),
        ):
            weights[kind] = draw(model, seed, dtype="float64")
            weights[f"{kind}, trained"] = _peaks.trained(
                model, weights[kind], settings.training_steps
            )
        for rule in settings.rules:
            solver = fixed_cycles(settings.cycles, coarse=rule, relaxation="FCF")
            for kind, params in weights.items():
                result = _peaks.gradient(model, solver, params, batch.inputs, batch.labels)
                (forward,), (adjoint,) = result.forward, result.adjoint
                for cycle in range(settings.cycles):
                    yield {
                        "weights": kind,
                        "rule": rule,
                        "depth": depth,
                        "cycle": cycle + 1,
                        "forward_residual": float(forward.residuals[cycle]),
                        "adjoint_residual": float(adjoint.residuals[cycle]),
                    }


def summarise(rows: Sequence[Row]) -> Iterator[Row]:
    """The forward/adjoint cycles that reach the tolerance at each depth."""

    def cycles(history: Sequence[Row], key: str) -> str:
        return next((str(row["cycle"]) for row in history if row[key] <= TOLERANCE), "-")

    for kind, same_weights in _study.groups(rows, "weights").items():
        for rule, same_rule in _study.groups(same_weights, "rule").items():
            yield {"weights": kind, "rule": rule} | {
                str(depth): f"{cycles(run, 'forward_residual')}/{cycles(run, 'adjoint_residual')}"
                for depth, run in _study.groups(same_rule, "depth").items()
            }


def plot(rows: Sequence[Row]) -> Figure:
    kinds = _study.groups(rows, "weights")
    figure, panels = _study.panels(len(kinds), sharey=True)
    for axes, (kind, same_weights) in zip(panels, kinds.items(), strict=True):
        for rule, same_rule in _study.groups(same_weights, "rule").items():
            for color, (depth, run) in enumerate(_study.groups(same_rule, "depth").items()):
                style = f"C{color}{'-' if rule == 'inject' else '--'}"
                curve = _study.columns(run, "cycle", "forward_residual")
                axes.semilogy(*curve, style, label=f"{rule}, {depth:,} layers")
        axes.set(title=kind, xlabel="cycle")
        axes.locator_params("x", integer=True, nbins=4)
    panels[0].set(ylabel="forward residual", ylim=(1e-14, 1e2))
    figure.legend(handles=panels[0].lines, loc="outside right center", frameon=False)
    return figure


def main(argv: list[str] | None = None) -> None:
    options = _study.parser(__doc__, seeded=True).parse_args(argv)
    print(f"Forward/adjoint cycles to a residual of {TOLERANCE:g}, by depth:")
    run = partial(measure, QUICK if options.quick else FULL)
    with jax.enable_x64(True):
        _study.over_seeds("convergence", options, run, summarise, plot)


if __name__ == "__main__":
    main()
