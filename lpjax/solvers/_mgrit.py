"""Multigrid in time: the options, and the solve that they describe."""

import dataclasses
import math

import jax.numpy as jnp
from jax.sharding import Mesh

from lpjax.solvers import _iteration, _options
from lpjax.solvers._chain import Chain, left_end
from lpjax.solvers._coarse import RULES
from lpjax.solvers._cycle import Hierarchy, Level
from lpjax.solvers._derivatives import refuse_second_derivatives
from lpjax.solvers._interface import Method, Outcome, Progress
from lpjax.solvers._options import at_level
from lpjax.solvers._residual import residual
from lpjax.solvers._serial import sweep
from lpjax.solvers._state import Leaves, row

_C_RELAXATIONS = {"F": 0, "FCF": 1}
# A level with fewer steps than this costs more in sweeps than it saves in the coarsest solve.
_FEWEST_COARSE_STEPS = 8


@dataclasses.dataclass(frozen=True)
class MGRIT(Method):
    """Multigrid in time: a few cycles, in each of which all intervals of layers work at once.

    Where an option takes one value per level, they go from the finest on, and the last serves
    all deeper levels.

    Args:
        factor: steps of one level per step of the next; at least 2. One value, or one per level.
        levels: the most levels to use, the finest included. By default, one more than the
            factors given in a tuple, or else as many as shorten the cycle.
        coarse: what stands in for several layers on the coarse levels. "sum" adds up their
            increments, all taken at one state, and converges best. "inject" takes one long step
            with the first layer's weights, and "mean" with their average. "identity" takes none.
            One value, or one per coarse level.
        max_iterations: the most cycles to run.
        rtol: the residual to reach. By default, the level of rounding in the state's dtype.
            With 0, exactly `max_iterations` cycles run.
        on_failure: what to do if `rtol` is not reached. "serial" finishes with the exact sweep,
            and does so early once the cycles stop paying. "raise" raises an error. "ignore"
            returns the last iterate, which may be far off.
        mesh: split the layers over the devices along `axis`.
        axis: the mesh axis that holds the layers.
        relaxation: "F" or "FCF", which costs one more sweep a cycle. One value, or one per level.
        recompute: keep only the C-points for the backward pass, and recompute the other states
            an interval at a time. By default this is done where it is faster.
        vectorize: run a device's intervals in one `vmap` rather than in a loop. By default
            this is done on accelerators and for small states.
    """

    factor: int | tuple[int, ...] = 4
    levels: int | None = None
    coarse: str | tuple[str, ...] = "sum"
    max_iterations: int = 32
    rtol: float | None = None
    on_failure: str = "serial"
    mesh: Mesh | None = None
    axis: str = "layers"
    _: dataclasses.KW_ONLY
    relaxation: str | tuple[str, ...] = "F"
    recompute: bool | None = None
    vectorize: bool | None = None

    def __post_init__(self) -> None:
        per_level = {
            "factor": lambda x: _options.whole_number("factor", x, 2),
            "coarse": lambda x: _options.one_of("coarse", x, RULES),
            "relaxation": lambda x: _options.one_of("relaxation", x, _C_RELAXATIONS),
        }
        for name, check in per_level.items():
            object.__setattr__(self, name, _options.per_level(name, getattr(self, name), check))
        if self.levels is not None:
            _options.whole_number("levels", self.levels, 1)
        _options.whole_number("max_iterations", self.max_iterations, 0)
        if self.rtol is not None:
            _options.tolerance("rtol", self.rtol)
        _options.one_of("on_failure", self.on_failure, ("serial", "raise", "ignore"))
        _options.check_switch("recompute", self.recompute)
        _options.check_switch("vectorize", self.vectorize)
        _options.check_mesh(self.mesh, self.axis)

    def _factors(self, depth: int) -> tuple[int, ...]:
        levels = self.levels
        if levels is None and isinstance(self.factor, tuple):
            levels = len(self.factor) + 1
        if levels == 1:
            return ()
        fewest_steps = _FEWEST_COARSE_STEPS if levels is None else 1
        # An interval longer than the network would only add padding.
        factors = [min(at_level(self.factor, 0), depth + 1)]
        while levels is None or len(factors) + 1 < levels:
            factor = at_level(self.factor, len(factors))
            if depth // math.prod(factors) // factor < fewest_steps:
                break
            factors.append(factor)
        return tuple(factors)

    def _history_length(self) -> int:
        return self.max_iterations

    def _run(self, chain: Chain, guess: Leaves | None) -> Outcome:
        if self.levels == 1 or not chain.start:
            return sweep(chain, self.max_iterations)
        hierarchy = self._hierarchy(chain)
        iterate = hierarchy.first_guess() if guess is None else hierarchy.resume(guess)

        if self.rtol == 0:
            points, norms = _iteration.iterate_exactly(hierarchy, iterate, self.max_iterations)
            points = refuse_second_derivatives(points)
            ignoring = self.on_failure == "ignore"
            # An iterate that is kept regardless gets its residual from the last sweep.
            finished = chain.finish(chain.incoming(points), points) if ignoring else None
            norm = residual(chain, points, finished[0] if finished else hierarchy.relax(points))
            history = jnp.append(norms, norm)[1:]
            progress = Progress(jnp.int32(self.max_iterations), history, norm, norm == 0)
        else:
            finished = None
            stopping = _iteration.Stopping(
                self.max_iterations, self.rtol, can_give_up=self.on_failure == "serial"
            )
            points, progress = _iteration.iterate_to_tolerance(hierarchy, iterate, stopping)
            points = refuse_second_derivatives(points)

        if self.on_failure == "serial":
            points = _iteration.finish_serially(chain, points, progress)
        elif self.on_failure == "raise":
            points, progress = _iteration.raise_unless_converged(chain, points, progress)
        _, results = finished or chain.finish(chain.incoming(points), points)
        return Outcome(_final_state(chain, points), results, points, progress)

    def _hierarchy(self, chain: Chain) -> Hierarchy:
        factors = self._factors(chain.depth)
        levels = []
        for level in range(len(factors) + 1):
            span = math.prod(factors[:level])
            length = chain.length // span
            step = RULES[at_level(self.coarse, level - 1)](chain, span) if level else chain.step
            factor = factors[level] if level < len(factors) else length
            relaxations = _C_RELAXATIONS[at_level(self.relaxation, level)]
            levels.append(Level(step, length, factor, relaxations))
        return Hierarchy(chain, tuple(levels))


def _final_state(chain: Chain, points: Leaves) -> Leaves:
    """The last C-point, or the state that the layers left over after it lead to."""
    count = len(points[0])
    factor = chain.length // count
    device, interval = divmod((chain.depth - 1) // factor, count)
    if chain.depth % factor == 0:
        return chain.ring.only_at(device, row(points, interval))
    start = left_end(chain.incoming(points), points, interval)
    return chain.ring.only_at(device, chain.cross(interval, factor, start))
