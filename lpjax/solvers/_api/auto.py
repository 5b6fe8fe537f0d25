"""The default solver, which picks one of the others from a cost model."""

import dataclasses

from jax.sharding import Mesh
from jax.typing import ArrayLike

from lpjax.solvers._api.posing import pose_solve
from lpjax.solvers._core import options
from lpjax.solvers._core.interface import Method, Solver
from lpjax.solvers._core.options import StepFunction
from lpjax.solvers._core.status import Status
from lpjax.solvers._methods.chunks import Chunks
from lpjax.solvers._methods.mgrit.solver import MGRIT
from lpjax.solvers._planning.choice import CLEAR_GAIN, STAKE, best_cycles, best_pipeline, choose
from lpjax.solvers._programs.workload import Workload
from lpjax.solvers._trees import PyTree


@dataclasses.dataclass(frozen=True)
class Auto(Solver):
    """Chooses the solver and its options from the shapes, the back end and the device count.

    For a long recurrence whose steps share their weights it takes `Chunks`, unless a probe finds
    that the steps forget too slowly, or a batch fills the device anyway. It then splits the body,
    as `Serial(split=True)` does. It considers `Newton` only on an accelerator.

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
        options.check_mesh(self.mesh, self.axis)
        if self.rtol is not None and options.tolerance("rtol", self.rtol) == 0:
            raise ValueError("Auto needs an rtol above 0, or None for working precision.")

    def explain(
        self, step: StepFunction, params: PyTree, u0: PyTree, *, t_final: ArrayLike | None = None
    ) -> str:
        """What `solve` would choose for these arguments, and why. Nothing is run."""
        problem = pose_solve(step, params, u0, t_final=t_final, solver=self)
        workload, backward = problem.workload, problem.layout.adjoint
        best, stride = best_cycles(workload, self.rtol), problem.layout.stride
        chosen = _describe(backward.method) if backward.spacing else "Serial"
        if problem.layout.microbatches > 1:
            chosen = f"Pipeline(microbatches={problem.layout.microbatches})"
        lines = [
            f"Auto chooses {chosen}.",
            f"The work: {workload.depth:,} layers of {workload.flops:,} operations each, on a "
            f"state of {workload.state_bytes:,} bytes, with {workload.devices} "
            f"{workload.platform} device{'s' * (workload.devices > 1)}.",
            f"The best cycles, {_describe(best.solver)}, would take {best.share:.2f} of the "
            f"serial sweep's time for the {best.cycles} expected (modelled). They are chosen up "
            f"to {STAKE:.2f}, which is all that is lost if they fail to converge.",
            "The backward pass keeps "
            + ("every state" if stride == 1 else f"one state in {stride}")
            + ", and forms the weights' gradients "
            + ("all at once." if backward.vectorize else "layer by layer."),
        ]
        if workload.devices > 1 and workload.examples > 1:
            count, share = best_pipeline(workload)
            lines.insert(
                2,
                f"The best pipeline, of {count} micro-batches, would take {share:.2f} of the "
                f"serial sweep's time (modelled). It is chosen up to {CLEAR_GAIN:.2f}.",
            )
        elif workload.devices > 1:
            reason = problem.coupling or "it holds one example"
            lines.insert(2, f"A pipeline cannot split the batch: {reason}.")
        if backward.split and backward.why:
            lines.append(backward.why)
        if backward.status > Status.NOT_FASTER:
            lines.append(backward.status.reason)
        return "\n".join(lines)

    def _choose(self, workload: Workload) -> Method:
        return choose(workload, self.rtol)


def _describe(solver: Method) -> str:
    if isinstance(solver, MGRIT):
        return f"MGRIT(factor={solver.factor}, coarse={solver.coarse!r})"
    return f"Chunks({solver.count})" if isinstance(solver, Chunks) else type(solver).__name__
