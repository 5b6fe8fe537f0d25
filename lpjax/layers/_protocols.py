"""What a model asks of its parts. Shapes never include the batch axis."""

from typing import Any, Protocol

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


class Step(Protocol):
    """A hashable description of one residual layer. `apply` is the `step` of `lpjax.solve`."""

    def init(self, key: Array, state_shape: Shape, dtype: DTypeLike = ...) -> Any:
        """Draw fresh weights for one layer."""

    def apply(self, params: Any, u: Array, dt: ArrayLike) -> Array:
        """Advance the batch of states `u` by `dt`, keeping its shape and dtype."""
