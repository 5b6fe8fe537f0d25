"""Coarsening in space as well as in depth."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._core import options
from lpjax.solvers._core.options import StepFunction
from lpjax.solvers._trees import PyTree, is_continuous


@dataclasses.dataclass(frozen=True)
class Downsample:
    """A coarse rule for `MGRIT` that evaluates the layers on smaller images.

    The state is averaged over blocks of pixels, and each pixel gets its block's increment. The
    step must work at any image size, as convolutions do.

    Args:
        factor: the side of a block.
        rule: how the smaller layers make a coarse step: "inject", "mean" or "sum".
        axes: the spatial axes. Leaves of the state that have no such axes keep their size.
    """

    factor: int = 2
    rule: str = "inject"
    axes: tuple[int, ...] = (1, 2)

    def __post_init__(self) -> None:
        options.whole_number("factor", self.factor, 2)
        options.one_of("rule", self.rule, ("inject", "mean", "sum"))
        if not isinstance(self.axes, tuple | list) or not self.axes:
            raise TypeError(f"axes must be a tuple of axis numbers, not {self.axes!r}.")
        axes = {options.whole_number("each of axes", axis, 0) for axis in self.axes}
        object.__setattr__(self, "axes", tuple(sorted(axes)))

    def _around(self, step: StepFunction) -> StepFunction:
        def small_step(p: PyTree, u: PyTree, dt: Any) -> PyTree:
            if not any(map(self._is_image, jax.tree.leaves(u))):
                shapes = [x.shape for x in jax.tree.leaves(u)]
                raise ValueError(f"the state has no array with axes {self.axes}, only {shapes}")
            small = jax.tree.map(self._shrink, u)
            return jax.tree.map(self._grow, u, small, step(p, small, dt))

        return small_step

    def _is_image(self, x: Array) -> bool:
        return x.ndim > self.axes[-1]

    def _shrink(self, x: Array) -> Array:
        for axis in self.axes if self._is_image(x) else ():
            if not is_continuous(x):  # such as a mask
                x = lax.slice_in_dim(x, 0, None, self.factor, axis)
                continue
            widths = [(0, -n % self.factor if i == axis else 0) for i, n in enumerate(x.shape)]
            x = jnp.pad(x, widths, mode="edge")
            x = x.reshape(*x.shape[:axis], -1, self.factor, *x.shape[axis + 1 :]).mean(axis + 1)
        return x

    def _grow(self, x: Array, before: Array, after: Array) -> Array:
        if not self._is_image(x):
            return after
        if not is_continuous(x):
            return x
        change = after - before
        for axis in self.axes:
            change = lax.slice_in_dim(change.repeat(self.factor, axis), 0, x.shape[axis], axis=axis)
        return x + change
