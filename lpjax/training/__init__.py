"""The training loops, their optimisers, and the files that they write."""

from lpjax.training._checkpoints import load_params
from lpjax.training._evaluate import Score, evaluate
from lpjax.training._history import Record
from lpjax.training._loop import train
from lpjax.training._one_shot import Iterate, one_shot
from lpjax.training._optimizers import backtracking, bfgs, lbfgs, one_over_k, steepest_descent
from lpjax.training._run import Run
from lpjax.training._run_config import ConfigResult, run_config

__all__ = [
    "ConfigResult",
    "Iterate",
    "Record",
    "Run",
    "Score",
    "backtracking",
    "bfgs",
    "evaluate",
    "lbfgs",
    "load_params",
    "one_over_k",
    "one_shot",
    "run_config",
    "steepest_descent",
    "train",
]
