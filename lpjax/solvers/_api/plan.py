"""Will layer-parallel pay for this network, and on how many devices?"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from jax import Array

from lpjax.solvers._api import display
from lpjax.solvers._api.scan import ScanBody
from lpjax.solvers._api.shapes import first_shape, inspected
from lpjax.solvers._api.trials import LayerTimes, ScanTrials, Trials, generic_loss
from lpjax.solvers._core import options
from lpjax.solvers._core.options import StepFunction
from lpjax.solvers._methods.mgrit.coarse import RULES
from lpjax.solvers._methods.mgrit.solver import MGRIT
from lpjax.solvers._methods.serial import Serial
from lpjax.solvers._planning import cost
from lpjax.solvers._planning.layout import lay_out
from lpjax.solvers._programs.workload import Workload
from lpjax.solvers._trees import PyTree, is_continuous

Cycles = Mapping[str, tuple[int, int] | None]

_RULES_TO_TRY = ("sum", "inject", "identity")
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
        counted: whether the cycles were measured, rather than given.
        priced_for: the device whose figures gave a layer's time, or None if the layers were timed.
    """

    gradient_error: float
    cycles: Mapping[str, tuple[int, int] | None]
    forecasts: tuple[Forecast, ...]
    counted: bool = True
    priced_for: str | None = None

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
    t_final: Any = None,
    times: Any = None,
    loss: Callable[[PyTree], Array] = generic_loss,
    gradient_error: float = 1e-3,
    factor: int | tuple[int, ...] = 4,
    coarse: str | tuple[str, ...] = _RULES_TO_TRY,
    cycles: Cycles | None = None,
    target: str | None = None,
) -> Plan:
    """Measure how many cycles a network needs, and model what they would take on more devices.

    It runs on one device, and compiles four gradients for each rule. Give it trained weights if
    you have them: fresh ones need fewer cycles, and flatter MGRIT. It does not model `Chunks` or
    `Newton`. A hierarchy can use only as many devices as its coarsest level has steps, so try a
    shallower one too, such as `factor=(4, 4)`.

    Args:
        step, params, u0, t_final, times: as for `solve`. Axis 0 of `u0` is the batch, which a
            pipeline splits if the step lets it.
        loss: a scalar function of the final state; by default a squared distance.
        gradient_error: the relative error of the weights' gradient to reach, in the 2-norm.
        factor: as for `MGRIT`.
        coarse: the coarse rules to try.
        cycles: the forward and adjoint cycles of each rule, such as `Plan.cycles` of a smaller
            network, in place of trying `coarse`. Then a `jax.ShapeDtypeStruct` may stand for any
            array, and if one does, a layer's time is modelled.
        target: "h100" or "cpu", to model a layer's time on that device rather than time it here.
    """
    trials = Trials(step, params, u0, t_final, loss, times)
    return _plan(trials, gradient_error, factor, coarse, cycles, target)


def plan_scan(
    f: ScanBody,
    init: PyTree,
    xs: PyTree,
    *,
    reverse: bool = False,
    loss: Callable[[PyTree], Array] = generic_loss,
    gradient_error: float = 1e-3,
    factor: int | tuple[int, ...] = 4,
    coarse: str | tuple[str, ...] = _RULES_TO_TRY,
    cycles: Cycles | None = None,
    target: str | None = None,
) -> Plan:
    """`plan` for a `scan` over layers whose weights are `xs`. `loss` is given `(carry, ys)`."""
    trials = ScanTrials(f, xs, init, None, loss, reverse=reverse)
    return _plan(trials, gradient_error, factor, coarse, cycles, target)


def _plan(
    trials: Trials,
    gradient_error: float,
    factor: int | tuple[int, ...],
    coarse: str | tuple[str, ...],
    given: Cycles | None,
    target: str | None,
) -> Plan:
    if options.tolerance("gradient_error", gradient_error) == 0:
        raise ValueError("gradient_error must be above 0.")
    rules = options.per_level("coarse", coarse, lambda x: options.one_of("coarse", x, RULES))
    cycles = {} if given is None else _checked(given)
    solvers = {
        rule: MGRIT(factor, coarse=rule, rtol=0, on_failure="ignore")
        for rule in cycles or (rules if isinstance(rules, tuple) else [rules])
    }
    shape = first_shape(**trials.arrays)
    if shape and not cycles:
        raise TypeError(
            f"{shape} is a ShapeDtypeStruct, but counting cycles needs values. Give arrays, or "
            "give the counts, such as cycles={'sum': (3, 3)}."
        )

    def look(params: PyTree, *others: PyTree) -> tuple[Workload, bool, int]:
        problem = trials.pose(params, *others)
        if not any(is_continuous(jax.typeof(x)) for x in jax.tree.leaves(params)):
            raise ValueError(
                f"plan measures the gradient of {trials.names[0]}, which holds no floats."
            )
        batch, ys = problem.workload.examples, problem.traced.body.output_types.ys
        if batch > 1 and problem.step.coupling(problem.operands, ys, 2):
            batch = 1
        return problem.workload, cost.batches_layers(problem.workload), batch

    workload, vectorize, batch = inspected(look, *trials.arrays.values(), target=target)
    cycles = cycles or {rule: trials.cycles(x, gradient_error) for rule, x in solvers.items()}
    priced_for = workload.device_kind or workload.platform if shape or target else None
    if priced_for:
        times = _modelled_times(workload, vectorize)
    else:
        times = trials.layer_times(workload.depth, vectorize)

    def forecast(devices: int) -> Forecast:
        model = Model(dataclasses.replace(workload, devices=devices), times)
        mgrit = [model.mgrit(solvers[rule], count) for rule, count in cycles.items() if count]
        if devices > 1 and (count := cycles.get("sum")):  # "spread" has the same iterates
            mgrit.append(model.mgrit(dataclasses.replace(solvers["sum"], coarse="spread"), count))
        return Forecast(devices, model.serial(), model.pipeline(batch), min(mgrit, default=None))

    forecasts = tuple(map(forecast, _DEVICE_COUNTS))
    return Plan(gradient_error, cycles, forecasts, given is None, priced_for)


def _checked(cycles: Any) -> dict[str, tuple[int, int] | None]:
    def pair(counts: Any) -> tuple[int, int]:
        if not isinstance(counts, tuple | list) or len(counts) != 2:
            raise TypeError(f"cycles needs a pair (forward, adjoint) for a rule, not {counts!r}.")
        forward, adjoint = (options.whole_number("A count in cycles", n, 0) for n in counts)
        return forward, adjoint

    if not (isinstance(cycles, Mapping) and cycles):
        raise TypeError(f"cycles must be a mapping such as {{'sum': (3, 3)}}, not {cycles!r}.")
    return {
        options.one_of("A rule in cycles", rule, RULES): None if counts is None else pair(counts)
        for rule, counts in cycles.items()
    }


def _modelled_times(workload: Workload, vectorize: bool) -> LayerTimes:
    """Each of a layer's two derivatives is taken to cost what the layer does."""
    price = cost.prices(workload)
    alone = price.dependent + price.evaluation
    batched = price.evaluation if vectorize else alone
    return LayerTimes(alone, alone, batched, batched)


@dataclasses.dataclass(frozen=True)
class Model:
    """Counted steps, priced at the times of a layer and a nominal interconnect."""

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
