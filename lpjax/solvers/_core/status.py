"""What a pass says about itself."""

import enum
from typing import NamedTuple

from jax import Array

from lpjax.solvers._programs.body import Body
from lpjax.solvers._trees import Leaves


class Status(enum.IntEnum):
    """How a pass was solved, and if it was solved serially, why.

    After `STALLED`, `OUT_OF_ITERATIONS` and `NOT_FINITE` the exact sweep has finished the solve,
    unless the solver has `on_failure="ignore"`. `reason` says the same in words.
    """

    EXACT = 0
    CONVERGED = 1
    NOT_FASTER = 2
    TOO_SHORT = 3
    EFFECTS = 4
    OPEN_LOOP = 5
    CALLBACK = 6
    TYPES = 7
    WHOLE_BATCH = 8
    REMEMBERS = 9
    NO_JACOBIAN = 10
    STALLED = 11
    OUT_OF_ITERATIONS = 12
    NOT_FINITE = 13

    @property
    def reason(self) -> str:
        return _REASONS[self]


def obstacle_in(body: Body) -> Status | None:
    """Why this body may see no state but the true ones, if so."""
    if body.hazards.effects:
        return Status.EFFECTS
    if body.hazards.open_loop:
        return Status.OPEN_LOOP
    return Status.CALLBACK if body.hazards.callback else None


_REASONS = {
    Status.EXACT: "The solver is an exact one.",
    Status.CONVERGED: "The iteration met its tolerance.",
    Status.NOT_FASTER: "The steps ran in order, because Auto expects nothing to be faster.",
    Status.TOO_SHORT: "The steps ran in order, because there is too little to iterate on.",
    Status.EFFECTS: "The steps ran in order, because each has effects that must happen once.",
    Status.OPEN_LOOP: "The steps ran in order, because their loop might never end on a guess.",
    Status.CALLBACK: "The steps ran in order, because their callback might fail on a guess.",
    Status.TYPES: "The steps ran in order, because their types, or jax_disable_jit, require it.",
    Status.WHOLE_BATCH: "The devices took turns, because the batch could not be split.",
    Status.REMEMBERS: "The steps ran in order, because a probe found that they forget too slowly.",
    Status.NO_JACOBIAN: "The steps ran in order, because their Jacobian is too large or unknown.",
    Status.STALLED: "The iteration was given up, because its residual had stopped falling.",
    Status.OUT_OF_ITERATIONS: "The last iteration allowed did not meet the tolerance.",
    Status.NOT_FINITE: "The iteration met an infinity or a NaN.",
}


class Progress(NamedTuple):
    """See `Solution` for the fields. Zeros describe an exact pass, and pad `residuals`."""

    iterations: Array
    residuals: Array
    residual: Array
    status: Array

    @property
    def converged(self) -> Array:
        return self.status < Status.STALLED


class Report(NamedTuple):
    points: Leaves  # to start another solve from, in the order of the rows
    progress: Progress
