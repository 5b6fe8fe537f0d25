"""The benchmark's results as text."""

from collections.abc import Sequence

from lpjax.benchmark._measure import Row

LEGEND = """\
One gradient of the weights. ratio: its median time over that of the fastest scan (lower is better).
error: relative to the scan's gradient. cycles: forward/adjoint, * if finished by the serial sweep.
MiB: the compiled program's peak temporary memory on each device."""


def table(rows: Sequence[Row]) -> str:
    """The rows of one case."""
    lines = [
        f"{rows[0].case}: {rows[0].network}",
        f"  {'weights':9}{'method':26}{'ms':>9}{'ratio':>7}{'cycles':>8}{'error':>8}"
        f"{'compile s':>11}{'MiB':>8}",
    ]
    for row in rows:
        cycles = "/".join(map(str, row.cycles or "-")) + "*" * row.finished_serially
        lines.append(
            f"  {row.weights:9}{row.method:26}{row.seconds * 1e3:9.2f}{row.ratio:7.2f}{cycles:>8}"
            f"{row.gradient_error:8.0e}{row.compile_seconds:11.1f}"
            f"{row.temporary_bytes / 2**20:8.1f}"
        )
    return "\n".join(lines)
