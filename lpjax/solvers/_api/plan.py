"""Will layer-parallel pay for this network, and on how many devices?"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jax import Array
from jax.typing import ArrayLike

from lpjax.solvers._api import display
from lpjax.solvers._api.posing import pose_solve
from lpjax.solvers._api.trials import LayerTimes, Trials, generic_loss
from lpjax.solvers._core import options
from lpjax.solvers._core.options import StepFunction
from lpjax.solvers._methods.mgrit.coarse import RULES
from lpjax.solvers._methods.mgrit.solver import MGRIT
from lpjax.solvers._methods.serial import Serial
from lpjax.solvers._planning import cost
from lpjax.solvers._planning.layout import lay_out
from lpjax.solvers._programs.workload import Workload
from lpjax.solvers._trees import PyTree, is_continuous

_DEVICE_COUNTS = tuple(2**n for n in range(11))
# Arrays with a state for each C-point that are alive at once, in both passes together.
_POINT_ARRAYS = 7


class Estimate(NamedTuple):
    """The modelled time of one gradient, the memory it needs on each device, and its settings."""

    seconds: float
    bytes: int
    settings: str = ""


class Forecast(NamedTuple):
    """The three ways to use `devices`. `mgrit` is None if no coarse rule converged."""

    devices: int
    serial: Estimate
    pipeline: Estimate
    mgrit: Estimate | None


@dataclasses.dataclass(frozen=True, repr=False)
class Plan:
    """The answer of `plan`. It prints as a table, in a notebook too.

    Attributes:
        gradient_error: the relative error that the cycles were counted to.
        cycles: for each coarse rule, the measured forward and adjoint cycles, or None if 32 were
            not enough.
        forecasts: modelled times and memory for 1, 2, 4, ... 1,024 devices.
    """

    gradient_error: float
    cycles: Mapping[str, tuple[int, int] | None]
    forecasts: tuple[Forecast, ...]

    @property
    def break_even(self) -> int | None:
        """The fewest devices on which MGRIT beats the serial sweep on one, if any do."""
        serial = self.forecasts[0].serial.seconds
        return next(
            (f.devices for f in self.forecasts if f.mgrit and f.mgrit.seconds < serial), None
        )

    def __repr__(self) -> str:
        return display.plan_text(self)

    def _repr_html_(self) -> str:
        return display.plan_html(self)


def plan(
    step: StepFunction,
    params: PyTree,
    u0: PyTree,
    *,
    t_final: ArrayLike | None = None,
    loss: Callable[[PyTree], Array] = generic_loss,
    gradient_error: float = 1e-3,
    factor: int | tuple[int, ...] = 4,
    coarse: str | tuple[str, ...] = ("sum", "inject", "identity"),
) -> Plan:
    """Measure how many cycles a network needs, and model what they would take on more devices.

    It runs on one device, and compiles four gradients for each rule. Give it trained weights if
    you have them: fresh ones need fewer cycles, and flatter MGRIT.

    Args:
        step, params, u0, t_final: as for `solve`. Axis 0 of `u0` is the batch, which a pipeline
            splits if the step lets it.
        loss: a scalar function of the final state; by default a squared distance.
        gradient_error: the relative error of the weights' gradient to reach, in the 2-norm.
        factor: as for `MGRIT`.
        coarse: the coarse rules to try.
    """
    if options.tolerance("gradient_error", gradient_error) == 0:
        raise ValueError("gradient_error must be above 0.")
    rules = options.per_level("coarse", coarse, lambda x: options.one_of("coarse", x, RULES))
    solvers = {
        rule: MGRIT(factor, coarse=rule, rtol=0, on_failure="ignore")
        for rule in (rules if isinstance(rules, tuple) else [rules])
    }
    problem = pose_solve(step, params, u0, t_final=t_final, solver=Serial())
    if not any(map(is_continuous, problem.operands.xs)):
        raise ValueError("plan measures the gradient of params, which holds no floats.")
    trials = Trials(step, params, u0, t_final, loss)
    cycles = {rule: trials.cycles(solver, gradient_error) for rule, solver in solvers.items()}
    vectorize = problem.layout.forward.vectorize
    times = trials.layer_times(problem.workload.depth, problem.operands.shared[0], vectorize)
    batch = problem.workload.examples
    if batch > 1 and problem.step.coupling(problem.operands, [], 2):
        batch = 1

    def forecast(devices: int) -> Forecast:
        model = Model(dataclasses.replace(problem.workload, devices=devices), times)
        mgrit = [model.mgrit(solvers[rule], count) for rule, count in cycles.items() if count]
        if devices > 1 and (count := cycles.get("sum")):  # "spread" has the same iterates
            mgrit.append(model.mgrit(dataclasses.replace(solvers["sum"], coarse="spread"), count))
        return Forecast(devices, model.serial(), model.pipeline(batch), min(mgrit, default=None))

    return Plan(gradient_error, cycles, tuple(map(forecast, _DEVICE_COUNTS)))


@dataclasses.dataclass(frozen=True)
class Model:
    """Counted steps, priced at the measured times of a layer and a nominal interconnect."""

    workload: Workload
    times: LayerTimes

    def serial(self) -> Estimate:
        tally = cost.serial_pass(self.workload.depth, self.workload.devices)
        return Estimate(self._gradient(tally, tally, self._block), self._bytes(Serial()))

    def pipeline(self, batch: int) -> Estimate:
        """Micro-batches follow each other through the devices, forward and then back."""
        times, step_latency = self.times, cost.prices(self.workload).dependent
        whole = times.forward + times.backward + times.weight_gradient
        # Splitting the batch divides a layer's work, but not the latency of its three parts.
        latency = min(whole, max(3 * step_latency, whole * (1 - self._work_share)))
        devices = min(self.workload.devices, self.workload.depth)

        def seconds(count: int) -> float:
            messages = (
                2
                * (devices > 1)
                * cost.message_seconds(self.workload, self.workload.state_bytes / count)
            )
            stage = self._block * (latency + (whole - latency) / count) + messages
            return (count + devices - 1) * stage

        count = min((n for n in range(1, batch + 1) if batch % n == 0), key=seconds)
        return Estimate(seconds(count), self._bytes(Serial()), str(count))

    def mgrit(self, solver: MGRIT, cycles: tuple[int, int]) -> Estimate:
        depth, devices = self.workload.depth, self.workload.devices
        forward, adjoint = (cost.mgrit_pass(solver, depth, devices, n) for n in cycles)
        block = lay_out(solver, solver, self.workload).padded_depth // devices
        return Estimate(
            self._gradient(forward, adjoint, block), self._bytes(solver), str(solver.coarse)
        )

    @property
    def _block(self) -> int:
        return -(-self.workload.depth // self.workload.devices)

    @property
    def _work_share(self) -> float:
        """The part of a serial step that is work rather than waiting."""
        return self.times.batched / self.times.forward

    def _gradient(self, forward: cost.Tally, adjoint: cost.Tally, block: int) -> float:
        nominal = cost.prices(self.workload)

        def prices(step: float) -> cost.Prices:
            work = step * self._work_share
            return nominal._replace(dependent=step - work, evaluation=work)

        sweeps = prices(self.times.forward).of(forward) + prices(self.times.backward).of(adjoint)
        return sweeps + block * self.times.weight_gradient

    def _bytes(self, solver: Serial | MGRIT) -> int:
        """Weights and their gradients, stored states with their tapes, and C-points."""
        workload = self.workload
        layout = lay_out(solver, solver, workload)
        block, stride = layout.padded_depth // workload.devices, layout.stride
        if stride > 1:
            states = block // stride + 2 * stride
        else:
            states = block * (3 if layout.adjoint.vectorize else 2)
        states += sum(
            _POINT_ARRAYS * block // factor for factor in solver._factors(workload.depth)[:1]
        )
        spread = "spread" in solver._coarse_rules() and workload.devices > 1
        dealt = spread * (block + -block % workload.devices)
        weights, states = 2 * block + dealt, states + 2 * dealt
        return weights * workload.weight_bytes + states * workload.state_bytes
