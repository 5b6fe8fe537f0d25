"""A whole run of the benchmark."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from lpjax.benchmark._cases import PEAKS, REFERENCE
from lpjax.benchmark._measure import Case, Program, measure, time_in_turns
from lpjax.benchmark._one_core import on_one_core
from lpjax.benchmark._table import LEGEND, table
from lpjax.solvers.internal import core_count


def begin(legend: str, show: Callable[[str], None]) -> dict[str, Any]:
    """Describe the machine, and return results with no rows yet."""
    device, cores = jax.devices()[0].device_kind, core_count()
    show(f"jax {jax.__version__} on {device}, with {cores} cores\n{legend}")
    return {"jax": jax.__version__, "device": device, "cores": cores, "rows": []}


def run_cases(cases: Sequence[Case], seconds: float, show: Callable[[str], None]) -> dict[str, Any]:
    """Time the cases, showing each table when it is ready. Returns everything as plain data."""
    results = begin(LEGEND, show)
    cores = results["cores"]
    for case in cases:
        rows = measure(case, seconds)
        results["rows"] += map(dataclasses.asdict, rows)
        show("\n" + table(rows))
        on_two = [row.seconds for row in rows if row.method == "  on 2 devices"]
        has_two = case.network == PEAKS and on_two and cores > 1
        if has_two and (on_one := on_one_core(peaks_seconds)):
            results["two_device_speedup"] = speedup = on_one / on_two[0]
            show(f"  MGRIT on 2 devices is {speedup:.2f} times as fast as on 1 device and 1 core.")
    return results


def peaks_seconds() -> float:
    """The time of the peaks case's two inject cycles on one device."""
    with jax.enable_x64(True):
        params, u0 = PEAKS.fresh_weights(), PEAKS.inputs()
        program = Program(PEAKS.solved(REFERENCE), REFERENCE, params, u0)
        return time_in_turns({"pinned": program}, params, u0, seconds=0)[0]["pinned"]
