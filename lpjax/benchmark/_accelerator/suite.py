"""The accelerator suite, as tables in Markdown: timed on a device, or counted for an H100."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax

from lpjax.benchmark._accelerator import counting
from lpjax.benchmark._accelerator.checks import compiled_together, run_checks
from lpjax.benchmark._accelerator.tasks import Result, Task
from lpjax.benchmark._measure import sample_in_turns
from lpjax.benchmark._networks import Params
from lpjax.benchmark._run import begin
from lpjax.solvers import Auto, Serial, Solver
from lpjax.solvers.internal import counting_trips, planning_for, relative_error

Row = dict[str, Any]
Show = Callable[[str], None]

SCANS = {f"scan, unroll={n}": n for n in (1, 8, 32)}
SOLVERS: dict[str, Solver] = {"Serial": Serial(), "Auto": Auto()}
_MOST_SECONDS = 500

_LEGEND = """\
One gradient, beside the best scan. Iterations are forward/adjoint, with * if the serial sweep had
to finish. Errors are against the scan in float64."""
_COUNTED = """\
Counted, not timed: compiled for an H100, with the iterations and errors of a real solve on the CPU.
The gain is in operations. The roofline is the time of their work at the card's peak speeds."""
_TIMES = {"ms": "{ms:,.2f}", "gain": "{gain:.3g}"}
_COUNTS = {
    "operations": "{operations:,}",
    "gain": "{gain:.3g}",
    "submits": "{submits:,}",
    "waits": "{waits}",
    "GFLOP": "{gflop:.2f}",
    "GB": "{gb:.2f}",
    "roofline ms": "{roofline_ms:.2f}",
}


def time_tasks(tasks: Mapping[str, Task], seconds: float, show: Show) -> dict[str, Any]:
    """The checks, and then as many cases as are likely to end within the time limit."""
    start = time.monotonic()
    results = begin(f"{_LEGEND} The gain is in median time.\n", show)
    results["checks"] = list(run_checks())
    show(_heading(["check", "iterations", "error", "result"]))
    for row in results["checks"]:
        cells = _iterations(row), f"{row['gradient_error']:.0e}"
        show(_line([row["check"], *cells, "passed" if row["passed"] else "FAILED"]))
    show("\n" + _heading(["case", "method", *_TIMES, "iterations", "error"]))
    results["skipped"], longest = [], 0.0
    for name, task in tasks.items():
        if (began := time.monotonic()) - start + longest > _MOST_SECONDS:
            results["skipped"].append(name)
            continue
        results["rows"] += _compared(name, task, partial(_timed, seconds), "ms", _TIMES, show)
        longest = max(longest, time.monotonic() - began)
    show(_descriptions(results["rows"]))
    if results["skipped"]:
        show(f"\nNo time was left for: {' '.join(f'--case {x}' for x in results['skipped'])}")
    return results


def count_tasks(tasks: Mapping[str, Task], show: Show) -> dict[str, Any]:
    counting.h100()  # Fails now, rather than after training the first case.
    show(f"jax {jax.__version__}\n{_COUNTED}\n{_LEGEND}\n")
    show(_heading(["case", "method", *_COUNTS, "iterations", "error"]))
    rows = [
        row
        for name, task in tasks.items()
        for row in _compared(name, task, _counted, "operations", _COUNTS, show)
    ]
    show(_descriptions(rows))
    return {"jax": jax.__version__, "target": "h100", "rows": rows}


def _timed(seconds: float, task: Task, *arguments: Any) -> dict[str, tuple[Result, Row]]:
    lowered = {k: jax.jit(task.by(x)).lower(*arguments) for k, x in (SCANS | SOLVERS).items()}
    calls = {k: partial(x, *arguments) for k, x in compiled_together(lowered).items()}
    samples, results = sample_in_turns(calls, seconds)
    return {k: (results[k], {"ms": 1e3 * statistics.median(x)}) for k, x in samples.items()}


def _counted(task: Task, *arguments: Any) -> dict[str, tuple[Result, Row]]:
    found, scanned = {}, jax.jit(task.by(1))(*arguments)
    for name, method in (SCANS | SOLVERS).items():
        with planning_for("h100"):
            with counting_trips() as trips:
                result = scanned if name in SCANS else jax.jit(task.by(method))(*arguments)
                jax.block_until_ready(result)
            counts = dataclasses.asdict(counting.count(task.by(method), arguments, trips))
        counts["gflop"], counts["gb"] = counts.pop("flops") / 1e9, counts.pop("bytes") / 1e9
        counts["roofline_ms"] = 1e3 * counts.pop("roofline_seconds")
        found[name] = result, counts
    return found


def _compared(
    case: str,
    task: Task,
    measure: Callable[[Task, Params, Any], dict[str, tuple[Result, Row]]],
    cost: str,
    columns: dict[str, str],
    show: Show,
) -> list[Row]:
    """A row for every method. Of the scans, only the one with the least `cost` is shown."""
    description, params, inputs = task.prepare()
    truth, found = task.true_gradient(params, inputs), measure(task, params, inputs)
    best, rows = min(SCANS, key=lambda name: found[name][1][cost]), []
    for method, (result, figures) in found.items():
        row = {"case": case, "description": description, "method": method, **figures}
        row["gain"] = found[best][1][cost] / figures[cost]
        row["iterations"] = list(map(int, result.iterations))
        row["finished_serially"] = not all(result.converged)
        row["gradient_error"] = relative_error(result.gradient, truth)
        rows.append(row)
        if method == best or method in SOLVERS:
            cells = (cell.format(**row) for cell in columns.values())
            show(_line([case, method, *cells, _iterations(row), f"{row['gradient_error']:.0e}"]))
    return rows


def _iterations(row: Row) -> str:
    counts = "/".join(map(str, row["iterations"])) if any(row["iterations"]) else "-"
    return counts + "*" * row.get("finished_serially", False)


def _descriptions(rows: list[Row]) -> str:
    return "".join(dict.fromkeys(f"\n- `{x['case']}`: {x['description']}." for x in rows))


def _heading(names: list[str]) -> str:
    return f"{_line(names)}\n|{'---|' * len(names)}"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
