"""What `solve` needs from a solver."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from lpjax.solvers._chain import Chain
from lpjax.solvers._state import Leaves, PyTree
from lpjax.solvers._workload import Workload


class Progress(NamedTuple):
    """How an iteration went. See `Solution` for the fields."""

    iterations: Array
    residuals: Array
    residual: Array
    converged: Array

    @staticmethod
    def exact(dtype: Any, slots: int = 0) -> "Progress":
        unused = jnp.full(slots, jnp.nan, dtype)
        return Progress(jnp.int32(0), unused, jnp.zeros((), dtype), jnp.bool_(True))


class Outcome(NamedTuple):
    final: Leaves  # this device's share: zeros except where the chain ends
    results: PyTree  # of `Chain.finish`
    points: Leaves | None  # to start another solve from
    progress: Progress


class Solver(abc.ABC):
    """A way to run the layers: `Serial`, `MGRIT`, `Pipeline` or `Auto`. All are hashable."""

    mesh: Mesh | None
    axis: str

    @abc.abstractmethod
    def _choose(self, workload: Workload) -> "Method":
        """The method to use for this work."""


class Method(Solver):
    """A solver that does the work itself."""

    vectorize: bool | None
    recompute: bool | None

    def _choose(self, workload: Workload) -> "Method":
        return self

    def _microbatches(self) -> int:
        return 1

    def _coarse_rules(self) -> tuple[Any, ...]:
        return ()

    @abc.abstractmethod
    def _factors(self, depth: int) -> tuple[int, ...]:
        """The coarsening factors, finest first. Each device's block is a multiple of them all."""

    @abc.abstractmethod
    def _most_sweeps(self) -> int:
        """How often, at worst, a pass goes through every layer."""

    @abc.abstractmethod
    def _history_length(self) -> int:
        """The length of `Progress.residuals`."""

    @abc.abstractmethod
    def _run(self, chain: Chain, guess: Leaves | None) -> Outcome:
        """Solve the chain, starting from the C-points `guess` if they help."""
