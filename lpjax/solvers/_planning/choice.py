"""Which method is worth running, by the cost model."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax

from lpjax.solvers._core.interface import Method
from lpjax.solvers._methods.mgrit.solver import MGRIT
from lpjax.solvers._methods.pipeline.solver import Pipeline
from lpjax.solvers._methods.serial import Serial
from lpjax.solvers._planning import cost
from lpjax.solvers._programs.workload import Workload

# Cycles may fail, and then the serial sweep runs as well. They get this share of its time.
STAKE = 0.1
# Digits of the residual that one cycle gains on the benchmark's trained networks.
_DIGITS_PER_CYCLE = {"sum": 1.3, "spread": 1.3, "inject": 0.5}
_FACTORS = (4, 8, 16, 32)
_MOST_CYCLES = 32
# The model is rough, so a pipeline must take at most this share of the serial sweep's time.
CLEAR_GAIN = 0.75
# More micro-batches than this for each device could save at most another fifth.
_MICROBATCHES_PER_DEVICE = 4


class _Candidate(NamedTuple):
    solver: MGRIT
    cycles: int
    share: float  # of the serial sweep's time


def choose(workload: Workload, rtol: float | None) -> Method:
    solver, cycles, share = best_cycles(workload, rtol)
    count, piped = best_pipeline(workload)
    if piped <= CLEAR_GAIN and (share > STAKE or piped <= share):
        return Pipeline(count)
    if share > STAKE:
        return Serial()
    while cycles < _MOST_CYCLES and _share(solver, cycles + 1, workload) <= STAKE:
        cycles += 1
    return dataclasses.replace(solver, max_iterations=cycles)


def best_cycles(workload: Workload, rtol: float | None) -> _Candidate:
    tolerance = rtol or workload.eps * math.sqrt(workload.depth)
    candidates = []
    for rule, digits in _DIGITS_PER_CYCLE.items():
        cycles = max(1, math.ceil(-math.log10(tolerance) / digits))
        for factors in _hierarchies(workload.depth):
            solver = MGRIT(factors, coarse=rule, rtol=rtol)
            candidates.append(_Candidate(solver, cycles, _share(solver, cycles, workload)))
    return min(candidates, key=lambda candidate: candidate.share)


def _hierarchies(depth: int) -> Iterator[tuple[int, ...]]:
    for factor in _FACTORS:
        yield (factor,)
        yield from ((factor,) * n for n in range(2, 7) if 2 * factor**n <= depth)


def best_pipeline(workload: Workload) -> tuple[int, float]:
    machine = cost.machine(workload.platform)
    most = min(workload.examples, _MICROBATCHES_PER_DEVICE * workload.devices)
    seconds, count = min((machine.pipeline_seconds(workload, n), n) for n in range(1, most + 1))
    return count, _of_serial(seconds, workload)


def _share(solver: MGRIT, cycles: int, workload: Workload) -> float:
    prices = cost.machine(workload.platform).prices(workload)
    tally = cost.mgrit_pass(solver, workload.depth, workload.devices, cycles)
    return _of_serial(prices.of(tally), workload)


def _of_serial(seconds: float, workload: Workload) -> float:
    if workload.platform == "cpu":
        # Virtual devices beyond the cores only take turns.
        seconds *= max(1, workload.devices / (cost.core_count() * jax.process_count()))
    prices = cost.machine(workload.platform).prices(workload)
    return seconds / prices.of(cost.serial_pass(workload.depth))
