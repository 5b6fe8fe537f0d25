"""Pictures of solves, training runs and plans.

Each function returns a matplotlib `Figure`, which shows in a notebook and has `savefig`. None uses
pyplot. Those with one panel draw into `ax=` if it is given, and return its figure. To use
`plt.show()`, pass axes that pyplot has made.
"""

from lpjax.plot._layer_errors import layer_errors
from lpjax.plot._regions import decision_regions
from lpjax.plot._residuals import residuals
from lpjax.plot._scaling import scaling
from lpjax.plot._training import training_curves
from lpjax.plot._trajectories import trajectories

__all__ = [
    "decision_regions",
    "layer_errors",
    "residuals",
    "scaling",
    "training_curves",
    "trajectories",
]
