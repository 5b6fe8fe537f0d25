"""The result of a solve."""

import dataclasses

import jax
from jax import Array

from lpjax.solvers import _display
from lpjax.solvers._state import Leaves, PyTree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Solution:
    """The output of the layers, with the evidence for it. It is a pytree.

    Attributes:
        final: the state after the last layer.
        states: every state on a leading axis of length `depth + 1`, `u0` first; None unless
            `save_states` was set.
        iterations: the number of cycles run; 0 for a serial solve.
        residuals: the residual after each cycle, and NaN past the last.
        residual: the residual that the iteration ended with, which is that of the first guess
            if it needed no cycle; 0 for a serial solve.
        converged: whether the iteration met its tolerance by itself. If not, the result is still
            exact unless the solver has `on_failure="ignore"`.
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

    def __repr__(self) -> str:
        return _display.solution_text(self)
