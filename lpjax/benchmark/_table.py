"""The benchmark's results as text."""

from collections.abc import Sequence
from textwrap import indent

from lpjax._tabulate import text_table
from lpjax.benchmark._measure import Row

LEGEND = """\
One gradient of the weights. ratio: its median time over that of the fastest scan (lower is better).
error: relative to the scan's gradient. cycles: forward/adjoint, * if finished by the serial sweep.
MiB: the compiled program's peak temporary memory on each device."""


def table(rows: Sequence[Row]) -> str:
    """The rows of one case."""
    headings = "weights", "method", "ms", "ratio", "cycles", "error", "compile s", "MiB"
    body = text_table(headings, map(_cells, rows), "<<>>>>>>")
    return f"{rows[0].case}: {rows[0].network}\n{indent(body, '  ')}"


def _cells(row: Row) -> list[str]:
    cycles = "/".join(map(str, row.cycles or "-")) + "*" * row.finished_serially
    speed = f"{row.seconds * 1e3:.2f}", f"{row.ratio:.2f}"
    costs = f"{row.compile_seconds:.1f}", f"{row.temporary_bytes / 2**20:.1f}"
    return [row.weights, row.method, *speed, cycles, f"{row.gradient_error:.0e}", *costs]
