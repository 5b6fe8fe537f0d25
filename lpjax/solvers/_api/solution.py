"""The result of a solve."""

import dataclasses

import jax
import numpy as np
from jax import Array

from lpjax.solvers._api import display
from lpjax.solvers._core.status import Status
from lpjax.solvers._trees import Leaves, PyTree

_FINISHED = "The exact sweep then finished the solve."
_LEFT_AS_IT_WAS = "The result is the last iterate, and may be wrong."


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Solution:
    """The output of the layers, with the evidence for it. It is a pytree.

    Attributes:
        final: the state after the last layer.
        states: every state on a leading axis of length `depth + 1`, `u0` first; None unless
            `save_states` was set. With `save_layers` or `save_times`, just those, in that order.
        saved_layers: in that case the number of each row of `states`, and otherwise None.
        iterations: the number of iterations run; 0 for a serial solve.
        residuals: the residual after each iteration, and NaN past the last; 0 there under
            `jax_debug_nans`.
        residual: the residual that the iteration ended with, which is that of the first guess
            if it needed none; 0 for a serial solve.
        converged: whether the iteration met its tolerance by itself; True if there was none. If
            not, the result is still exact unless the solver has `on_failure="ignore"`.
        status: a `Status`, as an integer array: how the solve ended, and why it was serial if it
            was. `reason` says that in words.
    """

    final: PyTree
    states: PyTree | None
    iterations: Array
    residuals: Array
    residual: Array
    converged: Array
    # For warm starts: every `_spacing`-th state, in the network's order.
    _points: Leaves | None
    _spacing: int = dataclasses.field(metadata={"static": True})
    _depth: int = dataclasses.field(metadata={"static": True})
    status: Array = None  # type: ignore[assignment]
    _ys: PyTree = None
    _why: str = dataclasses.field(default="", metadata={"static": True})
    _ignores_failure: bool = dataclasses.field(default=False, metadata={"static": True})
    saved_layers: tuple[int, ...] | None = dataclasses.field(
        default=None, metadata={"static": True}
    )

    @property
    def reason(self) -> str:
        """What `Auto` chose, and the status, in plain words. Under `vmap`, every member's."""
        if isinstance(self.status, jax.core.Tracer):
            raise TypeError("reason needs values: return the Solution from jit, and read it there.")
        outcomes = [Status(code).reason for code in np.unique(self.status)]
        if not np.all(self.converged):
            outcomes.append(_LEFT_AS_IT_WAS if self._ignores_failure else _FINISHED)
        return " ".join([self._why, *outcomes]).strip()

    def __repr__(self) -> str:
        return display.solution_text(self)
