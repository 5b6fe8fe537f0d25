"""The multilevel FAS V-cycle.

A level solves `u[i + 1] = step(i, u[i]) + forcing[i]`, with no forcing on the finest. Its C-points
are the states at the ends of its intervals, and they are the states of the next level.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
from jax import Array, lax

from lpjax.solvers._chain import Advance, Chain, indices, repeat
from lpjax.solvers._state import Index, Leaves, add, merge_leading, row, rows, subtract


@dataclasses.dataclass(frozen=True)
class Level:
    """One level of the hierarchy, on one device. The coarsest has a single interval."""

    step: Advance
    length: int
    factor: int
    c_relaxations: int = 0

    def forced(self, forcing: Leaves | None) -> Advance:
        return lambda i, state: add(self.step(i, state), row(forcing, i))

    def trace(
        self, interval: Index, state: Leaves, forcing: Leaves | None
    ) -> tuple[Leaves, Leaves]:
        """Cross one interval. Returns every state reached, and each before its forcing."""

        def advance(state: Leaves, i: Index) -> tuple[Leaves, tuple[Leaves, Leaves]]:
            image = self.step(i, state)
            state = add(image, row(forcing, i))
            return state, (state, image)

        return lax.scan(advance, state, interval * self.factor + indices(self.factor))[1]


class Iterate(NamedTuple):
    """The C-points of a level.

    `images[k]` holds the steps of the level `k + 1` below, taken from their current states. The
    coarse solve yields them for free and the next cycle needs them, unless a C-relaxation moves
    the points in between; then, or where they are not yet known, the entry is None.
    """

    points: Leaves
    images: tuple[Leaves | None, ...]


@dataclasses.dataclass(frozen=True)
class Hierarchy:
    chain: Chain
    levels: tuple[Level, ...]

    def dependent_steps(self) -> int:
        """The longest run of steps in one cycle that must wait for each other."""
        finer = self.levels[:-1]
        sweeps = sum(level.factor * (level.c_relaxations + 2) for level in finer) - finer[0].factor
        return sweeps + self.chain.depth // math.prod(level.factor for level in finer)

    def first_guess(self) -> Iterate:
        """Solve the coarsest level alone, and fill in the others from it."""
        iterate = self._solve_coarsest(None)
        for level in range(len(self.levels) - 2, 0, -1):
            iterate = self._interpolate(level, iterate, None)
        return iterate

    def resume(self, points: Leaves) -> Iterate:
        """An iterate that starts from the given finest-level C-points."""
        images, states = [], points
        for level in range(1, len(self.levels)):
            reusable = self._keeps_images(level)
            images.append(self._images(level, states) if reusable else None)
            states = self._restrict(level, states)
        return Iterate(points, tuple(images))

    def relax(self, points: Leaves, level: int = 0, forcing: Leaves | None = None) -> Leaves:
        """F-relaxation and one step more: the state that each interval ends at."""
        factor, advance = self.levels[level].factor, self.levels[level].forced(forcing)

        def cross(i: Index, state: Leaves) -> Leaves:
            if level == 0:
                return self.chain.cross(i, factor, state)
            return repeat(advance, i * factor, factor, state)

        return self.chain.each_interval(cross, points)

    def cycle(
        self, iterate: Iterate, ends: Leaves, level: int = 0, forcing: Leaves | None = None
    ) -> Iterate:
        """One V-cycle. `ends` is `relax(iterate.points)`, which the caller has at hand."""
        points, (images, *deeper) = iterate
        for _ in range(self.levels[level].c_relaxations):
            points = ends
            ends = self.relax(points, level, forcing)

        coarse = level + 1
        coarse_forcing = subtract(ends, self._images(coarse, points) if images is None else images)
        if coarse == len(self.levels) - 1:
            return self._solve_coarsest(coarse_forcing)
        below = Iterate(self._restrict(coarse, points), tuple(deeper))
        coarse_ends = self.relax(below.points, coarse, coarse_forcing)
        below = self.cycle(below, coarse_ends, coarse, coarse_forcing)
        return self._interpolate(coarse, below, coarse_forcing)

    def _solve_coarsest(self, forcing: Leaves | None) -> Iterate:
        level = self.levels[-1]
        incoming = self.chain.ring.relay(
            lambda state: repeat(level.forced(forcing), 0, level.length, state), self.chain.start
        )
        states, images = level.trace(0, incoming, forcing)
        return Iterate(states, (images if self._keeps_images(len(self.levels) - 1) else None,))

    def _interpolate(self, level: int, below: Iterate, forcing: Leaves | None) -> Iterate:
        """F-relax `level` from its C-points. All its states are the C-points of the one above."""
        this = self.levels[level]
        states, images = self.chain.each_interval(
            lambda i, state: this.trace(i, state, forcing), below.points
        )

        def keep_c_points(states: Array, points: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(states, points[:, None], this.factor - 1, 1)

        states = merge_leading(jax.tree.map(keep_c_points, states, below.points))
        images = merge_leading(images) if self._keeps_images(level) else None
        return Iterate(states, (images, *below.images))

    def _restrict(self, level: int, states: Leaves) -> Leaves:
        factor = self.levels[level].factor
        return rows(states, slice(factor - 1, None, factor))

    def _images(self, level: int, states: Leaves) -> Leaves:
        return self.chain.each_interval(self.levels[level].step, states)

    def _keeps_images(self, level: int) -> bool:
        return not any(finer.c_relaxations for finer in self.levels[:level])
