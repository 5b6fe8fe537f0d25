"""Solvers for a chain of layers. Nothing here knows about neural networks."""

from lpjax.solvers._auto import Auto
from lpjax.solvers._downsample import Downsample
from lpjax.solvers._gradient import Gradient, value_and_grad
from lpjax.solvers._interface import Solver
from lpjax.solvers._mgrit import MGRIT
from lpjax.solvers._pipeline import Pipeline
from lpjax.solvers._plan import Plan, plan
from lpjax.solvers._serial import Serial
from lpjax.solvers._solution import Solution
from lpjax.solvers._solve import solve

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
