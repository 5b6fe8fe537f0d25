"""MGRIT on one device and one core: the baseline for the speed-up from a second of each.

A process cannot shrink JAX's thread pool once it has started, so this runs in one of its own.
"""

import os
import subprocess
import sys

import jax

from lpjax.benchmark._cases import PEAKS, REFERENCE
from lpjax.benchmark._measure import Program, time_in_turns


def seconds_on_one_core() -> float | None:
    """The time of the peaks case's two inject cycles; None where a process cannot be pinned."""
    if not hasattr(os, "sched_setaffinity"):
        return None
    core = min(os.sched_getaffinity(0))
    code = f"import os; os.sched_setaffinity(0, [{core}]); import {__name__} as m; m.report()"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def report() -> None:
    with jax.enable_x64(True):
        params, u0 = PEAKS.fresh_weights(), PEAKS.inputs()
        program = Program(PEAKS.solved(REFERENCE), REFERENCE, params, u0)
        times, _ = time_in_turns({"pinned": program}, params, u0, seconds=0)
    print(times["pinned"])
