"""How a training loop chooses the solver of the solves inside a model, and gets to run them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core

from lpjax.solvers._api.auto import AUTO
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._core.interface import Solver

# Unlike a context variable, this keeps `jit` from reusing what it traced for another host.
_host = jax.make_user_context(None)


class Call(NamedTuple):
    """A solve that is ready to run.

    Attributes:
        problem: A `Problem` or a `PlainScan`.
        is_direct: No `jit`, `vmap`, loop or other solve lies between it and the host.
    """

    problem: Any
    guess: Solution | None
    t_final: Any
    is_direct: bool

    def run(self) -> Solution:
        return self.problem.solve(self.guess)


@dataclasses.dataclass(eq=False)
class Host:
    """`solvers` are the forward and the backward one, and `used` those that each solve took."""

    solvers: tuple[Solver, Solver]
    run: Callable[[Call], Solution]
    level: Any
    used: list[tuple[Solver, Solver]] = dataclasses.field(default_factory=list)
    open_solves: int = 0


@contextlib.contextmanager
def hosting(
    solver: Solver, adjoint: Solver | None = None, run: Callable[[Call], Solution] = Call.run
) -> Iterator[Host]:
    """Solves that are traced in here take these solvers unless they name their own."""
    host = Host((solver, adjoint or solver), run, core.get_opaque_trace_state())
    try:
        with _host(host):
            yield host
    finally:
        host.run, host.level = Call.run, None  # JAX's caches keep the host, but not its tracers.


def chosen(solver: Solver, adjoint: Solver | None) -> tuple[Solver, Solver | None]:
    """The solvers for a solve that was given these."""
    if (host := _host.value) is None:
        return solver, adjoint
    # The step of another solve runs on one device, so a solve in it cannot take a mesh.
    if solver is AUTO and not (host.open_solves and any(x.mesh is not None for x in host.solvers)):
        solver, adjoint = host.solvers[0], adjoint or host.solvers[1]
    host.used.append((solver, adjoint or solver))
    return solver, adjoint


def hosted(
    pose: Callable[..., Any],
    solver: Solver,
    adjoint: Solver | None,
    guess: Solution | None,
    t_final: Any = None,
) -> Solution:
    """Solve `pose(solver=, adjoint=)`, through the host if there is one."""
    if (host := _host.value) is None:
        return pose(solver=solver, adjoint=adjoint).solve(guess)
    solver, adjoint = chosen(solver, adjoint)
    is_direct = core.get_opaque_trace_state() == host.level and not host.open_solves
    host.open_solves += 1
    try:
        problem = pose(solver=solver, adjoint=adjoint)
    finally:
        host.open_solves -= 1
    with _host(None):  # The step is traced by now, and the rest may come from JAX's caches.
        return host.run(Call(problem, guess, t_final, is_direct))
