"""Plain training against nested iteration and MG/Opt on peaks, for about the same work."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from experiments import _peaks, _study
from experiments._study import Row
from lpjax import MGRIT, Serial, Solver, data, training
from lpjax.cli.internal import OptimizerConfig

# Work is counted in gradients of the deepest network, of which a forward pass is about a third.
FORWARD_PASS = 1 / 3
SMOOTHING, COARSE_STEPS = (1, 1), 2
OPTIMIZER = OptimizerConfig(learning_rate=0.02)
SOLVERS: dict[str, Solver] = {"serial": Serial(), "sum to 1e-2": MGRIT(rtol=1e-2)}

# A method's history, and the work of each of its steps.
Outcome = tuple[list[training.Record], Sequence[float]]


class Settings(NamedTuple):
    depths: tuple[int, ...]
    width: int
    work: int
    solvers: tuple[str, ...]

    @property
    def network(self) -> Callable[[int], Any]:
        return partial(_peaks.network, width=self.width)

    @property
    def costs(self) -> list[float]:
        """The work of one gradient at each depth."""
        return [depth / self.depths[-1] for depth in self.depths]


FULL = Settings((16, 32, 64), 16, 1000, tuple(SOLVERS))
QUICK = Settings((2, 4), 8, 300, ("serial",))


def plain(settings: Settings, **options: Any) -> Outcome:
    model, steps = settings.network(settings.depths[-1]), settings.work
    _, history = training.train(model, optimizer=OPTIMIZER.build(steps), steps=steps, **options)
    return history, [1] * steps


def nested(settings: Settings, **options: Any) -> Outcome:
    """Every stage gets the same work."""
    steps = [round(settings.work / len(settings.depths) / cost) for cost in settings.costs]
    _, history = training.nested_iteration(
        settings.network,
        optimizer=[OPTIMIZER.build(count) for count in steps],
        depths=settings.depths,
        steps=steps,
        **options,
    )
    return history, np.repeat(settings.costs, steps).tolist()


def mg_opt(settings: Settings, **options: Any) -> Outcome:
    """The cycles are planned for one trial in each line search, and the real trials counted."""
    coarsest, *finer = settings.costs
    gradients = COARSE_STEPS * coarsest + (sum(SMOOTHING) + 1) * sum(finer)
    steps = round(settings.work / (gradients + FORWARD_PASS * sum(finer)))
    corrections: list[Any] = []
    _, history = training.mg_opt(
        settings.network,
        optimizer=OPTIMIZER.build(sum(SMOOTHING) * steps),
        depths=settings.depths,
        steps=steps,
        smoothing=SMOOTHING,
        coarse_steps=COARSE_STEPS,
        on_correction=corrections.append,
        **options,
    )
    passes = np.reshape(
        [c.trials * c.depth / settings.depths[-1] for c in corrections], (steps, -1)
    )
    return history, gradients + FORWARD_PASS * passes.sum(axis=1)


METHODS = {"plain": plain, "nested iteration": nested, "MG/Opt": mg_opt}


def measure(settings: Settings, seed: int) -> Iterator[Row]:
    options = {"dataset": data.peaks(), "batch_size": 100, "validate_every": 50, "progress": False}
    for solver in settings.solvers:
        for name, method in METHODS.items():
            history, work = method(settings, solver=SOLVERS[solver], seed=seed, **options)
            cycles = np.cumsum([(r.forward_cycles, r.adjoint_cycles) for r in history], axis=0)
            for record, spent, total in zip(history, np.cumsum(work), cycles, strict=True):
                if record.validation_loss is not None:
                    yield {
                        "method": name,
                        "solver": solver,
                        "step": record.step,
                        "work": spent,
                        "accuracy": record.validation_accuracy,
                        "loss": record.validation_loss,
                        "mean_forward_cycles": total[0] / record.step,
                        "mean_adjoint_cycles": total[1] / record.step,
                        "seconds": record.seconds,
                    }


def runs(rows: Sequence[Row]) -> Iterator[list[Row]]:
    for same_solver in _study.groups(rows, "solver").values():
        yield from _study.groups(same_solver, "method").values()


def summarise(rows: Sequence[Row]) -> Iterator[Row]:
    return (run[-1] | {"work": round(run[-1]["work"])} for run in runs(rows))


def plot(rows: Sequence[Row]) -> Figure:
    measures = {"work": "gradients of the deepest network", "seconds": "seconds, with compilation"}
    figure, panels = _study.panels(len(measures), sharey=True)
    for run in runs(rows):
        method, solver = run[0]["method"], run[0]["solver"]
        style = f"C{list(METHODS).index(method)}{'-' if solver == 'serial' else '--'}"
        for axes, (key, title) in zip(panels, measures.items(), strict=True):
            axes.plot(*_study.columns(run, key, "loss"), style, label=f"{method}, {solver}")
            axes.set(xlabel=title, yscale="log")
    panels[0].set(ylabel="validation loss")
    figure.legend(handles=panels[0].lines, loc="outside right center", frameon=False)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    options = _study.parser(__doc__, seeded=True).parse_args(argv)
    print("The last validation of each run:")
    run = partial(measure, QUICK if options.quick else FULL)
    _study.over_seeds("multilevel", options, run, summarise, plot)


if __name__ == "__main__":
    main()
