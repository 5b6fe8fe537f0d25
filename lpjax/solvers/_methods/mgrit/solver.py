"""The options of multigrid in time, and the levels that they make of a depth."""

import dataclasses
import functools
import math
import re
from typing import Any

from jax.sharding import Mesh

from lpjax.solvers._core import options
from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.interface import Iterate, Iterative
from lpjax.solvers._core.options import at_level
from lpjax.solvers._methods.mgrit.coarse import Coarse, checked, coarse_step, takes_every_layer
from lpjax.solvers._methods.mgrit.cycle import Hierarchy, Level, Sweep
from lpjax.solvers._methods.mgrit.spread import spread_sweep
from lpjax.solvers._trees import Leaves, repeated, zeros_like

# A level with fewer steps than this costs more in sweeps than it saves in the coarsest solve.
_FEWEST_COARSE_STEPS = 8
_CHOICES = {
    "cycle": ("V", "F"),
    "first_guess": ("coarse", "zero"),
    "coarsest": ("solve", "relax"),
}


@dataclasses.dataclass(frozen=True)
class MGRIT(Iterative):
    """Multigrid in time: a few cycles, in each of which all intervals of layers work at once.

    Where an option takes one value per level, they go from the finest on, and the last serves
    all deeper levels.

    Args:
        factor: steps of one level per step of the next; at least 2. One value, or one per level.
        levels: the most levels to use, the finest included. By default, as many as `min_coarse`
            allows; without that, one more than the factors in a tuple, or as many as pay. They
            then grow with the logarithm of the depth, as do the compile time and the work for
            each layer of "sum".
        coarse: what stands in for several layers on the coarse levels. "sum" adds up their
            increments, all taken at one state, and converges best. "inject" takes one long step
            with the first layer's weights, and "mean" with their average. "identity" takes none.
            "constant" forgets the state, which suits a recurrence that does too.
            "spread" is "sum" for many devices: all of them share each coarsest step, at the price
            of a second copy of the layers. A `Downsample` works on smaller images. A function
            `step(p, u, dt)` takes the long step of "inject" in place of the layer itself.
            One value, or one per coarse level.
        max_iterations: the most cycles to run.
        rtol: the relative residual to reach. By default, the level of rounding in the state's
            dtype. With 0 and no `atol`, exactly `max_iterations` cycles run. With an absolute
            `norm` it is relative to the first residual.
        on_failure: what to do if the tolerance is not reached. "serial" finishes with the exact
            sweep, and does so early once the cycles stop paying. "raise" stops the program with
            a `JaxRuntimeError`, or on a later call possibly a `ValueError`; if a back end lets it
            go on, the pass returns NaNs.
            "ignore" returns the last iterate, which may be far off.
        mesh: split the layers over the devices along `axis`.
        axis: the mesh axis that holds the layers.
        recompute: keep only the C-points for the backward pass, and recompute the other states
            an interval at a time. By default this is done where it is faster.
        vectorize: run a device's intervals in one `vmap` rather than in a loop. By default
            this is done where one layer is too small to fill the device.
        relaxation: "F", "FCF", "FCFCF" and so on; each C costs one more sweep of the level in
            every cycle. One value, or one per level.
        c_weight: how far a C-relaxation moves its point. One value, or one per level.
        min_coarse: make no level with fewer steps than this. With no coarse level left, the
            solve is serial.
        cycle: "V", or "F", which adds a V-cycle from each coarse level on the way up.
        first_guess: where a solve without a guess starts. "coarse" solves the coarsest level and
            fills in the others, which is a cycle without its way down. "zero" starts from zeros.
        coarsest: "solve" sweeps the coarsest level serially. "relax" only relaxes it, with at
            least one C-relaxation.
        final_relaxation: end with one more FC-relaxation of the finest level.
        atol: an absolute residual that is small enough.
        norm: how the jumps at the C-points make up the residual. "relative" is the 2-norm of
            each jump over its state's size. "elementwise" compares each element's jump with its
            own size. "l1", "l2" and "max" are norms of the jumps' absolute sizes.
            By default "l2" with `atol`, "relative" with `rtol`, and else "elementwise".
        check: "after" measures each cycle's result. "during" measures before its coarse
            correction, as XBraid does; that saves a sweep, and leaves the result unchecked.
        lagged_gradient: in an adjoint solve, form the gradient of the last layer of each interval
            from the iterate before the last correction, as LayerParallelLearning does. It needs
            `check="during"` and `on_failure="ignore"`.
        border: "bfloat16" or "int8" rounds the states that the cycles pass from one device to the
            next. The residual includes that rounding and cannot fall below it, so set `rtol`.
    """

    factor: int | tuple[int, ...] = 4
    levels: int | None = None
    coarse: Coarse | tuple[Coarse, ...] = "sum"
    max_iterations: int = 32
    rtol: float | None = None
    on_failure: str = "serial"
    mesh: Mesh | None = None
    axis: str = "layers"
    _: dataclasses.KW_ONLY
    recompute: bool | None = None
    vectorize: bool | None = None
    relaxation: str | tuple[str, ...] = "F"
    c_weight: float | tuple[float, ...] = 1.0
    min_coarse: int | None = None
    cycle: str = "V"
    first_guess: str = "coarse"
    coarsest: str = "solve"
    final_relaxation: bool = False
    atol: float | None = None
    norm: str | None = None
    check: str = "after"
    lagged_gradient: bool = False
    border: str | None = None

    def __post_init__(self) -> None:
        per_level = {
            "factor": lambda x: options.whole_number("factor", x, 2),
            "coarse": checked,
            "relaxation": _relaxation,
            "c_weight": _c_weight,
        }
        for name, check in per_level.items():
            object.__setattr__(self, name, options.per_level(name, getattr(self, name), check))
        for name, choices in _CHOICES.items():
            options.one_of(name, getattr(self, name), choices)
        for name in ("levels", "min_coarse"):
            if getattr(self, name) is not None:
                options.whole_number(name, getattr(self, name), 1)
        super().__post_init__()

    def spacing(self, depth: int) -> int:
        return next(iter(self._factors(depth)), 0)

    def prepare(self, chain: Chain) -> Hierarchy:
        factors, levels = self._factors(chain.depth), []
        for level in range(len(self._coarsenings(chain.depth)) + 1):
            span = math.prod(factors[:level])
            length, rule = chain.length // span, self._rule(level)
            levels.append(
                Level(
                    coarse_step(rule, chain, span) if level else chain.step,
                    length,
                    factors[level] if level < len(factors) else length,
                    self._c_relaxations(level),
                    at_level(self.c_weight, level),
                    self._keeps_images(level),
                    chain.unroll,
                )
            )
        sweep: Sweep | None = functools.partial(levels[-1].relayed, chain)
        if self.coarsest == "relax":
            sweep = None
        elif rule == "spread" and chain.ring.size > 1:
            sweep = spread_sweep(chain, span)
        return Hierarchy(chain, tuple(levels), self.cycle == "F", sweep)

    def start(self, hierarchy: Hierarchy, guess: Leaves | None) -> Iterate:
        if guess is None and self.first_guess == "coarse":
            return hierarchy.first_guess()
        chain = hierarchy.chain
        return hierarchy.resume(guess or repeated(zeros_like(chain.start), chain.intervals))

    def smooth(self, hierarchy: Hierarchy, points: Leaves, ends: Leaves) -> tuple[Leaves, Leaves]:
        return hierarchy.smooth(points, ends)

    def improve(self, hierarchy: Hierarchy, iterate: Iterate, ends: Leaves) -> Iterate:
        return hierarchy.correct(iterate, ends)

    def _useful_iterations(self, hierarchy: Hierarchy) -> tuple[int, int]:
        # Each cycle makes one more interval exact, so further ones could only stir the rounding.
        depth = hierarchy.chain.depth
        return depth // hierarchy.levels[0].factor, depth // hierarchy.dependent_steps()

    def _coarsenings(self, depth: int) -> tuple[int, ...]:
        """The factor from each level to the next."""
        levels, fewest_steps = self.levels, self.min_coarse
        if levels is None and fewest_steps is None and isinstance(self.factor, tuple):
            levels = len(self.factor) + 1
        factors = []
        if fewest_steps is None:
            fewest_steps = _FEWEST_COARSE_STEPS if levels is None else 1
            # Even a shallow network gets two levels. A longer interval would only add padding.
            factors = [] if levels == 1 else [min(at_level(self.factor, 0), depth + 1)]
        if levels is None and self.mesh is not None and self._coarse_rules()[-1] == "spread":
            # A coarse step must lie within one device's block, or some devices get only padding.
            fewest_steps = max(fewest_steps, self.mesh.shape[self.axis])
        while levels is None or len(factors) + 1 < levels:
            factor = at_level(self.factor, len(factors))
            if depth // math.prod(factors) // factor < fewest_steps:
                break
            factors.append(factor)
        return tuple(factors)

    def _factors(self, depth: int) -> tuple[int, ...]:
        factors = self._coarsenings(depth)
        relaxed_too = factors and self.coarsest == "relax"
        return (*factors, at_level(self.factor, len(factors))) if relaxed_too else factors

    def _c_relaxations(self, level: int) -> int:
        return at_level(self.relaxation, level).count("C")

    def _keeps_images(self, level: int) -> bool:
        costly = level > 0 and takes_every_layer(self._rule(level))
        return costly and not any(map(self._c_relaxations, range(level)))

    def _most_sweeps(self) -> int:
        if takes_every_layer(self._rule(1)):
            return 2 + 4 * self.max_iterations  # its coarse levels take every layer too
        return 1 + (1 + self._c_relaxations(0)) * self.max_iterations + self.lagged_gradient

    def _rule(self, level: int) -> Coarse:
        """The coarse rule that makes `level` of the one above it."""
        rules = self._coarse_rules()
        return rules[min(level, len(rules)) - 1]

    def _takes_long_steps(self) -> bool:
        return any(
            rule in ("inject", "mean") or not isinstance(rule, str) for rule in self._coarse_rules()
        )

    def _coarse_rules(self) -> tuple[Coarse, ...]:
        return self.coarse if isinstance(self.coarse, tuple) else (self.coarse,)


def _relaxation(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch("F(CF)*", value)):
        raise ValueError(f"relaxation must be one of 'F', 'FCF', 'FCFCF' and so on, not {value!r}.")
    return value


def _c_weight(value: Any) -> float:
    if not 0 < options.tolerance("c_weight", value) < 2:
        raise ValueError(f"c_weight must be above 0 and below 2, not {value}.")
    return float(value)
