"""Pooling by a random choice from each window."""

import itertools
from dataclasses import dataclass, field
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from lpjax._checks import check_choice, check_flags
from lpjax.layers._arguments import Pair, draw_key, vary_alike, widen
from lpjax.layers._images._arguments import as_images
from lpjax.layers._images._pooling import Pool, average
from lpjax.layers._images._windows import Grid, along, pool_grid
from lpjax.layers._images._winners import largest, take
from lpjax.layers._neurons import relu
from lpjax.layers._protocols import Params, Shape

WEIGHTS = ("uniform", "activation")


def random_pool(
    x: ArrayLike,
    size: Pair,
    stride: Pair,
    *,
    key: Array | None,
    start: Pair = 0,
    outputs: Pair | None = None,
    weights: str = "uniform",
    do_max: bool = False,
) -> Array:
    """Draw one pixel from each window, independently for every example, window and channel.

    Args:
        x: Images (batch, height, width, channels).
        size: As for `avg_pool`, like `stride`, `start` and `outputs`.
        key: The source of the draws. None is evaluation, which gives their expected value.
        weights: "uniform", or "activation" for chances in proportion to max(x, 0). A window with
            no positive pixel is drawn from uniformly.
        do_max: Whether to draw nothing, and be `max_pool`.
    """
    x = as_images("random_pool", x)
    check_choice("weights", weights, WEIGHTS)
    grid = pool_grid(x.shape[1:3], size, stride, start, outputs)
    if do_max:
        return largest(grid, False, x)
    if key is None:
        return average(grid, x) if weights == "uniform" else _weighted_average(grid, x)

    shape = (x.shape[0], *(windows.outputs for windows in grid), x.shape[3])
    # One dtype, so that a key makes the same choices at every precision.
    chance = jax.random.uniform(key, shape, jnp.float32)
    winners = _draw_uniformly(grid, chance)
    if weights == "activation":
        winners = _draw_by_activation(grid, chance, widen(lax.stop_gradient(x)), winners)
    return take(grid, *vary_alike(x, winners))


def _draw_uniformly(grid: Grid, chance: Array) -> Array:
    (top, height), (left, width) = (
        [bound.astype("int32").reshape(along(windows.axis, -1)) for bound in windows.bounds()]
        for windows in grid
    )
    number = (chance * (height * width).astype("float32")).astype(jnp.int32)
    row = lax.div(number, width)
    return (top + row) * grid[1].length + left + number - row * width


def _draw_by_activation(grid: Grid, chance: Array, x: Array, winners: Array) -> Array:
    """Invert each window's cumulative distribution; `winners` stay where there is none."""
    rows, columns = grid
    offsets = list(itertools.product(range(rows.size), range(columns.size)))
    masses = [columns.read(rows.read(jnp.maximum(x, 0), i), j) for i, j in offsets]
    remaining = chance.astype(x.dtype) * reduce(jnp.add, masses)
    for (i, j), mass in zip(offsets, masses, strict=True):
        pixels = rows.positions(i)[:, None] * columns.length + columns.positions(j)
        # The last pixel reached wins, so rounding can never choose one without mass.
        reached = (remaining >= 0) & (mass > 0)
        winners = jnp.where(reached, pixels.astype("int32")[None, ..., None], winners)
        remaining -= mass
    return winners


def _weighted_average(grid: Grid, x: Array) -> Array:
    wide = widen(x)
    mass = relu(wide)
    total = average(grid, mass)
    weighted = average(grid, mass * mass) / jnp.where(total > 0, total, 1)
    return jnp.where(total > 0, weighted, average(grid, wide)).astype(x.dtype)


@dataclass(frozen=True)
class RandomPool(Pool):
    """`random_pool` as a layer: a draw in training, and its expected value in evaluation."""

    weights: str = field(default="uniform", kw_only=True)
    do_max: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("weights", self.weights, WEIGHTS)
        check_flags(do_max=self.do_max)

    def init_state(self, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Params:
        return {}

    def run(
        self,
        params: Params,
        state: Params,
        x: Array,
        *,
        train: bool = False,
        key: Array | None = None,
    ) -> tuple[Array, Params]:
        y = random_pool(
            x,
            self.size,
            self.stride,
            key=draw_key(self, train, key, draws=not self.do_max),
            start=self.start,
            outputs=self.outputs,
            weights=self.weights,
            do_max=self.do_max,
        )
        return y, state
