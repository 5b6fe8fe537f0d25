"""Timing on one core: the baseline for the speed-up from a second core and device.

A process cannot shrink JAX's thread pool once it has started, so this runs in one of its own.
"""

import os
import subprocess
import sys
from collections.abc import Callable


def on_one_core(seconds: Callable[[], float]) -> float | None:
    """The result of a module's function, or None where a process cannot be pinned."""
    if not hasattr(os, "sched_setaffinity"):
        return None
    code = (
        f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); "
        f"import {seconds.__module__} as module; print(module.{seconds.__name__}())"
    )
    return float(subprocess.check_output([sys.executable, "-c", code]))
