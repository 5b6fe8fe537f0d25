"""Which method is worth running, by the cost model."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax

from lpjax.solvers._core.interface import Iterative, Method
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
# Under a `vmap`, all members' iterations together may take this share of the serial sweep's time.
_SHARE_FOR_MEMBERS = 0.5
# The model is rough, so a pipeline must take at most this share of the serial sweep's time.
CLEAR_GAIN = 0.75
# More micro-batches than this for each device could save at most another fifth.
_MICROBATCHES_PER_DEVICE = 4
_FEWEST_CHUNKS = 8
_MOST_REPAIRS = 4
_NEWTON_ITERATIONS = 6  # that a trained network is likely to need
_NEWTON_INTERVALS = (16, 4)  # for a recurrence, best first
# Newton's method serves a recurrence whether it forgets or not. It is preferred to chunks while
# an iteration's work takes at most this share of the serial sweep's time.
_HIDDEN_WORK = 6e-4

# For the chunks on one CPU device. These come from timing the benchmark's recurrences.
_SHORTEST_CHUNK, _MOST_CHUNKS = 512, 32
_BEST_BYTES, _MOST_BYTES = 2**12, 2**14  # of all their states together
_MOST_MEMBERS = 4  # of a `vmap`
# On an accelerator, chunks that fail have cost this many sweeps, which must fit into the stake.
_SWEEPS_TO_FAIL = 5
_CHUNK_LENGTHS = (128, 64, 32)


class _Candidate(NamedTuple):
    solver: MGRIT
    cycles: int
    share: float  # of the serial sweep's time


def choose(workload: Workload, rtol: float | None) -> Method:
    if cost.gains_by_splitting(workload):
        method = _for_recurrence(workload, rtol)
        if method is not None:
            return method
    solver, cycles, share = best_cycles(workload, rtol)
    count, piped = best_pipeline(workload)
    if piped <= CLEAR_GAIN and (share > STAKE or piped <= share):
        return Pipeline(count)
    if (newton := _newton(workload, rtol, 1, share)) is not None:
        return newton
    if share > STAKE:
        return Serial()
    while cycles < _MOST_CYCLES and _share(solver, cycles + 1, workload) <= STAKE:
        cycles += 1
    return dataclasses.replace(solver, max_iterations=cycles)


def most_members(method: Method, workload: Workload) -> float:
    """The largest `vmap` under which the method that `choose` gave still pays."""
    if not isinstance(method, Iterative):
        return math.inf
    if workload.platform == "cpu" and isinstance(method, Chunks):
        size = max(workload.state_bytes, 1) * (method.count or 1) // workload.devices
        return min(_MOST_BYTES // size, _MOST_MEMBERS)
    if isinstance(method, Newton):
        work = _NEWTON_ITERATIONS * cost.newton_iteration(workload, method.interval)[1]
    else:
        sweeps = method._most_sweeps() / workload.devices
        work = sweeps * workload.depth * cost.prices(workload).evaluation
    return max(_SHARE_FOR_MEMBERS / max(_of_serial(work, workload), 1e-9), 1)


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


def _for_recurrence(workload: Workload, rtol: float | None) -> Method | None:
    length, devices = workload.depth // workload.devices, workload.devices
    if workload.platform == "cpu":
        count = max(_BEST_BYTES // max(workload.state_bytes, 1), _FEWEST_CHUNKS)
        count, repairs = min(count, _MOST_CHUNKS, length // _SHORTEST_CHUNK), _MOST_REPAIRS
    else:
        for interval in _NEWTON_INTERVALS:
            work = _of_serial(cost.newton_iteration(workload, interval)[1], workload)
            if work <= _HIDDEN_WORK and (newton := _newton(workload, rtol, interval)):
                return newton
        fitting = (n for n in _CHUNK_LENGTHS if _SWEEPS_TO_FAIL * n <= STAKE * workload.depth)
        count = length // (each := next(fitting, length + 1))
        repairs = min(max(int(STAKE * workload.depth / each) - 2, _MOST_REPAIRS), _MOST_CYCLES)
    if count * devices < _FEWEST_CHUNKS:
        return None
    chunks = ProbedChunks(count * devices, max_iterations=repairs, rtol=rtol)
    return chunks if most_members(chunks, workload) >= 1 else None


def _newton(
    workload: Workload, rtol: float | None, interval: int, rival: float = STAKE
) -> Newton | None:
    is_possible = workload.batchable and workload.has_jacobian and _can_reach(rtol, workload)
    if workload.platform == "cpu" or workload.devices > 1 or not is_possible:
        return None
    share = _of_serial(sum(cost.newton_iteration(workload, interval)), workload)
    if _NEWTON_ITERATIONS * share > min(STAKE, rival):
        return None
    most = min(int(STAKE / share), _MOST_CYCLES)
    return Newton(max_iterations=most, rtol=rtol, interval=interval)


def _can_reach(rtol: float | None, workload: Workload) -> bool:
    """A state in half precision is too coarse to tell a solution from a guess."""
    return workload.eps <= 2**-23 or (rtol or 0) >= workload.eps


def best_cycles(workload: Workload, rtol: float | None) -> _Candidate:
    tolerance = rtol or workload.eps * math.sqrt(workload.depth)
    candidates = []
    for rule, digits in _DIGITS_PER_CYCLE.items():
        cycles = max(1, math.ceil(-math.log10(tolerance) / digits))
        for factors in _hierarchies(workload.depth):
            solver = MGRIT(factors, coarse=rule, rtol=rtol)
            share = _share(solver, cycles, workload) if _can_reach(rtol, workload) else math.inf
            candidates.append(_Candidate(solver, cycles, share))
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
