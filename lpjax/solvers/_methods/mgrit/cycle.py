"""The multilevel FAS cycle.

A level solves `u[i + 1] = step(i, u[i]) + forcing[i]`, with no forcing on the finest. Its C-points
are the states at the ends of its intervals, and they are the states of the next level.

Entry `k` of an iterate's memory holds the images of the level `k + 1` below: its steps, taken from
their current states. The coarse solve yields them for free and the next cycle needs them. It is
None where they are cheaper to repeat than to keep, or a C-relaxation moves the points in between.
"""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._core.chain import Advance, Chain
from lpjax.solvers._core.interface import Iterate
from lpjax.solvers._trees import (
    Index,
    Leaves,
    add,
    blend,
    indices,
    merge_leading,
    repeated,
    row,
    rows,
    select,
    subtract,
)

# Solves a level serially, given its forcing. The results are those of `Level.trace`.
Sweep = Callable[[Leaves | None], tuple[Leaves, Leaves]]


@dataclasses.dataclass(frozen=True)
class Level:
    """One level of the hierarchy, on one device."""

    step: Advance
    length: int
    factor: int
    c_relaxations: int
    c_weight: float
    keeps_images: bool
    unroll: int

    def forced(self, forcing: Leaves | None) -> Advance:
        return lambda i, state: add(self.step(i, state), row(forcing, i))

    def trace(
        self, steps: Array, state: Leaves, forcing: Leaves | None, points: Leaves | None = None
    ) -> tuple[Leaves, Leaves]:
        """Take `steps`, but land on `points` at the end of each interval.

        Returns every state reached, and the result of every step before its forcing.
        """

        def advance(state: Leaves, i: Index) -> tuple[Leaves, tuple[Leaves, Leaves]]:
            image = self.step(i, state)
            state = add(image, row(forcing, i))
            if points is not None:
                interval, place = (
                    lax.div(i, jnp.int32(self.factor)),
                    lax.rem(i, jnp.int32(self.factor)),
                )
                state = select(place == self.factor - 1, row(points, interval), state)
            return state, (state, image)

        return lax.scan(advance, state, steps, unroll=self.unroll)[1]

    def relayed(self, chain: Chain, forcing: Leaves | None) -> tuple[Leaves, Leaves]:
        """A `Sweep` in which the devices take turns."""
        incoming = chain.relay(lambda u: chain.repeat(self.forced(forcing), 0, self.length, u))
        states, images = self.trace(indices(self.length), incoming, forcing)
        # Adding again lets the compiler put the states where the forcing was, and saves an array.
        return add(images, forcing) if self.keeps_images else states, images


@dataclasses.dataclass(frozen=True)
class Hierarchy:
    chain: Chain
    levels: tuple[Level, ...]
    f_cycles: bool
    coarsest_sweep: Sweep | None  # None if that level is only relaxed

    def dependent_steps(self) -> int:
        """The longest run of steps in one cycle that must wait for each other."""
        finer = self.levels[:-1]
        sweeps = sum(level.factor * (level.c_relaxations + 2) for level in finer) - finer[0].factor
        return sweeps + self.chain.depth // math.prod(level.factor for level in finer)

    def first_guess(self, level: int = 1) -> Iterate:
        """Solve the coarsest level alone, and fill in the others from it, up to `level`."""
        if level < len(self.levels) - 1:
            below = self._improve(level, self.first_guess(level + 1), None)
            return self._interpolate(level, below, None)
        return self._coarsest(repeated(self.chain.start, self.levels[level].length), None)

    def resume(self, points: Leaves) -> Iterate:
        """An iterate that starts from the given finest-level C-points."""
        images, states = [], points
        for level in range(1, len(self.levels)):
            reusable = self.levels[level].keeps_images
            images.append(self._images(level, states) if reusable else None)
            states = self._restrict(level, states)
        return Iterate(points, tuple(images))

    def relax(self, points: Leaves, level: int = 0, forcing: Leaves | None = None) -> Leaves:
        """F-relaxation and one step more: the state that each interval ends at."""
        if level == 0:
            return self.chain.relax(points)
        factor, advance = self.levels[level].factor, self.levels[level].forced(forcing)
        return self.chain.each_interval(
            lambda i, state: self.chain.repeat(advance, i * factor, factor, state), points
        )

    def smooth(
        self, points: Leaves, ends: Leaves, level: int = 0, forcing: Leaves | None = None
    ) -> tuple[Leaves, Leaves]:
        """The level's C-relaxations, each with its F-relaxation. `ends` is `relax(points)`."""
        for _ in range(self.levels[level].c_relaxations):
            points = blend(points, ends, self.levels[level].c_weight)
            ends = self.relax(points, level, forcing)
        return points, ends

    def correct(self, iterate: Iterate, ends: Leaves, level: int = 0) -> Iterate:
        """Replace the C-points by the solution of the next level's problem."""
        points, (images, *deeper) = iterate
        coarse = level + 1
        forcing = subtract(ends, self._images(coarse, points) if images is None else images)
        if coarse == len(self.levels) - 1:
            return self._coarsest(points, forcing)
        below = self._cycle(coarse, Iterate(self._restrict(coarse, points), tuple(deeper)), forcing)
        return self._interpolate(coarse, self._improve(coarse, below, forcing), forcing)

    def _cycle(self, level: int, iterate: Iterate, forcing: Leaves | None) -> Iterate:
        ends = self.relax(iterate.points, level, forcing)
        points, ends = self.smooth(iterate.points, ends, level, forcing)
        return self.correct(iterate._replace(points=points), ends, level)

    def _improve(self, level: int, iterate: Iterate, forcing: Leaves | None) -> Iterate:
        """What makes an F-cycle: a V-cycle from each coarse level on the way up."""
        if not self.f_cycles:
            return iterate
        return dataclasses.replace(self, f_cycles=False)._cycle(level, iterate, forcing)

    def _coarsest(self, states: Leaves, forcing: Leaves | None) -> Iterate:
        last, level = len(self.levels) - 1, self.levels[-1]
        if self.coarsest_sweep is None:
            points = self._restrict(last, states)
            for _ in range(max(level.c_relaxations, 1)):
                points = blend(points, self.relax(points, last, forcing), level.c_weight)
            return self._interpolate(last, Iterate(points, ()), forcing)
        states, images = self.coarsest_sweep(forcing)
        return Iterate(states, (images if level.keeps_images else None,))

    def _interpolate(self, level: int, below: Iterate, forcing: Leaves | None) -> Iterate:
        """F-relax `level` from its C-points. All its states are the C-points of the one above."""
        this, points = self.levels[level], below.points

        def interval(i: Index, state: Leaves) -> tuple[Leaves, Leaves]:
            return this.trace(i * this.factor + indices(this.factor), state, forcing, points)

        if self.chain.vectorize:
            states, images = merge_leading(self.chain.each_interval(interval, points))
        else:
            # One flat loop, because nested scans would copy every result twice.
            incoming = self.chain.incoming(points)
            states, images = this.trace(indices(this.length), incoming, forcing, points)
        return Iterate(states, (images if this.keeps_images else None, *below.memory))

    def _restrict(self, level: int, states: Leaves) -> Leaves:
        factor = self.levels[level].factor
        return rows(states, slice(factor - 1, None, factor))

    def _images(self, level: int, states: Leaves) -> Leaves:
        return self.chain.each_interval(self.levels[level].step, states)
