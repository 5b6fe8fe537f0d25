"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.training._network import first_statistics, forward, has_statistics
from lpjax.training._processes import is_leader
from lpjax.training._storage._checkpoints import saved_steps
from lpjax.training._storage._files import read_metrics, write_whole
from lpjax.training._storage._stored_trees import misfit

as_model = lambda model: model  # noqa: E731

__all__ = [
    "as_model",
    "first_statistics",
    "forward",
    "has_statistics",
    "is_leader",
    "misfit",
    "read_metrics",
    "saved_steps",
    "write_whole",
]
