"""Keeping the way that a model packs its solve from the caller's own coarse steps."""

import dataclasses
from collections.abc import Callable
from typing import Any

from lpjax.models._model import Solve
from lpjax.solvers import MGRIT, Solution, Solver
from lpjax.solvers.internal import chosen

# (the caller's step, then the solve's layer, state and dt) -> the solve's next state
Unpack = Callable[[Callable[..., Any], Any, Any, Any], Any]


def unpacking(solve: Solve, unpack: Unpack) -> Solve:
    """`solve`, with every function in `MGRIT(coarse=...)` called through `unpack`."""

    def adapted(solver: Any) -> Any:
        if not has_own_coarse(solver):
            return solver
        rules = (_Unpacked(x, unpack) if callable(x) else x for x in solver._coarse_rules())
        return dataclasses.replace(solver, coarse=tuple(rules))

    def adapted_solve(*args: Any, solver: Solver, adjoint: Solver | None, **rest: Any) -> Solution:
        solver, adjoint = chosen(solver, adjoint)
        return solve(*args, solver=adapted(solver), adjoint=adapted(adjoint), **rest)

    return adapted_solve


def has_own_coarse(*solvers: Solver | None) -> bool:
    return any(isinstance(s, MGRIT) and any(map(callable, s._coarse_rules())) for s in solvers)


# A value, so that a step that several levels or both passes name is traced once.
@dataclasses.dataclass(frozen=True, repr=False)
class _Unpacked:
    step: Callable[..., Any]
    unpack: Unpack

    def __call__(self, layer: Any, u: Any, dt: Any) -> Any:
        return self.unpack(self.step, layer, u, dt)

    def __repr__(self) -> str:
        return repr(self.step)
