"""What a model asks of its parts. Shapes never include the batch axis.

A layer with several inputs gets a tuple of arrays, and a tuple of shapes.
"""

from typing import Any, Protocol, runtime_checkable

from jax import Array
from jax.typing import ArrayLike, DTypeLike

Shape = tuple[int, ...]
Params = dict[str, Array]


class Layer(Protocol):
    """A hashable description of a map between batches. Its weights live in a separate pytree."""

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = ...) -> Any:
        """Draw fresh weights for examples of `input_shape`."""

    def output_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of one output, or raise `ValueError` if the input does not suit."""

    def apply(self, params: Any, x: Array) -> Array:
        """Map the batch `x`."""


@runtime_checkable
class StatefulLayer(Protocol):
    """A layer with statistics or random draws, which training and evaluation treat differently."""

    def init(self, key: Array, input_shape: Any, dtype: DTypeLike = ...) -> Any:
        """Draw fresh weights for examples of `input_shape`."""

    def init_state(self, input_shape: Any, dtype: DTypeLike = ...) -> Any:
        """Return the first values of what is learned without gradients; `{}` if nothing is."""

    def output_shape(self, input_shape: Any) -> Any:
        """Return the shape of one output, or raise `ValueError` if the input does not suit."""

    def run(
        self, params: Any, state: Any, x: Any, *, train: bool = False, key: Array | None = None
    ) -> tuple[Any, Any]:
        """Map the batch `x`, and return the next state too. Only training changes it."""


class Step(Protocol):
    """A hashable description of one residual layer. `apply` is the `step` of `lpjax.solve`."""

    def init(self, key: Array, state_shape: Shape, dtype: DTypeLike = ...) -> Any:
        """Draw fresh weights for one layer."""

    def apply(self, params: Any, u: Array, dt: ArrayLike) -> Array:
        """Advance the batch of states `u` by `dt`, keeping its shape and dtype."""
