"""Whether each solver converges to the true gradient in the device's own arithmetic."""

import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from lpjax.benchmark._accelerator.tasks import Task, of_network, of_recurrence
from lpjax.benchmark._networks import Network
from lpjax.benchmark._recurrences import gru
from lpjax.solvers import MGRIT, Chunks, Newton, Serial, Solver
from lpjax.solvers.internal import core_count, relative_error


class Check(NamedTuple):
    """Iterations run with their fallback off, or it would pass the check for them."""

    task: str
    solver: Solver
    precision: str | None = None  # of products
    most_error: float = 1e-4


def small_tasks() -> dict[str, Task]:
    return {
        "ResNet": of_network(Network(512, (16, 16)), is_trained=False),
        "GRU": of_recurrence(dataclasses.replace(gru(16), steps=2048, training_steps=20)),
    }


def checks() -> dict[str, Check]:
    cycles, chunks = MGRIT(8, on_failure="ignore"), Chunks(16, on_failure="ignore")
    return {
        "Serial": Check("ResNet", Serial(), "highest"),
        "Serial, split": Check("GRU", Serial(split=True)),
        "MGRIT": Check("ResNet", cycles),
        "Newton": Check("ResNet", Newton(on_failure="ignore")),
        "Newton, intervals": Check("GRU", Newton(on_failure="ignore", interval=8)),
        "Chunks": Check("GRU", chunks),
        "MGRIT, rounded products": Check("ResNet", cycles, "tensorfloat32", 1e-2),
        "Chunks, rounded products": Check("GRU", chunks, "tensorfloat32", 1e-2),
    }


def compiled_together(lowered: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    with ThreadPoolExecutor(core_count()) as pool:
        return dict(zip(lowered, pool.map(lambda x: x.compile(), lowered.values()), strict=True))


def run_checks() -> Iterator[dict[str, Any]]:
    tasks, wanted, lowered = small_tasks(), checks(), {}
    arguments = {name: task.prepare()[1:] for name, task in tasks.items()}
    truths = {name: task.true_gradient(*arguments[name]) for name, task in tasks.items()}
    for name, (task, solver, precision, _) in wanted.items():
        with jax.default_matmul_precision(precision):
            lowered[name] = jax.jit(tasks[task].by(solver)).lower(*arguments[task])
    for name, program in compiled_together(lowered).items():
        task, solver, _, most_error = wanted[name]
        result = program(*arguments[task])
        error = relative_error(result.gradient, truths[task])
        has_iterated = isinstance(solver, Serial) or all(result.iterations)
        passed = bool(has_iterated and all(result.converged) and error <= most_error)
        iterations = list(map(int, result.iterations))
        yield {"check": name, "iterations": iterations, "gradient_error": error, "passed": passed}
