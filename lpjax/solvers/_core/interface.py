"""What a solver is."""

import abc
from typing import Any, ClassVar, NamedTuple

from jax.sharding import Mesh
from jax.typing import ArrayLike

from lpjax.solvers._core import options
from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.residual import NORMS, RELATIVE_NORMS
from lpjax.solvers._core.status import Status
from lpjax.solvers._devices import wire
from lpjax.solvers._programs.workload import Workload
from lpjax.solvers._trees import Leaves, PyTree, repeated


class Solver(abc.ABC):
    """A way to run the steps. All are hashable.

    They are `Auto`, `Serial`, `Pipeline`, `Chunks`, `MGRIT`, `Newton` and your own `Iterative`.
    """

    mesh: Mesh | None
    axis: str

    @abc.abstractmethod
    def _choose(self, workload: Workload) -> "Method":
        """The method to use for this work."""


class Method(Solver):
    """A solver that does the work itself."""

    recompute: bool | None
    vectorize: bool | None
    split: bool | None = None
    rejoins: ClassVar[bool] = False
    by_example: ClassVar[bool] = False

    def __post_init__(self) -> None:
        options.check_switch("recompute", self.recompute)
        options.check_switch("vectorize", self.vectorize)
        options.check_switch("split", self.split)
        options.check_mesh(self.mesh, self.axis)
        if self.split and self.recompute:
            raise ValueError("A split sweep keeps every state, so it cannot have recompute=True.")

    def _choose(self, workload: Workload) -> "Method":
        return self

    def _takes_long_steps(self) -> bool:
        return False

    def _factors(self, depth: int) -> tuple[int, ...]:
        """The coarsening factors, finest first. Each device's block is a multiple of them all."""
        return ()

    def _coarse_rules(self) -> tuple[Any, ...]:
        return ()

    def _most_sweeps(self) -> int:
        """How often, at worst, a pass goes through every step."""
        return 1


class Iterate(NamedTuple):
    """The present guess of an iteration.

    Attributes:
        points: the state at the end of each interval, as a list of arrays with the intervals on
            axis 0.
        memory: any pytree that the solver carries from one iteration to the next.
    """

    points: Leaves
    memory: PyTree = None


class Iterative(Method):
    """The base of a solver that improves a guess of the states until they fit together.

    A subclass is a frozen dataclass with the methods `spacing` and `improve`. lpjax runs the loop,
    measures the residual, stops, falls back, reports, and uses the same solver for the gradient.
    The subclass may declare `max_iterations`, `rtol`, `atol`, `norm`, `on_failure`, `recompute`,
    `vectorize`, `mesh` and `axis` as fields, with the meanings that they have for `MGRIT`.

    Attributes:
        rejoins: for chains that forget. Every sweep then computes the outputs too, and stops where
            it meets the path of the sweep before. `smooth` is not called.
        by_example: find out whether the examples of a batch affect each other, for `Chain.batch`.
        patience: the iterations in a row that may fail to halve the residual, before the serial
            sweep takes over.
    """

    max_iterations: int = 32
    rtol: float | None = None
    atol: float | None = None
    norm: str | None = None
    on_failure: str = "serial"
    check: str = "after"
    final_relaxation: bool = False
    lagged_gradient: bool = False
    border: str | None = None
    recompute: bool | None = None
    vectorize: bool | None = None
    mesh: Mesh | None = None
    axis: str = "layers"
    patience: ClassVar[int] = 3

    @abc.abstractmethod
    def spacing(self, depth: int) -> int:
        """The steps in each interval of a chain of this depth; 0 to solve it serially."""

    def declines(self, chain: Chain) -> Status | None:
        """Why this chain should be solved serially, if its types alone show that it should."""
        return None

    def worth_trying(self, chain: Chain) -> ArrayLike:
        """A quick test on the values, for a solver that `rejoins`. If it fails, none iterates."""
        return True

    def prepare(self, chain: Chain) -> Any:
        """Work to do once in a pass. `start`, `smooth` and `improve` get its result as `chain`."""
        return chain

    def start(self, chain: Any, guess: Leaves | None, /) -> Iterate:
        """The first iterate: by default the points of an earlier solve, or else the start."""
        if not isinstance(chain, Chain):
            raise TypeError(f"{type(self).__name__} defines prepare, so it must define start too.")
        return Iterate(guess or repeated(chain.start, chain.intervals))

    def smooth(self, chain: Any, points: Leaves, ends: Leaves, /) -> tuple[Leaves, Leaves]:
        """An optional first part of an iteration. It returns new `points` and their `ends`."""
        return points, ends

    @abc.abstractmethod
    def improve(self, chain: Any, iterate: Iterate, ends: Leaves, /) -> Iterate:
        """One iteration. `ends` is `chain.relax(iterate.points)`, and should equal the points."""

    def __post_init__(self) -> None:
        super().__post_init__()
        options.whole_number("max_iterations", self.max_iterations, 0)
        options.one_of("on_failure", self.on_failure, ("serial", "raise", "ignore"))
        options.one_of("check", self.check, ("after", "during"))
        for name in ("rtol", "atol"):
            if getattr(self, name) is not None:
                options.tolerance(name, getattr(self, name))
        for name in ("final_relaxation", "lagged_gradient"):
            options.check_switch(name, getattr(self, name))
        relative = options.one_of("norm", self._norm(), NORMS) in RELATIVE_NORMS
        if relative and self.atol is not None:
            raise ValueError(f"atol needs an absolute norm such as 'l2', not norm={self.norm!r}.")
        if not relative and self.atol is None and self.rtol is None:
            raise ValueError(f"norm={self.norm!r} is absolute, so it needs an atol or an rtol.")
        if self.lagged_gradient and (self.check, self.on_failure) != ("during", "ignore"):
            raise ValueError("lagged_gradient needs check='during' and on_failure='ignore'.")
        if self.border is not None:
            options.one_of("border", self.border, wire.FORMATS)
            if self.rtol is None and self.atol is None:
                raise ValueError(
                    f"With border={self.border!r} the cycles cannot reach working precision. "
                    "Give an rtol, such as 1e-2 for bfloat16 and 5e-2 for int8."
                )

    def _norm(self) -> str:
        if self.norm is not None:
            return self.norm
        return "l2" if self.atol is not None else "elementwise" if self.rtol is None else "relative"

    def _factors(self, depth: int) -> tuple[int, ...]:
        spacing = options.whole_number("spacing", self.spacing(depth), 0)
        return (min(spacing, depth + 1),) if spacing else ()

    def _most_sweeps(self) -> int:
        return 2 + self.max_iterations

    def _iterations_to_start(self, chain: Chain) -> int:
        """How many make the first guess. They run in the same loop, so as to compile only once."""
        return 0

    def _useful_iterations(self, chain: Any, /) -> tuple[int, int]:
        """How many can gain anything, and how many take as long as the serial sweep."""
        return self.max_iterations, self.max_iterations
