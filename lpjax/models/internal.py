"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.models._model import AUTO, Solve
from lpjax.models._own_coarse import unpacking
from lpjax.models._stateful_solve import solve_stateful
from lpjax.models._transformer import weight_shapes

__all__ = ["AUTO", "Solve", "solve_stateful", "unpacking", "weight_shapes"]
