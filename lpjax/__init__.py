"""Train very deep residual networks in parallel across their layers.

`solve` replaces a `lax.scan` over layers. Networks, data and the training loop are in
`lpjax.layers`, `lpjax.models`, `lpjax.data` and `lpjax.training`, which are imported separately.
"""

from lpjax.solvers import (
    MGRIT,
    Auto,
    Downsample,
    Gradient,
    Pipeline,
    Plan,
    Serial,
    Solution,
    Solver,
    plan,
    solve,
    value_and_grad,
)

__all__ = [
    "MGRIT",
    "Auto",
    "Downsample",
    "Gradient",
    "Pipeline",
    "Plan",
    "Serial",
    "Solution",
    "Solver",
    "plan",
    "solve",
    "value_and_grad",
]
