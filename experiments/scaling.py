"""The time of a gradient against depth and device count: measured, and modelled beyond."""

import dataclasses
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from matplotlib.figure import Figure

import lpjax
from experiments import _peaks, _study
from experiments._study import Row
from lpjax import data, layers
from lpjax.benchmark.internal import fixed_cycles
from lpjax.models import ResNet
from lpjax.solvers.internal import core_count, relative_error

RULE = "inject"
GRADIENT_ERROR = 1e-2
_ROUNDS = 3


class Settings(NamedTuple):
    depths: tuple[int, ...]
    state: tuple[int, int]
    training_steps: int
    most_devices: int


FULL = Settings((64, 256, 1024), state=(512, 64), training_steps=300, most_devices=1024)
QUICK = Settings((32,), state=(32, 8), training_steps=0, most_devices=2)


@dataclasses.dataclass(frozen=True)
class Problem:
    """The residual layers of a trained network, between a fixed input and a fixed classifier."""

    model: ResNet
    params: _peaks.Params
    batch: data.Examples
    exact: _peaks.Params  # the gradient of the residual layers

    @property
    def u0(self) -> Array:
        return self.model.opening.apply(self.params["opening"], jax.device_put(self.batch.inputs))

    def loss(self, final: Array) -> Array:
        logits = self.model.head.apply(self.params["head"], final)
        return layers.sparse_cross_entropy(logits, self.batch.labels).mean()

    def gradient(self, solver: lpjax.Solver, adjoint: lpjax.Solver) -> Callable[..., Any]:
        def loss(stack: Any, u0: Array) -> Array:
            step, t_final = self.model.step.apply, self.model.t_final
            solution = lpjax.solve(step, stack, u0, t_final=t_final, solver=solver, adjoint=adjoint)
            return self.loss(solution.final)

        return jax.jit(jax.grad(loss))


class Timing(NamedTuple):
    seconds: float
    gradient_error: float


def pose(settings: Settings) -> Iterator[Problem]:
    """One network, trained at the smallest depth and interpolated to the others."""
    size, width = settings.state
    shallow = _peaks.network(min(settings.depths), width)
    weights = _peaks.trained(shallow, _peaks.smooth_weights(shallow), settings.training_steps)
    batch = data.peaks(validation_size=size).validation
    for depth in settings.depths:
        model, params = _peaks.network(depth, width), _peaks.resample(weights, depth)
        exact = _peaks.gradient(model, lpjax.Serial(), params, batch.inputs, batch.labels).grad
        yield Problem(model, jax.device_get(params), batch, jax.device_get(exact["layers"]))


def forecast(problem: Problem) -> lpjax.Plan:
    return lpjax.plan(
        problem.model.step.apply,
        problem.params["layers"],
        problem.u0,
        t_final=problem.model.t_final,
        loss=problem.loss,
        gradient_error=GRADIENT_ERROR,
        coarse=RULE,
    )


def time_gradients(problem: Problem, plan: lpjax.Plan) -> dict[str, Timing]:
    """Time both solvers on all of this process's devices, with the cycles that `plan` counted."""
    stack, u0 = jax.device_put(problem.params["layers"]), problem.u0
    devices = jax.device_count()
    mesh = jax.make_mesh((devices,), ("layers",), (AxisType.Auto,)) if devices > 1 else None
    if mesh is not None:
        stack = jax.device_put(stack, NamedSharding(mesh, PartitionSpec("layers")))
        u0 = jax.device_put(u0, NamedSharding(mesh, PartitionSpec()))

    programs = {"Serial": problem.gradient(lpjax.Serial(mesh=mesh), lpjax.Serial(mesh=mesh))}
    if cycles := plan.cycles[RULE]:
        solvers = (fixed_cycles(count, coarse=RULE, mesh=mesh) for count in cycles)
        programs["MGRIT"] = problem.gradient(*solvers)
    errors = {name: relative_error(run(stack, u0), problem.exact) for name, run in programs.items()}
    samples: dict[str, list[float]] = {name: [] for name in programs}
    for name in [*programs] * _ROUNDS:  # Taking turns cancels the machine's drift.
        start = time.perf_counter()
        jax.block_until_ready(programs[name](stack, u0))
        samples[name].append(time.perf_counter() - start)
    return {name: Timing(statistics.median(samples[name]), errors[name]) for name in programs}


def on_cores(count: int) -> ProcessPoolExecutor:
    """A process with one device for each of its cores. Unpinned, one device would use them all."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _confine, (count,))


def _confine(count: int) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)


def measure(settings: Settings) -> Iterator[Row]:
    problems = list(pose(settings))
    with on_cores(1) as process:
        plans = list(process.map(forecast, problems))
        timings = {1: list(process.map(time_gradients, problems, plans))}
    for devices, *_ in plans[0].forecasts[1:]:
        if devices <= min(core_count(), settings.most_devices):
            with on_cores(devices) as process:
                timings[devices] = list(process.map(time_gradients, problems, plans))

    for i, (depth, plan) in enumerate(zip(settings.depths, plans, strict=True)):
        cycles = "/".join(map(str, plan.cycles[RULE] or ()))
        for devices, serial, _, mgrit in plan.forecasts:
            for solver, estimate in ("Serial", serial), ("MGRIT", mgrit):
                if estimate is None:
                    continue
                timing = timings[devices][i][solver] if devices in timings else None
                yield {
                    "depth": depth,
                    "devices": devices,
                    "solver": solver,
                    "cycles": cycles if solver == "MGRIT" else None,
                    "modelled_ms": estimate.seconds * 1e3,
                    "measured_ms": timing and timing.seconds * 1e3,
                    "gradient_error": timing and timing.gradient_error,
                }


def summarise(rows: Sequence[Row]) -> Iterator[Row]:
    """Where MGRIT first beats the serial sweep on one device, and where it does best."""
    for depth, same_depth in _study.groups(rows, "depth").items():
        runs = _study.groups(same_depth, "solver")
        serial = runs["Serial"][0]["modelled_ms"]
        gains = {row["devices"]: serial / row["modelled_ms"] for row in runs.get("MGRIT", ())}
        best = max(gains, key=gains.__getitem__, default=None)
        yield {
            "depth": depth,
            "break-even devices": next((count for count in gains if gains[count] > 1), "none"),
            "best speed-up": gains.get(best),
            "on devices": best,
        }


def plot(rows: Sequence[Row]) -> Figure:
    depths = _study.groups(rows, "depth")
    figure, panels = _study.panels(len(depths), sharey=True)
    for axes, (depth, same_depth) in zip(panels, depths.items(), strict=True):
        for color, (solver, run) in enumerate(_study.groups(same_depth, "solver").items()):
            for kind, style in ("modelled", "--"), ("measured", "o"):
                curve = _study.columns(run, "devices", f"{kind}_ms")
                axes.semilogy(*curve, f"C{color}{style}", label=f"{solver}, {kind}")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=f"{depth:,} layers", xlabel="devices")
    panels[0].set(ylabel="milliseconds per gradient")
    figure.legend(handles=panels[0].lines, loc="outside right center", frameon=False)
    return figure


def main(argv: list[str] | None = None) -> None:
    options = _study.parser(__doc__).parse_args(argv)
    rows = list(measure(QUICK if options.quick else FULL))
    print("Measured, with the model's prediction:")
    _study.show([row for row in rows if row["measured_ms"]])
    print("Modelled, against the serial sweep on one device:")
    _study.show(list(summarise(rows)))
    _study.report("scaling", rows, plot, options.out)


if __name__ == "__main__":
    main()
