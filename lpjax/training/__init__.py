"""The training loops, their optimisers, and the files that they write."""

from lpjax.training._callbacks import EarlyStopping, KeepBest, Snapshot
from lpjax.training._evaluate import evaluate
from lpjax.training._history import Record, Score, Trained
from lpjax.training._loop import train
from lpjax.training._multilevel._mg_opt import mg_opt
from lpjax.training._multilevel._nested import nested_iteration
from lpjax.training._multilevel._transfer import refine, restrict
from lpjax.training._multilevel._v_cycle import Correction
from lpjax.training._predictor import Predictor
from lpjax.training._reference._one_shot import Iterate, one_shot
from lpjax.training._reference._run_config import ConfigResult, run_config
from lpjax.training._stacks import find_stacks
from lpjax.training._storage._checkpoints import load_params, load_state
from lpjax.training._storage._run import Run
from lpjax.training._updates._constraints import contrast_bounds, max_norm
from lpjax.training._updates._momentum import momentum_sgd, stepped_schedule
from lpjax.training._updates._optimizers import (
    backtracking,
    bfgs,
    lbfgs,
    one_over_k,
    steepest_descent,
)

__all__ = [
    "ConfigResult",
    "Correction",
    "EarlyStopping",
    "Iterate",
    "KeepBest",
    "Predictor",
    "Record",
    "Run",
    "Score",
    "Snapshot",
    "Trained",
    "backtracking",
    "bfgs",
    "contrast_bounds",
    "evaluate",
    "find_stacks",
    "lbfgs",
    "load_params",
    "load_state",
    "max_norm",
    "mg_opt",
    "momentum_sgd",
    "nested_iteration",
    "one_over_k",
    "one_shot",
    "refine",
    "restrict",
    "run_config",
    "steepest_descent",
    "stepped_schedule",
    "train",
]
