"""Serial against MGRIT training on peaks, Indian Pines and images in MNIST's format."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from experiments import _peaks, _study
from experiments._study import Row
from lpjax import MGRIT, Serial, Solver, data, layers, training
from lpjax.benchmark.internal import fixed_cycles
from lpjax.cli.internal import DenseConfig, OptimizerConfig
from lpjax.models import ResNet

NAMES = ("peaks", "indian_pines", "images")
SOLVERS: dict[str, Solver] = {
    "serial": Serial(),
    "sum to 1e-2": MGRIT(rtol=1e-2),
    "inject x2": fixed_cycles(2, coarse="inject"),
}


class Settings(NamedTuple):
    depth: int
    steps: int


FULL = {
    "peaks": Settings(64, 1000),
    "indian_pines": Settings(32, 1500),
    "images": Settings(16, 200),
}
QUICK = {"peaks": Settings(8, 200), "indian_pines": Settings(8, 200), "images": Settings(8, 20)}


class Task(NamedTuple):
    model: ResNet
    dataset: data.Dataset
    batch_size: int
    learning_rate: float


@dataclasses.dataclass(frozen=True)
class Replicate:
    """The paper's opening layer: a copy of a grey image in every channel."""

    channels: int

    def init(self, key: Array, input_shape: tuple[int, ...], dtype: Any = None) -> dict[str, Array]:
        return {}

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.channels)

    def apply(self, params: dict[str, Array], x: Array) -> Array:
        return jnp.repeat(x, self.channels, axis=-1)


def load(name: str, depth: int, images: str | None) -> Task:
    if name == "peaks":
        return Task(_peaks.network(depth, width=16), data.peaks(), 100, 2e-2)
    if name == "indian_pines":
        scene = data.indian_pines()
        return Task(DenseConfig(depth, width=48).build(scene), scene, 100, 5e-3)
    whole = data.fashion_mnist(images)
    validation = data.Examples(whole.validation.inputs[:1000], whole.validation.labels[:1000])
    step, head = layers.ConvStep(activation="tanh"), layers.Classifier(whole.classes)
    model = ResNet(Replicate(4), step, head, depth, t_final=5.0)
    return Task(model, dataclasses.replace(whole, validation=validation), 20, 2e-3)


def measure(name: str, task: Task, steps: int, solvers: Sequence[str], seed: int) -> Iterator[Row]:
    for solver in solvers:
        _, history = training.train(
            task.model,
            task.dataset,
            OptimizerConfig(task.learning_rate).build(steps),
            steps=steps,
            batch_size=task.batch_size,
            solver=SOLVERS[solver],
            validate_every=steps // 5,
            seed=seed,
            progress=False,
        )
        for record in history:
            if record.validation_accuracy is not None:
                so_far = history[: record.step]
                yield {
                    "data": name,
                    "solver": solver,
                    "step": record.step,
                    "accuracy": record.validation_accuracy,
                    "mean_forward_cycles": fmean(r.forward_cycles for r in so_far),
                    "mean_adjoint_cycles": fmean(r.adjoint_cycles for r in so_far),
                    "steps_with_fallback": sum(_fell_back(SOLVERS[solver], r) for r in so_far),
                }


def _fell_back(solver: Solver, record: training.Record) -> bool:
    may = isinstance(solver, MGRIT) and solver.on_failure == "serial"
    return may and not (record.forward_converged and record.adjoint_converged)


def summarise(rows: Sequence[Row]) -> Iterator[Row]:
    for same_data in _study.groups(rows, "data").values():
        yield from (run[-1] for run in _study.groups(same_data, "solver").values())


def plot(rows: Sequence[Row]) -> Figure:
    datasets = _study.groups(rows, "data")
    figure, panels = _study.panels(len(datasets))
    for axes, (name, same_data) in zip(panels, datasets.items(), strict=True):
        runs = _study.groups(same_data, "solver")
        for (solver, run), style in zip(runs.items(), ("ko-", "C0.--", "C1.--"), strict=False):
            axes.plot(*_study.columns(run, "step", "accuracy"), style, label=solver)
        axes.set(title=name, xlabel="step")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set(ylabel="validation accuracy")
    figure.legend(handles=panels[0].lines, loc="outside right center", frameon=False)
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = _study.parser(__doc__, seeded=True)
    parser.add_argument("--data", nargs="+", choices=NAMES, default=NAMES, help="default: all")
    parser.add_argument(
        "--images", metavar="FOLDER", help="MNIST's four IDX files (default: Fashion-MNIST)"
    )
    options = parser.parse_args(argv)
    settings, solvers = (QUICK, list(SOLVERS)[:2]) if options.quick else (FULL, list(SOLVERS))
    try:
        tasks = {name: load(name, settings[name].depth, options.images) for name in options.data}
    except (FileNotFoundError, ValueError) as error:
        sys.exit(f"{error}\nHere, --images names the images' folder and --data chooses the sets.")

    def run(seed: int) -> Iterator[Row]:
        for name, task in tasks.items():
            yield from measure(name, task, settings[name].steps, solvers, seed)

    _study.over_seeds("datasets", options, run, summarise, plot)


if __name__ == "__main__":
    main()
