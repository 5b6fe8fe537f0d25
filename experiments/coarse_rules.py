"""The gradient error of each coarse rule, over the course of exact training."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from experiments import _peaks, _study
from experiments._study import Row
from lpjax import Serial, data
from lpjax.benchmark.internal import fixed_cycles
from lpjax.solvers.internal import relative_error

RULES = ("sum", "mean", "inject", "identity")


class Settings(NamedTuple):
    depth: int
    seeds: int
    cycles: tuple[int, ...]
    steps: tuple[int, ...]


FULL = Settings(256, seeds=5, cycles=(1, 2, 4), steps=(0, 3, 10, 30, 100, 300, 1000))
QUICK = Settings(32, seeds=2, cycles=(1,), steps=(0, 100))


def measure(settings: Settings) -> Iterator[Row]:
    model = _peaks.network(settings.depth, width=16)
    batch = data.peaks(validation_size=200).validation
    for seed in range(settings.seeds):
        path = _peaks.trajectory(model, _peaks.independent_weights(model, seed), seed)
        for step, params in zip(range(max(settings.steps) + 1), path, strict=False):
            if step not in settings.steps:
                continue
            arguments = params, batch.inputs, batch.labels
            exact = _peaks.gradient(model, Serial(), *arguments)
            for cycles, rule in itertools.product(settings.cycles, RULES):
                solver = fixed_cycles(cycles, coarse=rule)
                grad = _peaks.gradient(model, solver, *arguments).grad
                yield {
                    "seed": seed,
                    "step": step,
                    "accuracy": float(exact.aux),
                    "cycles": cycles,
                    "rule": rule,
                    "gradient_error": relative_error(grad["layers"], exact.grad["layers"]),
                }


def _errors_by_step(rows: Sequence[Row]) -> dict[int, list[float]]:
    """One error for each seed."""
    steps = _study.groups(rows, "step")
    return {step: [row["gradient_error"] for row in seeds] for step, seeds in steps.items()}


def summarise(rows: Sequence[Row]) -> Iterator[Row]:
    for cycles, same_cycles in _study.groups(rows, "cycles").items():
        for rule, same_rule in _study.groups(same_cycles, "rule").items():
            medians = {str(step): np.median(x) for step, x in _errors_by_step(same_rule).items()}
            yield {"cycles": cycles, "rule": rule} | medians


def plot(rows: Sequence[Row]) -> Figure:
    counts = _study.groups(rows, "cycles")
    figure, panels = _study.panels(len(counts), sharey=True)
    for axes, (cycles, same_cycles) in zip(panels, counts.items(), strict=True):
        for rule, same_rule in _study.groups(same_cycles, "rule").items():
            errors = _errors_by_step(same_rule)
            low, median, high = np.quantile(list(errors.values()), [0, 0.5, 1], axis=1)
            axes.semilogy(list(errors), median, ".-", label=rule)
            axes.fill_between(list(errors), low, high, alpha=0.2)
        axes.set_xscale("symlog", linthresh=3)
        axes.set(title=f"{cycles} cycle{'s' * (cycles > 1)}", xlabel="training step", xlim=0)
    panels[0].set(ylabel="gradient error (median and range)")
    figure.legend(handles=panels[0].lines, loc="outside right center", frameon=False)
    return figure


def main(argv: list[str] | None = None) -> None:
    options = _study.parser(__doc__).parse_args(argv)
    rows = list(measure(QUICK if options.quick else FULL))
    print("The median over the seeds of the relative gradient error, by training step:")
    _study.show(list(summarise(rows)))
    _study.report("coarse_rules", rows, plot, options.out)


if __name__ == "__main__":
    main()
