"""The cost model: steps counted along the critical path of a pass, and what they take."""

import dataclasses
import functools
import math
import operator
import os
from typing import NamedTuple

from lpjax.solvers._methods.mgrit.coarse import rule_name
from lpjax.solvers._methods.mgrit.solver import MGRIT
from lpjax.solvers._planning.machines import machine
from lpjax.solvers._programs.workload import Workload

# Reductions and selections that judge one cycle, as dependent steps and as collectives.
_RESIDUAL_STEPS = 4
_RESIDUAL_MESSAGES = 2
# These come from timing the benchmark's recurrences on a CPU.
TINY_TRAFFIC = 256
_SURELY_ONE_KERNEL = 96
_MOST_TRAFFIC_TO_SPLIT = 2**19
_FEWEST_STEPS_TO_SPLIT = 256


@dataclasses.dataclass(frozen=True)
class Tally:
    """The critical path of some work.

    Attributes:
        dependent: steps that must wait for each other, however wide the device.
        evaluations: layer evaluations that wait for each other if a device takes one at a time.
        messages: exchanges between devices.
        dealt: layers whose weights, and in the adjoint states, a device sends to the others.
    """

    dependent: int = 0
    evaluations: int = 0
    messages: int = 0
    dealt: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(operator.add, vars(self).values(), vars(other).values()))

    def __rmul__(self, times: int) -> "Tally":
        return Tally(*(times * count for count in vars(self).values()))


class Prices(NamedTuple):
    """Seconds for each item of a `Tally`."""

    dependent: float
    evaluation: float
    message: float
    dealing: float

    def of(self, tally: Tally) -> float:
        return sum(map(operator.mul, self, vars(tally).values()))


def message_seconds(workload: Workload, size: float) -> float:
    figures = machine(workload)
    return figures.message_latency + size / figures.link_bandwidth


def prices(workload: Workload) -> Prices:
    figures, traffic = machine(workload), 4 * workload.state_bytes + workload.weight_bytes
    evaluation = workload.flops / figures.flops + traffic / figures.bandwidth
    dealing = (workload.weight_bytes + workload.state_bytes) / figures.link_bandwidth
    message = message_seconds(workload, workload.state_bytes)
    return Prices(figures.step_latency, evaluation, message, dealing)


def newton_iteration(workload: Workload, interval: int) -> tuple[float, float]:
    """The seconds of its dependent steps, and of its work, with a Jacobian of the whole state."""
    figures, width, price = machine(workload), workload.width, prices(workload)
    products = 4 * width**3 / figures.flops + 8 * width * workload.state_bytes / figures.bandwidth
    points = max(workload.depth // interval, 1)
    dependent = 2 * math.log2(points) + 3 * interval + 1 + _RESIDUAL_STEPS
    work = workload.depth * (width + 4) * price.evaluation + points * products
    return dependent * price.dependent, work


def pipeline_seconds(workload: Workload, microbatches: int) -> float:
    """A micro-batch has its share of a layer's work, but reads all of its weights."""
    share = -(-workload.examples // microbatches) / workload.examples
    part = dataclasses.replace(
        workload, state_bytes=int(share * workload.state_bytes), flops=int(share * workload.flops)
    )
    return prices(part).of(pipeline_pass(workload.depth, workload.devices, microbatches))


def mostly_waits(workload: Workload) -> bool:
    """Whether an accelerator spends a step on launching it rather than on its work."""
    price = prices(workload)
    return price.evaluation < price.dependent / 2


def batches_layers(workload: Workload) -> bool:
    """Whether independent steps take less time in one `vmap` than one after another."""
    return workload.platform != "cpu" and mostly_waits(workload)


def gains_by_splitting(workload: Workload) -> bool:
    """Whether it is a long recurrence whose steps are each too small to use the device well."""
    if workload.platform == "cpu":
        # XLA compiles a loop around a tiny body into one kernel, which nothing here can beat.
        fits = workload.calls_library or workload.traffic > TINY_TRAFFIC
        fits &= workload.traffic <= _MOST_TRAFFIC_TO_SPLIT
        # A split would store what XLA otherwise keeps in registers, and has no product to enlarge.
        fits &= not workload.is_elementwise or workload.devices > 1
    else:
        fits = mostly_waits(workload)
    is_long = workload.depth >= _FEWEST_STEPS_TO_SPLIT
    return fits and is_long and workload.is_recurrence and workload.batchable


def is_best_left_to_xla(workload: Workload) -> bool:
    """Whether it is a recurrence at the edge of what XLA compiles into one kernel on a CPU.

    Our adjoint recomputes values which `lax.scan` stores. Here that can take it past the
    edge while the scan's stays within, which makes it ten times slower.
    """
    most = _MOST_TRAFFIC_TO_SPLIT if workload.is_elementwise else TINY_TRAFFIC
    is_at_edge = _SURELY_ONE_KERNEL < workload.traffic <= most and not workload.calls_library
    is_long = workload.depth >= _FEWEST_STEPS_TO_SPLIT
    return workload.platform == "cpu" and workload.is_recurrence and is_long and is_at_edge


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def serial_pass(depth: int, devices: int = 1) -> Tally:
    return Tally(depth, depth, min(depth, devices) - 1)


def pipeline_pass(depth: int, devices: int, microbatches: int) -> Tally:
    """In steps of one micro-batch."""
    length = -(-depth // devices)
    turns = microbatches + -(-depth // length) - 1
    return turns * Tally(length, length, int(devices > 1))


@functools.lru_cache(maxsize=4096)  # Every eager call prices the same hierarchies.
def mgrit_pass(solver: MGRIT, depth: int, devices: int, cycles: int) -> Tally:
    """A cold solve by `cycles` V-cycles, with its last sweep."""
    factors = solver._factors(depth)
    if not factors:
        return serial_pass(depth, devices)
    last, granule = len(factors), math.prod(factors)
    length = -(-depth // (granule * devices)) * granule

    def sweep(level: int, dependent: int) -> Tally:
        span = math.prod(factors[:level])
        rule = rule_name(solver._rule(level)) if level else "sum"
        per_step = {"sum": span, "spread": span, "identity": 0, "constant": 0}.get(rule, 1)
        return Tally(dependent, length // span * per_step, int(devices > 1))

    turns, steps, dealing = -(-depth // length), length // granule, Tally()
    if solver._rule(last) == "spread" and devices > 1:
        coarsest = turns * steps * Tally(1, -(-granule // devices), 1)
        dealing = Tally(dealt=length + -length % devices)
    else:
        coarsest = turns * sweep(last, steps) + Tally(messages=-int(devices > 1))
    upwards = sum((sweep(level, factors[level]) for level in range(1, last)), coarsest)
    cycle = upwards
    for level, factor in enumerate(factors):
        cycle += (1 + solver._c_relaxations(level)) * sweep(level, factor)
        if not solver._keeps_images(level + 1):
            cycle += sweep(level + 1, 1)
    total = dealing + upwards + cycles * cycle + sweep(0, factors[0])
    if solver.rtol == 0 and not solver.atol:
        return total
    judging = Tally(_RESIDUAL_STEPS, 0, _RESIDUAL_MESSAGES * (devices > 1))
    return total + sweep(0, factors[0]) + (cycles + 1) * judging
