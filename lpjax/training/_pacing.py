"""Resting an `Auto` solver's cycles while they keep failing."""

from lpjax.solvers import Auto, Serial, Solver
from lpjax.training._history import Record

_FAILURES_BEFORE_REST = 3
_FIRST_REST = 25
_LONGEST_REST = 800


def at_rest(solver: Solver) -> Solver:
    """What runs in place of `solver` during a rest. Only `Auto` leaves that choice to us."""
    return Serial(mesh=solver.mesh, axis=solver.axis) if isinstance(solver, Auto) else solver


class Pacer:
    """Says when to go serial. Each rest that does not help is followed by one twice as long."""

    def __init__(self, solver: Solver, adjoint: Solver) -> None:
        self._watched = isinstance(solver, Auto), isinstance(adjoint, Auto)
        self._failures = 0
        self._steps_of_rest = 0
        self._next_rest = _FIRST_REST

    @property
    def resting(self) -> bool:
        return self._steps_of_rest > 0

    @property
    def counters(self) -> list[int]:
        """All that a checkpoint has to store."""
        return [self._failures, self._steps_of_rest, self._next_rest]

    @counters.setter
    def counters(self, stored: list[int]) -> None:
        if any(self._watched):
            self._failures, self._steps_of_rest, self._next_rest = stored

    def observe(self, record: Record) -> None:
        converged = record.forward_converged, record.adjoint_converged
        if self.resting:
            self._steps_of_rest -= 1
        elif all(ok or not watched for ok, watched in zip(converged, self._watched, strict=True)):
            self._failures, self._next_rest = 0, _FIRST_REST
        else:
            self._failures += 1
            if self._failures >= _FAILURES_BEFORE_REST:
                self._steps_of_rest = self._next_rest
                self._next_rest = min(2 * self._next_rest, _LONGEST_REST)
