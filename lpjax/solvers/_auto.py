"""The default solver, which picks one of the others from a cost model."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from lpjax.solvers import _cost, _options
from lpjax.solvers._interface import Method, Solver
from lpjax.solvers._mgrit import MGRIT
from lpjax.solvers._pipeline import Pipeline
from lpjax.solvers._problem import Problem
from lpjax.solvers._serial import Serial
from lpjax.solvers._state import PyTree
from lpjax.solvers._tracing import StepFunction
from lpjax.solvers._workload import Workload

# Cycles may fail, and then the serial sweep runs as well. They get this share of its time.
_STAKE = 0.1
# Digits of the residual that one cycle gains on the benchmark's trained networks.
_DIGITS_PER_CYCLE = {"sum": 1.3, "spread": 1.3, "inject": 0.5}
_FACTORS = (4, 8, 16, 32)
_MOST_CYCLES = 32
# The model is rough, so a pipeline must take at most this share of the serial sweep's time.
_CLEAR_GAIN = 0.75
# More micro-batches than this for each device could save at most another fifth.
_MICROBATCHES_PER_DEVICE = 4


class _Candidate(NamedTuple):
    solver: MGRIT
    cycles: int
    share: float  # of the serial sweep's time


@dataclasses.dataclass(frozen=True)
class Auto(Solver):
    """Chooses the solver and its options from the shapes, the back end and the device count.

    On several devices it takes `Pipeline` if the step lets the batch be split and the modelled
    gain is clear. It takes MGRIT only if the cycles that a trained network is likely to need beat
    that and fit into a tenth of the serial sweep's time, and allows no more than fit. A solve that
    needs more is finished serially, and so loses at most that tenth. `lpjax.training.train` also
    stops trying for a while when that keeps happening.

    Args:
        mesh: split the layers over the devices along `axis`, whichever solver is chosen.
        axis: the mesh axis that holds the layers.
        rtol: the residual that is good enough; by default working precision. A looser one lets
            MGRIT pay sooner.
    """

    mesh: Mesh | None = None
    axis: str = "layers"
    _: dataclasses.KW_ONLY
    rtol: float | None = None

    def __post_init__(self) -> None:
        _options.check_mesh(self.mesh, self.axis)
        if self.rtol is not None and _options.tolerance("rtol", self.rtol) == 0:
            raise ValueError("Auto needs an rtol above 0, or None for working precision.")

    def explain(
        self, step: StepFunction, params: PyTree, u0: PyTree, *, t_final: ArrayLike | None = None
    ) -> str:
        """What `solve` would choose for these arguments, and why. Nothing is run."""
        problem = Problem.pose(step, params, u0, t_final=t_final, solver=self)
        workload, backward = problem.workload, problem.layout.adjoint
        best, stride = self._best_candidate(workload), backward.schedule.stride
        chosen = "Serial" if isinstance(backward.method, Serial) else _describe(best.solver)
        if problem.layout.microbatches > 1:
            chosen = f"Pipeline(microbatches={problem.layout.microbatches})"
        lines = [
            f"Auto chooses {chosen}.",
            f"The work: {workload.depth:,} layers of {workload.flops:,} operations each, on a "
            f"state of {workload.state_bytes:,} bytes, with {workload.devices} "
            f"{workload.platform} device{'s' * (workload.devices > 1)}.",
            f"The best cycles, {_describe(best.solver)}, would take {best.share:.2f} of the "
            f"serial sweep's time for the {best.cycles} expected (modelled). They are chosen up "
            f"to {_STAKE:.2f}, which is all that is lost if they fail to converge.",
            "The backward pass keeps "
            + ("every state" if stride == 1 else f"one state in {stride}")
            + ", and forms the weights' gradients "
            + ("all at once." if backward.schedule.vectorize else "layer by layer."),
        ]
        if workload.devices > 1 and workload.examples > 1:
            count, share = _best_pipeline(workload)
            lines.insert(
                2,
                f"The best pipeline, of {count} micro-batches, would take {share:.2f} of the "
                f"serial sweep's time (modelled). It is chosen up to {_CLEAR_GAIN:.2f}.",
            )
        elif workload.devices > 1:
            reason = problem.coupling or "it holds one example"
            lines.insert(2, f"A pipeline cannot split the batch: {reason}.")
        return "\n".join(lines)

    def _choose(self, workload: Workload) -> Method:
        solver, cycles, share = self._best_candidate(workload)
        count, piped = _best_pipeline(workload)
        if piped <= _CLEAR_GAIN and (share > _STAKE or piped <= share):
            return Pipeline(count, self.mesh, self.axis)
        if share > _STAKE:
            return Serial(mesh=self.mesh, axis=self.axis)
        while cycles < _MOST_CYCLES and _share(solver, cycles + 1, workload) <= _STAKE:
            cycles += 1
        return dataclasses.replace(solver, max_iterations=cycles)

    def _best_candidate(self, workload: Workload) -> _Candidate:
        tolerance = self.rtol or workload.eps * math.sqrt(workload.depth)
        candidates = []
        for rule, digits in _DIGITS_PER_CYCLE.items():
            cycles = max(1, math.ceil(-math.log10(tolerance) / digits))
            for factors in _hierarchies(workload.depth):
                solver = MGRIT(factors, coarse=rule, rtol=self.rtol, mesh=self.mesh, axis=self.axis)
                candidates.append(_Candidate(solver, cycles, _share(solver, cycles, workload)))
        return min(candidates, key=lambda candidate: candidate.share)


def _hierarchies(depth: int) -> Iterator[tuple[int, ...]]:
    for factor in _FACTORS:
        yield (factor,)
        yield from ((factor,) * n for n in range(2, 7) if 2 * factor**n <= depth)


def _best_pipeline(workload: Workload) -> tuple[int, float]:
    machine = _cost.machine(workload.platform)
    most = min(workload.examples, _MICROBATCHES_PER_DEVICE * workload.devices)
    seconds, count = min((machine.pipeline_seconds(workload, n), n) for n in range(1, most + 1))
    return count, _of_serial(seconds, workload)


def _share(solver: MGRIT, cycles: int, workload: Workload) -> float:
    prices = _cost.machine(workload.platform).prices(workload)
    tally = _cost.mgrit_pass(solver, workload.depth, workload.devices, cycles)
    return _of_serial(prices.of(tally), workload)


def _of_serial(seconds: float, workload: Workload) -> float:
    if workload.platform == "cpu":
        # Virtual devices beyond the cores only take turns.
        seconds *= max(1, workload.devices / (_cost.core_count() * jax.process_count()))
    prices = _cost.machine(workload.platform).prices(workload)
    return seconds / prices.of(_cost.serial_pass(workload.depth))


def _describe(solver: MGRIT) -> str:
    return f"MGRIT(factor={solver.factor}, coarse={solver.coarse!r})"
