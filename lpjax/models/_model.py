"""What training asks of a network."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax.solvers import Solution, Solver
from lpjax.solvers.internal import AUTO as AUTO

Solve = Callable[..., Solution]


@runtime_checkable
class Model(Protocol):
    """A hashable description of a network: a `layers.StatefulLayer` that also takes solvers.

    In its weights and its state, every leaf below a key "layers" has a depth on axis 0.
    """

    def init(self, key: Array, input_shape: Any, dtype: DTypeLike = ...) -> Any:
        """Draw fresh weights for examples of `input_shape`."""

    def init_state(self, input_shape: Any, dtype: DTypeLike = ...) -> Any:
        """Return the first values of what is learned without gradients; `{}` if nothing is."""

    def output_shape(self, input_shape: Any) -> Any:
        """Return the shape of one output."""

    def run(
        self,
        params: Any,
        state: Any,
        x: Any,
        *,
        train: bool = False,
        key: Array | None = None,
        solver: Solver = ...,
        adjoint: Solver | None = None,
        solve: Solve = ...,
    ) -> tuple[Any, Any]:
        """Map the batch `x`, and return the next state too. Only training changes it.

        `solve` stands in for `lpjax.solve`. It is called directly, once for each stack.
        """

    def penalty(
        self, params: Any, *, tikhonov: ArrayLike = 0.0, time_derivative: ArrayLike = 0.0
    ) -> Array:
        """Return the weighted penalties on the weights' size and on their change with depth."""


def has_mesh(solver: Solver, adjoint: Solver | None) -> bool:
    return any(each is not None and each.mesh is not None for each in (solver, adjoint))
