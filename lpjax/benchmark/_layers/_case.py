"""One layer, as the benchmark and the shared test of VJPs see it."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

Shapes = tuple[tuple[int, ...], ...]


class LayerCase(NamedTuple):
    """Two ways to compute one function of floating-point arrays, with one array as its result.

    Attributes:
        function: ours, with its hand-written VJP.
        plain: what a careful JAX user would write and leave to autodiff. It shares no code with
            `function`, and has the same slopes at kinks and ties.
        tested: small shapes of the arguments; more than one set where borders differ.
        timed: shapes of a realistic size, or None for a variant that is only tested.
        positive: whether the arguments must be above 0.
    """

    function: Callable[..., Array]
    plain: Callable[..., Array]
    tested: tuple[Shapes, ...]
    timed: Shapes | None
    positive: bool = False
