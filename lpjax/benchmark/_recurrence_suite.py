"""Timing long recurrences by `lax.scan` and by `lpjax.scan`."""

import dataclasses
import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AxisType

import lpjax
from lpjax.benchmark._measure import Compiled, sample_in_turns
from lpjax.benchmark._networks import Params
from lpjax.benchmark._one_core import on_one_core
from lpjax.benchmark._recurrences import RECURRENCES, Recurrence, Scan
from lpjax.benchmark._run import begin
from lpjax.solvers.internal import relative_error

_UNROLLS = (1, 4, 8)
_LEGEND = """\
The mean loss of a long scan, or its gradient, in float32 and on trained weights.
speed-up: the median time of the fastest plain scan over this one's (higher is better).
error: relative to that scan's result. MiB: the compiled program's peak temporary memory."""


class Setting(NamedTuple):
    steps: int
    batch: int = 1  # sequences, under `vmap`
    gradient: bool = True

    def __str__(self) -> str:
        what = "gradient" if self.gradient else "forward"
        return f"{what}, {self.batch} x {self.steps:,}"


class Case(NamedTuple):
    recurrence: Recurrence
    settings: tuple[Setting, ...]
    on_two_devices: bool = False


@dataclasses.dataclass(frozen=True)
class RecurrenceRow:
    case: str
    data: str
    setting: str
    method: str
    seconds: float
    speedup: float
    error: float  # in the 2-norm
    compile_seconds: float  # tracing included
    temporary_bytes: int


def recurrence_cases() -> dict[str, Case]:
    cases = {
        name: Case(r, (Setting(r.steps), Setting(r.steps, 1, False), Setting(r.steps // 4, 16)))
        for name, r in RECURRENCES.items()
    }
    lengths = tuple(Setting(2**n) for n in (10, 12, 16, 20))
    cases["lengths"] = Case(RECURRENCES["gru8"], lengths)
    cases["devices"] = Case(RECURRENCES["gru32"], (Setting(2**17),), on_two_devices=True)
    return cases


def run_recurrences(
    cases: Mapping[str, Case], seconds: float, show: Callable[[str], None]
) -> dict[str, Any]:
    """Time the cases, showing each table when it is ready. Returns everything as plain data."""
    results = begin(_LEGEND, show)
    for name, case in cases.items():
        series = case.recurrence.series()
        params = case.recurrence.trained_weights(series)
        show(f"\n{name}: {case.recurrence.title}, on {series.source}")
        show(
            f"  {'setting':25}{'method':28}{'ms':>9}{'speed-up':>10}{'error':>8}"
            f"{'compile s':>11}{'MiB':>8}"
        )
        for setting in case.settings:
            values = jnp.asarray(series.windows(setting.batch, setting.steps + 1))
            measured = _measure(case, setting, params, values, seconds)
            rows = [RecurrenceRow(name, series.source, str(setting), *row) for row in measured]
            results["rows"] += map(dataclasses.asdict, rows)
            show("\n".join(map(_line, rows)))
        show(f"  {_reason(case.recurrence, params, case.settings[0])}")
        has_two = case.on_two_devices and min(results["cores"], jax.device_count()) > 1
        if has_two and (on_one := on_one_core(chunks_seconds)):
            results["two_device_speedup"] = speedup = on_one / chunks_seconds(2)
            show(f"  Chunks on 2 devices is {speedup:.2f} times as fast as on 1 device and 1 core.")
    return results


def chunks_seconds(devices: int = 1) -> float:
    """The time of the devices case, with no other program in between."""
    recurrence, (setting,), _ = recurrence_cases()["devices"]
    series = recurrence.series()
    arguments = recurrence.trained_weights(series), series.windows(1, setting.steps + 1)
    scan = partial(lpjax.scan, solver=_chunks(devices))
    program = Compiled(_objective(partial(recurrence.loss, scan), setting), *arguments)
    samples, _ = sample_in_turns({"alone": _call(program, *arguments)}, seconds=2)
    return statistics.median(samples["alone"])


def _chunks(devices: int) -> lpjax.Chunks:
    return lpjax.Chunks(32, mesh=jax.make_mesh((devices,), ("layers",), (AxisType.Auto,)))


def _call(program: Compiled, *arguments: Any) -> Callable[[], Any]:
    return partial(program.run, *jax.device_put(arguments, program.run.input_shardings[0]))


def _measure(
    case: Case, setting: Setting, params: Params, values: Array, seconds: float
) -> list[tuple[str, float, float, float, float, int]]:
    whole, by_hand = case.recurrence.loss, case.recurrence.hand_split_loss
    groups = [
        {f"{title}, unroll={n}": partial(loss, partial(lax.scan, unroll=n)) for n in _UNROLLS}
        for title, loss in (("scan", whole), ("hand-split scan", by_hand))
    ]
    solvers = {"split Serial": lpjax.Serial(split=True), "Auto": lpjax.Auto()}
    if case.on_two_devices and jax.device_count() > 1:
        solvers["Chunks on 2 devices"] = _chunks(2)
    groups += [{k: partial(whole, partial(lpjax.scan, solver=x))} for k, x in solvers.items()]
    programs = {
        name: Compiled(_objective(loss, setting), params, values)
        for group in groups
        for name, loss in group.items()
    }
    calls = {name: _call(x, params, values) for name, x in programs.items()}
    samples, results = sample_in_turns(calls, seconds)
    times = {name: statistics.median(x) for name, x in samples.items()}
    best = [min(group, key=times.__getitem__) for group in groups]
    return [
        (
            name,
            times[name],
            times[best[0]] / times[name],
            relative_error(results[name], results[best[0]]),
            programs[name].compile_seconds,
            programs[name].temporary_bytes,
        )
        for name in best
    ]


def _objective(loss: Callable[[Params, Array], Array], setting: Setting) -> Callable[..., Any]:
    def mean(params: Params, values: Array) -> Array:
        if setting.batch == 1:
            return loss(params, values[0])
        return jax.vmap(partial(loss, params))(values).mean()

    return jax.grad(mean) if setting.gradient else mean


def _reason(recurrence: Recurrence, params: Params, setting: Setting) -> str:
    """From a second program, so that the timed one is a plain `jax.grad`."""

    def loss(params: Params, values: Array, scan: Scan) -> Array:
        return recurrence.loss(scan, params, values)

    (values,) = recurrence.series().windows(1, setting.steps + 1)
    return jax.jit(lpjax.value_and_grad(loss))(params, values).adjoint[0].reason


def _line(row: RecurrenceRow) -> str:
    return (
        f"  {row.setting:25}{row.method:28}{row.seconds * 1e3:9.2f}{row.speedup:10.2f}"
        f"{row.error:8.0e}{row.compile_seconds:11.1f}{row.temporary_bytes / 2**20:8.1f}"
    )
