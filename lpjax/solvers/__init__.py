"""Solvers for a chain of steps. Nothing here knows about neural networks."""

from lpjax.solvers._api.auto import Auto
from lpjax.solvers._api.gradient import Gradient, value_and_grad
from lpjax.solvers._api.plan import Plan, plan, plan_scan
from lpjax.solvers._api.scan import scan, scan_with_report
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._api.solve import solve
from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.interface import Iterate, Iterative, Solver
from lpjax.solvers._core.status import Status
from lpjax.solvers._methods.chunks import Chunks
from lpjax.solvers._methods.mgrit.downsample import Downsample
from lpjax.solvers._methods.mgrit.solver import MGRIT
from lpjax.solvers._methods.newton import Newton
from lpjax.solvers._methods.pipeline.solver import Pipeline
from lpjax.solvers._methods.serial import Serial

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
    "plan",
    "plan_scan",
    "scan",
    "scan_with_report",
    "solve",
    "value_and_grad",
]
