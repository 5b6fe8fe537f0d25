"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.solvers._api.auto import AUTO
from lpjax.solvers._api.hosting import chosen, hosting
from lpjax.solvers._api.measures import relative_error, timed
from lpjax.solvers._api.posing import WithOutputs, checked_solvers
from lpjax.solvers._api.stacked import stacked_leaves
from lpjax.solvers._api.trials import Trials
from lpjax.solvers._api.watching import warm_value, watched_gradient
from lpjax.solvers._core.trips import counting_trips
from lpjax.solvers._planning.cost import Tally, core_count, mgrit_pass, serial_pass
from lpjax.solvers._planning.machines import H100, planning_for

__all__ = [
    "AUTO",
    "H100",
    "Tally",
    "Trials",
    "WithOutputs",
    "checked_solvers",
    "chosen",
    "core_count",
    "counting_trips",
    "hosting",
    "mgrit_pass",
    "planning_for",
    "relative_error",
    "serial_pass",
    "stacked_leaves",
    "timed",
    "warm_value",
    "watched_gradient",
]
