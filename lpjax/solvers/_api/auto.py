"""The default solver, which picks one of the others from a cost model."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

from jax.sharding import Mesh

from lpjax.solvers._api.posing import pose_solve
from lpjax.solvers._api.problem import Problem
from lpjax.solvers._api.shapes import inspected
from lpjax.solvers._core import options
from lpjax.solvers._core.interface import Iterative, Method, Solver
from lpjax.solvers._core.loop import Pass
from lpjax.solvers._core.options import StepFunction
from lpjax.solvers._core.status import Status
from lpjax.solvers._methods.chunks import Chunks
from lpjax.solvers._methods.mgrit.solver import MGRIT
from lpjax.solvers._methods.newton import Newton
from lpjax.solvers._planning import cost
from lpjax.solvers._planning.choice import CLEAR_GAIN, STAKE, best_cycles, best_pipeline, choose
from lpjax.solvers._planning.machines import machine, measured
from lpjax.solvers._programs.workload import Workload
from lpjax.solvers._trees import PyTree


@dataclasses.dataclass(frozen=True)
class Auto(Solver):
    """Chooses the solver and its options from the shapes, the back end and the device count.

    For a long recurrence whose steps share their weights it takes `Chunks`, unless a probe finds
    that the steps forget too slowly, or a batch fills the device anyway. It then splits the body,
    as `Serial(split=True)` does. On an accelerator, it takes `Newton` for a narrow state.

    On several devices it takes `Pipeline` if the step lets the batch be split and that saves a
    quarter of the modelled time. It takes MGRIT only if the cycles that a trained network is likely
    to need beat that and fit into a tenth of the serial sweep's time, and allows no more than fit.
    A solve that needs more is finished serially, and so loses at most that tenth. After three such
    failures in a row, `lpjax.training.train` stops trying for 25 steps, and doubles that rest after
    each further failure, up to 800 steps.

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

    def __reduce_ex__(self, protocol: Any) -> Any:
        return "AUTO" if self is AUTO else super().__reduce_ex__(protocol)

    def explain(
        self,
        step: StepFunction,
        params: PyTree,
        u0: PyTree,
        *,
        t_final: Any = None,
        times: Any = None,
        target: str | None = None,
    ) -> str:
        """What `solve` would choose for these arguments, and why. The step is only traced.

        Args:
            step, params, u0, t_final, times: as for `solve`. A `jax.ShapeDtypeStruct` may stand
                for any array.
            target: "h100" or "cpu", to answer for that device rather than the one at hand.
        """

        def look(params: PyTree, u0: PyTree, t_final: Any, times: Any) -> str:
            problem = pose_solve(step, params, u0, t_final=t_final, times=times, solver=self)
            return "\n".join(_explanation(problem, self.rtol))

        return inspected(look, params, u0, t_final, times, target=target)

    def explain_scan(
        self,
        f: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
        init: PyTree,
        xs: PyTree = None,
        length: int | None = None,
        reverse: bool = False,
        unroll: int | bool = 1,
        *,
        target: str | None = None,
    ) -> str:
        """`explain` for the arguments of `scan`."""
        from lpjax.solvers._api.scan import pose_scan  # `scan` imports `Auto`, as its default.

        def look(init: PyTree, xs: PyTree) -> str:
            problem = pose_scan(f, init, xs, length, reverse, unroll, self, None)
            if isinstance(problem, Problem):
                return "\n".join(_explanation(problem, self.rtol))
            problem.solve(None)  # `lax.scan` raises if the call is wrong.
            return f"Auto chooses lax.scan.\n{problem.plan.status.reason}"

        return inspected(look, init, xs, target=target)

    def _choose(self, workload: Workload) -> Method:
        return choose(workload, self.rtol)


def _explanation(problem: Problem, rtol: float | None) -> Iterator[str]:
    workload, layout = problem.workload, problem.layout
    forward, backward = layout.forward, layout.adjoint
    first, second = (_name_of(x, layout.microbatches) for x in (forward, backward))
    yield f"Auto chooses {first}{f', and {second} for the backward pass' * (first != second)}."
    yield (
        f"The work: {workload.depth:,} {'layer' if problem.step.timed else 'step'}"
        f"{'s' * (workload.depth > 1)} of {workload.flops:,} operations each, on a state of "
        f"{workload.state_bytes:,} bytes, with {workload.devices} "
        f"{workload.device_kind or workload.platform} device{'s' * (workload.devices > 1)}."
    )
    if workload.platform != "cpu":
        figures = machine(workload)
        yield (
            f"The device's figures are {'measured' if measured(workload) else 'nominal'}: "
            f"{figures.step_latency * 1e6:.3g} microseconds for a tiny step, "
            f"{figures.flops / 1e12:.3g} TFLOP/s and {figures.bandwidth / 1e9:,.0f} GB/s."
        )
    if isinstance(forward.method, Iterative) and forward.spacing:
        if type(forward.method).worth_trying is not Iterative.worth_trying:
            yield "A probe of the values comes first, and may find that iterating will not pay."
        yield (
            f"The iterations needed depend on the values. After at most "
            f"{forward.method.max_iterations}, the serial sweep takes over."
        )
    elif forward.status <= Status.NOT_FASTER:
        yield from _rivals(problem, rtol)
    yield (
        "The backward pass keeps "
        + ("every state" if layout.stride == 1 else f"one state in {layout.stride}")
        + ", and forms the weights' gradients "
        + ("all at once." if backward.vectorize else "layer by layer.")
    )
    yield from dict.fromkeys(x.why for x in (forward, backward) if x.why)
    if forward.status > Status.NOT_FASTER:
        yield forward.status.reason


def _rivals(problem: Problem, rtol: float | None) -> Iterator[str]:
    """What a solve that could iterate, and does not, was weighed against."""
    workload = problem.workload
    if workload.devices > 1 and workload.examples > 1:
        count, share = best_pipeline(workload)
        yield (
            f"The best pipeline, of {count} micro-batches, would take {share:.2f} of the "
            f"serial sweep's time (modelled). It is chosen up to {CLEAR_GAIN:.2f}."
        )
    elif workload.devices > 1:
        yield f"A pipeline cannot split the batch: {problem.coupling or 'it holds one example'}."
    if cost.gains_by_splitting(workload):
        yield "The recurrence is too short or too wide for chunks or Newton's method to pay."
    elif workload.is_recurrence:
        yield "Chunks would not pay: the steps are too few, too large, or fast as they are."
    best = best_cycles(workload, rtol)
    if math.isinf(best.share):
        yield "No cycles converge on a state in half precision, unless they are given an rtol."
        return
    yield (
        f"{_describe(best.solver)} would take {best.share:.2f} times as long as the serial sweep, "
        f"for the {best.cycles} cycles expected (modelled). Auto takes it only below {STAKE:.2f}, "
        "so that little is lost if the cycles fail."
    )


def _name_of(plan: Pass, microbatches: int) -> str:
    if microbatches > 1:
        return f"Pipeline(microbatches={microbatches})"
    return _describe(plan.method) if plan.spacing else "Serial"


def _describe(solver: Method) -> str:
    if isinstance(solver, MGRIT):
        return f"MGRIT(factor={solver.factor}, coarse={solver.coarse!r})"
    if isinstance(solver, Newton):
        return f"Newton(interval={solver.interval})"
    return f"Chunks({solver.count})" if isinstance(solver, Chunks) else type(solver).__name__


# The default of every `solver`. Being this very object, even in a copied model, is what tells a
# solve that names no solver from one that names `Auto()`.
AUTO = Auto()
