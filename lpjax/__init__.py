"""Run long chains of dependent steps in parallel.

`scan` replaces `lax.scan`, and `solve` adds a time step. Networks, data and the training loop are
in `lpjax.layers`, `lpjax.models`, `lpjax.data` and `lpjax.training`, which are imported separately.
"""

from lpjax._load import load_model
from lpjax.solvers import (
    MGRIT,
    Auto,
    Chain,
    Chunks,
    Downsample,
    Gradient,
    Iterate,
    Iterative,
    Newton,
    Pipeline,
    Plan,
    Serial,
    Solution,
    Solver,
    Status,
    plan,
    plan_scan,
    scan,
    scan_with_report,
    solve,
    value_and_grad,
)

__all__ = [
    "MGRIT",
    "Auto",
    "Chain",
    "Chunks",
    "Downsample",
    "Gradient",
    "Iterate",
    "Iterative",
    "Newton",
    "Pipeline",
    "Plan",
    "Serial",
    "Solution",
    "Solver",
    "Status",
    "load_model",
    "plan",
    "plan_scan",
    "scan",
    "scan_with_report",
    "solve",
    "value_and_grad",
]
