"""Deep networks and long recurrences, each as the gradient that is to be compared."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

import lpjax
from lpjax.benchmark._cases import accelerator_cases
from lpjax.benchmark._measure import Case
from lpjax.benchmark._networks import Params, loss
from lpjax.benchmark._recurrences import RECURRENCES, Recurrence

Loss = Callable[[Params, Array], Array]
UNROLLS = (1, 8, 32)
SOLVERS = {"Serial": lpjax.Serial(), "Auto": lpjax.Auto()}


class Task(NamedTuple):
    prepare: Callable[[], tuple[str, Params, Any]]  # a description, the weights and the input
    scanned: Callable[[int], Loss]  # given an `unroll`
    solved: Callable[[lpjax.Solver], Loss]


def tasks() -> dict[str, Task]:
    networks = {case.name: _of_network(case) for case in accelerator_cases()}
    return networks | {name: _of_recurrence(x) for name, x in RECURRENCES.items()}


def _of_network(case: Case) -> Task:
    network = case.network

    def prepare() -> tuple[str, Params, Any]:
        if case.trained:
            return f"{network}, trained", network.trained_weights(), network.inputs()
        return f"{network}, fresh", network.fresh_weights(), network.inputs()

    return Task(prepare, lambda n: loss(network.scanned(n)), lambda x: loss(network.solved(x)))


def _of_recurrence(recurrence: Recurrence) -> Task:
    def prepare() -> tuple[str, Params, Any]:
        series = recurrence.series()
        title = f"{recurrence.title}, {recurrence.steps:,} steps of {series.source}"
        (values,) = series.windows(1, recurrence.steps + 1)
        return title, recurrence.trained_weights(series), jnp.asarray(values)

    return Task(
        prepare,
        lambda n: partial(recurrence.loss, partial(lax.scan, unroll=n)),
        lambda solver: partial(recurrence.loss, partial(lpjax.scan, solver=solver)),
    )
