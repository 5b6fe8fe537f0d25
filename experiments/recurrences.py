"""Long recurrences trained with `lax.scan` and with `lpjax.scan`: the loss against the clock."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array, lax
from matplotlib.figure import Figure

import lpjax
from experiments import _study
from experiments._study import Row
from lpjax.benchmark.internal import RECURRENCES, Params, Recurrence
from lpjax.solvers.internal import relative_error, timed

SCANS = ("lax", "lpjax")
_REPORTS = 20  # in a run, after that of the first update
_GAP = 4096  # the mean steps between two pulses


class Task(NamedTuple):
    """`updates` steps of Adam, each on the next of `windows` stretches of a series."""

    model: Recurrence
    steps: int
    windows: int
    updates: int
    rate: float


def kalman() -> Recurrence:
    """Any asymmetry of the covariance would grow without bound once the motion is unstable."""
    plain = RECURRENCES["kalman"]

    def update(p: Params, state: Any, seen: Array) -> Any:
        (mean, spread), prediction = plain.update(p, state, seen)
        return (mean, (spread + spread.T) / 2), prediction

    return dataclasses.replace(plain, update=update)


def latch() -> Recurrence:
    """The character GRU, which has to tell at every step which of two rare pulses came last."""
    gru = RECURRENCES["gru32"]

    def series() -> Any:
        rng = np.random.default_rng(0)
        is_pulse = rng.random(2**21) < 1 / _GAP
        held = rng.integers(2, size=is_pulse.sum() + 1)[is_pulse.cumsum()]
        values = (2 * is_pulse + held).astype(np.int32)
        return gru.series()._replace(values=values, source="generated pulses")

    return dataclasses.replace(
        gru,
        series=series,
        read=lambda p, value: gru.read(p, value * (value >= 2)),  # Only a pulse shows its kind.
        score=lambda p, h, value, _: gru.score(p, h, value, value % 2),
    )


TASKS = {
    "Kalman filter": Task(kalman(), 32768, 1, 150, 0.2),
    "HMM": Task(RECURRENCES["hmm"], 48501, 1, 300, 0.1),
    "character GRU": Task(RECURRENCES["gru32"], 32768, 26, 200, 0.02),
    "latch": Task(latch(), 32768, 64, 250, 0.01),
}


def compiled(task: Task, scan: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The seconds that it takes to trace and compile one update, and the update."""

    def update(params: Params, moments: Any, values: Array) -> Any:
        loss, grad = jax.value_and_grad(functools.partial(task.model.loss, scan))(params, values)
        change, moments = optimizer(task).update(grad, moments)
        return (optax.apply_updates(params, change), moments), loss, grad

    began = time.perf_counter()
    program = jax.jit(update).lower(*arguments).compile()
    return time.perf_counter() - began, program


def optimizer(task: Task) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(task.rate, task.updates))


def first_weights(model: Recurrence, seed: int) -> Params:
    """The benchmark's fresh weights, each changed at random by about a tenth."""
    normal = np.random.default_rng(seed).normal
    return jax.tree.map(lambda w: w * np.float32(normal(1, 0.1, w.shape)), model.fresh_weights())


def study(name: str, task: Task, unrolls: Sequence[int], seed: int) -> list[Row]:
    """A row for each update. Its seconds include compiling, but not the search for an unroll."""
    series, params = task.model.series(), first_weights(task.model, seed)
    windows = [jax.device_put(x) for x in series.windows(task.windows, task.steps + 1)]
    start = params, optimizer(task).init(params)
    plain = {
        n: compiled(task, functools.partial(lax.scan, unroll=n), *start, windows[0])
        for n in unrolls
    }
    unroll = min(plain, key=lambda n: timed(plain[n][1], *start, windows[0])[0])
    programs = {"lax": plain[unroll], "lpjax": compiled(task, lpjax.scan, *start, windows[0])}
    print(f"{name}: {task.steps:,} steps of {series.source}; lax.scan is best at unroll={unroll}")

    def loss(params: Params, values: Array, scan: Any) -> Array:
        return task.model.loss(scan, params, values)

    reported = jax.jit(lpjax.value_and_grad(loss))

    def diagnose(state: Any, values: Array, grad: Params) -> Row:
        result = reported(state[0], values)
        row: Row = {
            "gradient_difference": relative_error(grad, programs["lax"][1](*state, values)[2])
        }
        for key, (solution,) in ("forward", result.forward), ("adjoint", result.adjoint):
            row[f"{key}_status"] = lpjax.Status(int(solution.status)).name
            row[f"{key}_iterations"] = int(solution.iterations)
        return row

    states = dict.fromkeys(SCANS, start)
    clocks = {key: seconds for key, (seconds, _) in programs.items()}
    rows: list[Row] = []
    for step in range(1, task.updates + 1):
        values, before = windows[(step - 1) % task.windows], states["lpjax"]
        row: Row = {"task": name, "step": step}
        # The two runs take turns, so that a change in the machine's speed meets both.
        for key, (compiling, update) in programs.items():
            began = time.perf_counter()
            states[key], value, grad = jax.block_until_ready(update(*states[key], values))
            clocks[key] += time.perf_counter() - began
            row[f"{key}_loss"], row[f"{key}_seconds"] = float(value), clocks[key]
            row[f"{key}_compiling"] = compiling
        if step == 1 or step % max(task.updates // _REPORTS, 1) == 0:
            row |= diagnose(before, values, grad)
        rows.append(row)
    return rows


def summary(rows: Sequence[Row]) -> Row:
    """Of one task. Early and late are the first and the last tenth of the updates."""
    first, last, tenth = rows[0], rows[-1], max(len(rows) // 10, 1)
    plain, ours = (
        np.diff([first[f"{key}_compiling"], *(row[f"{key}_seconds"] for row in rows)])
        for key in SCANS
    )
    return {
        "task": first["task"],
        **{f"{key}_{x}": last[f"{key}_{x}"] for x in ("seconds", "compiling") for key in SCANS},
        "early_speed_up": float(plain[:tenth].sum() / ours[:tenth].sum()),
        "late_speed_up": float(plain[-tenth:].sum() / ours[-tenth:].sum()),
        **{f"{key}_late_loss": np.mean([r[f"{key}_loss"] for r in rows[-tenth:]]) for key in SCANS},
        "loss_difference": max(abs(row["lax_loss"] - row["lpjax_loss"]) for row in rows),
        "gradient_difference": max(row.get("gradient_difference", 0.0) for row in rows),
    }


def summarise(rows: Sequence[Row]) -> Iterator[Row]:
    return map(summary, _study.groups(rows, "task").values())


def plot(rows: Sequence[Row]) -> Figure:
    tasks = _study.groups(rows, "task")
    figure, panels = _study.panels(len(tasks))
    for axes, (name, own) in zip(panels, tasks.items(), strict=True):
        for key in SCANS:
            axes.plot(*_study.columns(own, f"{key}_seconds", f"{key}_loss"), label=f"{key}.scan")
        axes.set(title=name, xlabel="seconds, with compilation", xlim=(0, None))
    panels[0].set_ylabel("loss per step")
    panels[0].legend()
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = _study.parser(__doc__, seeded=True)
    parser.add_argument("--task", nargs="+", choices=TASKS, default=list(TASKS), metavar="NAME")
    options = parser.parse_args(argv)

    def run(seed: int) -> Iterator[Row]:
        for name in dict.fromkeys(options.task):
            task = TASKS[name]._replace(steps=8192, updates=4) if options.quick else TASKS[name]
            yield from study(name, task, (1,) if options.quick else (1, 4, 8), seed)

    _study.over_seeds("recurrences", options, run, summarise, plot)


if __name__ == "__main__":
    main()
