"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.solvers._cost import Tally, core_count, mgrit_pass, serial_pass
from lpjax.solvers._measures import relative_error, timed
from lpjax.solvers._trials import Trials

__all__ = ["Tally", "Trials", "core_count", "mgrit_pass", "relative_error", "serial_pass", "timed"]
