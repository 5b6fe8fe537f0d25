"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.training._modules import as_model
from lpjax.training._network import (
    example_of,
    first_params,
    first_statistics,
    forward,
    has_statistics,
)
from lpjax.training._predictor import stored_predictor
from lpjax.training._processes import is_leader
from lpjax.training._storage._checkpoints import saved_steps
from lpjax.training._storage._files import read_metrics, write_whole
from lpjax.training._storage._stored_trees import misfit

__all__ = [
    "as_model",
    "example_of",
    "first_params",
    "first_statistics",
    "forward",
    "has_statistics",
    "is_leader",
    "misfit",
    "read_metrics",
    "saved_steps",
    "stored_predictor",
    "write_whole",
]
