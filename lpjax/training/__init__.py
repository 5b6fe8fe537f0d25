"""The training loop, and the run folder that it writes."""

from lpjax.training._checkpoints import load_params
from lpjax.training._evaluate import Score, evaluate
from lpjax.training._history import Record
from lpjax.training._loop import train
from lpjax.training._run import Run

__all__ = ["Record", "Run", "Score", "evaluate", "load_params", "train"]
