"""Timing one gradient by each contender, against the best scan in the same run."""

import dataclasses
import random
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from lpjax.benchmark._networks import T_FINAL, Network, Params, loss, misfit
from lpjax.solvers import MGRIT, Solver, value_and_grad
from lpjax.solvers.internal import relative_error

_FEWEST_ROUNDS = 7
_MOST_ROUNDS = 200


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    network: Network
    solvers: Mapping[str, Solver]
    unrolls: tuple[int, ...] = (1, 4, 8)
    trained: bool = True


@dataclasses.dataclass(frozen=True)
class Row:
    """One contender on one set of weights."""

    case: str
    network: str
    weights: str
    method: str
    seconds: float
    ratio: float  # of the time to that of the fastest scan
    gradient_error: float  # relative to the scan's gradient, in the 2-norm
    compile_seconds: float  # tracing included
    temporary_bytes: int  # on one device, beside arguments and results
    cycles: tuple[int, int] | None = None  # forward and adjoint
    finished_serially: bool = False


class Compiled:
    """A compiled function, with what it cost to compile and what it needs to run."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        start = time.perf_counter()
        self.run = jax.jit(function).lower(*arguments).compile()
        self.compile_seconds = time.perf_counter() - start
        memory: Any = self.run.memory_analysis()
        self.temporary_bytes = int(memory.temp_size_in_bytes)


class Program(Compiled):
    """The compiled gradient of a network."""

    def __init__(self, forward: Any, solver: Solver | None, params: Params, u0: Array) -> None:
        self.solver = solver
        super().__init__(jax.grad(loss(forward)), *self.place(params, u0))

    def place(self, params: Params, u0: Array) -> tuple[Params, Array]:
        if self.solver is None or (mesh := self.solver.mesh) is None:
            return params, u0
        by_layer = NamedSharding(mesh, PartitionSpec(self.solver.axis))
        everywhere = NamedSharding(mesh, PartitionSpec())
        return jax.device_put(params, by_layer), jax.device_put(u0, everywhere)


def measure(case: Case, seconds: float) -> list[Row]:
    """The rows for fresh and then trained weights, each set timed for about `seconds`."""
    network = case.network
    with jax.enable_x64(network.dtype == "float64"):
        u0, fresh = network.inputs(), network.fresh_weights()
        scans = {
            f"scan, unroll={n}": Program(network.scanned(n), None, fresh, u0) for n in case.unrolls
        }
        ours = {
            name: Program(network.solved(solver), solver, fresh, u0)
            for name, solver in case.solvers.items()
        }
        counters = {
            name: _cycle_counter(network, solver)
            for name, solver in case.solvers.items()
            if isinstance(solver, MGRIT)
        }
        rows = []
        for weights in ("fresh", "trained") if case.trained else ("fresh",):
            params = fresh if weights == "fresh" else network.trained_weights()
            times, gradients = time_in_turns(scans | ours, params, u0, seconds)
            best = min(scans, key=times.__getitem__)
            rows += [
                Row(
                    case.name,
                    str(network),
                    weights,
                    name,
                    times[name],
                    times[name] / times[best],
                    relative_error(gradients[name], gradients[best]),
                    program.compile_seconds,
                    program.temporary_bytes,
                    *(counters[name](*program.place(params, u0)) if name in counters else ()),
                )
                for name, program in ({best: scans[best]} | ours).items()
            ]
    return rows


def time_in_turns(
    programs: Mapping[str, Program], params: Params, u0: Array, seconds: float
) -> tuple[dict[str, float], dict[str, Params]]:
    """Each program's median time, and its result."""
    calls = {name: partial(p.run, *p.place(params, u0)) for name, p in programs.items()}
    samples, results = sample_in_turns(calls, seconds)
    return {name: statistics.median(times) for name, times in samples.items()}, results


def sample_in_turns(
    calls: Mapping[str, Callable[[], Any]], seconds: float, most_rounds: int = _MOST_ROUNDS
) -> tuple[dict[str, list[float]], dict[str, Any]]:
    """Each call's time in each round, and its result. Taking turns cancels the machine's drift."""
    results = {name: jax.device_get(call()) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    # A program runs slower after one that freed much memory, so the order must not be fixed.
    shuffler = random.Random(0)
    deadline = time.perf_counter() + seconds
    for turn in range(most_rounds):
        if turn >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for name in shuffler.sample(list(calls), len(calls)):
            start = time.perf_counter()
            jax.block_until_ready(calls[name]())
            samples[name].append(time.perf_counter() - start)
    return samples, results


def _cycle_counter(
    network: Network, solver: MGRIT
) -> Callable[[Params, Array], tuple[tuple[int, int], bool]]:
    """Counts come from a second program, so that the timed one is a plain `jax.grad`."""
    if solver.rtol == 0 and solver.on_failure == "ignore":
        return lambda params, u0: ((solver.max_iterations,) * 2, False)

    def reported_loss(params: Params, u0: Array, solve: Any) -> Array:
        return misfit(solve(network.step, params, u0, t_final=T_FINAL, solver=solver).final, u0)

    evaluate = jax.jit(value_and_grad(reported_loss))

    def count(params: Params, u0: Array) -> tuple[tuple[int, int], bool]:
        result = evaluate(params, u0)
        (forward,), (adjoint,) = result.forward, result.adjoint
        failed = solver.on_failure == "serial" and not (forward.converged and adjoint.converged)
        return (int(forward.iterations), int(adjoint.iterations)), failed

    return count
