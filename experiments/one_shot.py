"""One-shot against exact training: accuracy against steps and against counted work."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from experiments import _peaks, _study
from experiments._study import Row
from lpjax import MGRIT, Serial, data, training
from lpjax.benchmark.internal import fixed_cycles
from lpjax.cli.internal import OptimizerConfig
from lpjax.solvers.internal import Tally, mgrit_pass, serial_pass

TARGET = 0.9


class Method(NamedTuple):
    rule: str
    cycles: int
    warm: bool

    def __str__(self) -> str:
        return f"{self.rule} x{self.cycles}, {'warm' if self.warm else 'cold'}"

    @property
    def solver(self) -> MGRIT:
        return fixed_cycles(self.cycles, coarse=self.rule)


class Settings(NamedTuple):
    depth: int
    points: int
    steps: int
    methods: tuple[Method, ...]


_KINDS = (("inject", 1), ("inject", 2), ("sum", 1))
FULL = Settings(128, 500, 400, tuple(Method(*k, warm) for k in _KINDS for warm in (True, False)))
QUICK = Settings(32, 200, 200, (Method("inject", 1, True), Method("inject", 1, False)))


def gradient_work(solver: MGRIT, depth: int, warm: bool) -> Tally:
    """The steps of a forward and an adjoint solve."""
    one_pass = mgrit_pass(solver, depth, 1, solver.max_iterations)
    if not warm:
        return 2 * one_pass
    # The cost model counts a cold solve. A warm one skips its first guess, and so has to take
    # the coarse steps that `sum` would have kept from it.
    factors = solver._factors(depth)
    first_guess = mgrit_pass(solver, depth, 1, 0) + -1 * Tally(factors[0], depth)
    retaken = sum(solver._keeps_images(level + 1) for level in range(len(factors)))
    return 2 * (one_pass + -1 * first_guess + retaken * Tally(1, depth))


def measure(settings: Settings, seed: int) -> Iterator[Row]:
    depth, steps = settings.depth, settings.steps
    model, dataset = _peaks.network(depth, width=8), data.peaks(settings.points)
    for method in (None, *settings.methods):
        if method is None:
            first = later = 2 * serial_pass(depth)
        else:
            first, later = (gradient_work(method.solver, depth, w) for w in (False, method.warm))
        _, history = training.train(
            model,
            dataset,
            OptimizerConfig(learning_rate=0.03).build(steps),
            steps=steps,
            solver=method.solver if method else Serial(),
            warm_start=bool(method and method.warm),
            validate_every=10,
            seed=seed,
            progress=False,
        )
        for record in history:
            if record.validation_accuracy is not None:
                work = first + (record.step - 1) * later
                yield {
                    "method": str(method or "serial"),
                    "step": record.step,
                    "evaluations": work.evaluations,
                    "critical_path": work.dependent,
                    "accuracy": record.validation_accuracy,
                }


def summarise(rows: Sequence[Row]) -> Iterator[Row]:
    for method, run in _study.groups(rows, "method").items():
        reached = next((row for row in run if row["accuracy"] >= TARGET), {})
        work = {key: reached.get(key, "-") for key in ("step", "evaluations", "critical_path")}
        yield {"method": method, "final accuracy": run[-1]["accuracy"]} | work


def plot(rows: Sequence[Row]) -> Figure:
    measures = {
        "step": "optimiser steps",
        "evaluations": "layer evaluations",
        "critical_path": "steps on the critical path",
    }
    figure, panels = _study.panels(len(measures), sharey=True)
    colors = {"serial": "k"}
    for method, run in _study.groups(rows, "method").items():
        color = colors.setdefault(method.split(",")[0], f"C{len(colors) - 1}")
        style = color + ("--" if method.endswith("cold") else "-")
        for axes, (key, title) in zip(panels, measures.items(), strict=True):
            axes.plot(*_study.columns(run, key, "accuracy"), style, label=method)
            axes.set(xlabel=title, xscale="linear" if key == "step" else "log")
    panels[0].set(ylabel="validation accuracy")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(handles=panels[0].lines, loc="outside right center", frameon=False)
    return figure


def main(argv: list[str] | None = None) -> None:
    options = _study.parser(__doc__, seeded=True).parse_args(argv)
    print(f"The final accuracy, and the work that first reached {TARGET:.0%}:")
    run = partial(measure, QUICK if options.quick else FULL)
    _study.over_seeds("one_shot", options, run, summarise, plot)


if __name__ == "__main__":
    main()
