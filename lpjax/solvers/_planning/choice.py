"""Which method is worth running, by the cost model."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax

from lpjax.solvers._core.interface import Method
from lpjax.solvers._methods.chunks import Chunks
from lpjax.solvers._methods.mgrit.solver import MGRIT
from lpjax.solvers._methods.newton import Newton
from lpjax.solvers._methods.pipeline.solver import Pipeline
from lpjax.solvers._methods.serial import Serial
from lpjax.solvers._planning import cost
from lpjax.solvers._planning.probe import ProbedChunks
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
_FEWEST_CHUNKS = 8
_MOST_REPAIRS = 4
_NEWTON_ITERATIONS = 6  # that a trained network is likely to need


class _ChunkLimits(NamedTuple):
    """For the chunks on one device."""

    shortest: int  # steps
    most: int
    best_bytes: int  # of all their states together
    most_bytes: int
    most_members: int  # of a `vmap`


# The first come from timing the benchmark's recurrences. The second have not been measured.
_CHUNKS_ON_CPU = _ChunkLimits(
    shortest=512, most=32, best_bytes=2**12, most_bytes=2**14, most_members=4
)
_CHUNKS_ELSEWHERE = _ChunkLimits(
    shortest=128, most=1024, best_bytes=2**20, most_bytes=2**22, most_members=256
)


class _Candidate(NamedTuple):
    solver: MGRIT
    cycles: int
    share: float  # of the serial sweep's time


def choose(workload: Workload, rtol: float | None) -> Method:
    if chunks := _best_chunks(workload, rtol):
        return chunks
    solver, cycles, share = best_cycles(workload, rtol)
    count, piped = best_pipeline(workload)
    if piped <= CLEAR_GAIN and (share > STAKE or piped <= share):
        return Pipeline(count)
    if (newton := _best_newton(workload, rtol, share)) is not None:
        return newton
    if share > STAKE:
        return Serial()
    while cycles < _MOST_CYCLES and _share(solver, cycles + 1, workload) <= STAKE:
        cycles += 1
    return dataclasses.replace(solver, max_iterations=cycles)


def reason_for(method: Method, split: bool, workload: Workload) -> str:
    """Why `choose` gave this method, for a report."""
    if isinstance(method, Chunks):
        length = method.spacing(workload.depth)
        return (
            f"Auto planned {workload.depth // length} chunks of {length:,} steps, because the "
            "steps share their weights and each is too small to fill the device."
        )
    if isinstance(method, Serial):
        return (
            "Auto split the body, so that only its sequential work is in the loop." if split else ""
        )
    return f"Auto chose {type(method).__name__}, because its cost model expects that to be fastest."


def _best_chunks(workload: Workload, rtol: float | None) -> Chunks | None:
    limits = _CHUNKS_ON_CPU if workload.platform == "cpu" else _CHUNKS_ELSEWHERE
    size, devices = max(workload.state_bytes, 1), workload.devices
    count = min(max(limits.best_bytes // size, _FEWEST_CHUNKS), limits.most)
    count = min(count, workload.depth // devices // limits.shortest)
    members = min(limits.most_bytes // (size * max(count, 1)), limits.most_members)
    if count * devices < _FEWEST_CHUNKS or not members or not cost.gains_by_splitting(workload):
        return None
    return ProbedChunks(
        count * devices, max_iterations=_MOST_REPAIRS, rtol=rtol, most_members=members
    )


def _best_newton(workload: Workload, rtol: float | None, rival: float) -> Newton | None:
    if workload.platform == "cpu" or workload.devices > 1 or not workload.batchable:
        return None
    each = cost.newton_iteration_seconds(workload)
    share = _of_serial(each, workload)
    if _NEWTON_ITERATIONS * share > min(STAKE, rival):
        return None
    return Newton(max_iterations=min(int(STAKE / share), _MOST_CYCLES), rtol=rtol)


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
    most = min(workload.examples, _MICROBATCHES_PER_DEVICE * workload.devices)
    seconds, count = min((cost.pipeline_seconds(workload, n), n) for n in range(1, most + 1))
    return count, _of_serial(seconds, workload)


def _share(solver: MGRIT, cycles: int, workload: Workload) -> float:
    prices = cost.prices(workload)
    tally = cost.mgrit_pass(solver, workload.depth, workload.devices, cycles)
    return _of_serial(prices.of(tally), workload)


def _of_serial(seconds: float, workload: Workload) -> float:
    if workload.platform == "cpu":
        # Virtual devices beyond the cores only take turns.
        seconds *= max(1, workload.devices / (cost.core_count() * jax.process_count()))
    prices = cost.prices(workload)
    return seconds / prices.of(cost.serial_pass(workload.depth))
