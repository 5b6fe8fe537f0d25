"""One cycle of Nash's MG/Opt.

A coarse level minimises its own loss less a linear term, the tilt. That makes its first gradient
the finer level's, restricted, so whatever leads downhill there does so on the finer level too.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import optax
from jax import Array

from lpjax.training._multilevel._level import Level, Tilt
from lpjax.training._objective import Batch, Evaluation, Metrics
from lpjax.training._state import State
from lpjax.training._update import advanced

_TRIALS = 6


class Correction(NamedTuple):
    """The line search along one coarse correction.

    Attributes:
        depth: The depth of the network that is corrected.
        step_size: The share of the correction that was taken; 0 if none lowered the objective.
        trials: The forward passes that the search took.
        before, after: That network's objective. For the deepest it is the batch's loss.
    """

    depth: int
    step_size: float
    trials: int
    before: float
    after: float


class VCycle:
    """An update that cycles over `levels`, the finest first. Each has its own optimiser state."""

    def __init__(
        self,
        levels: Sequence[Level],
        smoothing: Sequence[int],
        coarse_steps: int,
        report: Callable[[Correction], None],
    ) -> None:
        self._levels, self._smoothing, self._coarse_steps = levels, smoothing, coarse_steps
        self._report = report
        self._opt_states: list[optax.OptState] = []

    def __call__(self, state: State, inputs: Any, labels: Any) -> tuple[State, Metrics]:
        """Return the next state, and the metrics of the cycle's first gradient."""
        finest = self._levels[0]
        statistics, key = finest.begin_step(state)
        batch = Batch(statistics, key, inputs, labels, state.warm_start)
        first = finest.evaluate(state.params, None, batch)
        self._opt_states = list(cast(Sequence[optax.OptState], state.opt_state))
        params = self._visit(0, state.params, first, None, batch)
        return advanced(state, params, tuple(self._opt_states), first), first.metrics

    def _visit(self, n: int, params: Any, here: Evaluation, tilt: Tilt | None, batch: Batch) -> Any:
        if n == len(self._levels) - 1:
            return self._smooth(n, self._coarse_steps, params, here, tilt, batch)

        level, coarse = self._levels[n : n + 2]
        before, after = self._smoothing
        if before:
            params = self._smooth(n, before, params, here, tilt, batch)
            here = level.evaluate(params, tilt, batch)

        start, wanted, coarse_batch = coarse.restrict(params, here.grad, batch)
        there, coarse_tilt = coarse.cohere(start, wanted, coarse_batch)
        end = self._visit(n + 1, start, there, coarse_tilt, coarse_batch)

        direction, slope = level.prolong(start, end, here.grad)
        params = self._search(level, params, direction, slope, here.value, tilt, batch)
        return self._smooth(n, after, params, None, tilt, batch)

    def _smooth(
        self,
        n: int,
        steps: int,
        params: Any,
        known: Evaluation | None,
        tilt: Tilt | None,
        batch: Batch,
    ) -> Any:
        level = self._levels[n]
        for step in range(steps):
            here = known if step == 0 and known else level.evaluate(params, tilt, batch)
            params, self._opt_states[n] = level.update(
                params, self._opt_states[n], here, tilt, batch
            )
        return params

    def _search(
        self,
        level: Level,
        params: Any,
        direction: Any,
        slope: Array,
        value: Array,
        tilt: Tilt | None,
        batch: Batch,
    ) -> Any:
        """Halve the step until the objective falls. A NaN fails both comparisons."""
        depth, before = level.network.depth, float(value)
        trials = _TRIALS if float(slope) < 0 else 0
        for trial in range(trials):
            moved, after = level.attempt(params, direction, 0.5**trial, tilt, batch)
            if float(after) < before:
                self._report(Correction(depth, 0.5**trial, trial + 1, before, float(after)))
                return moved
        self._report(Correction(depth, 0.0, trials, before, before))
        return params
