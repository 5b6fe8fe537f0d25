"""Deep networks and long recurrences, each as the gradient that is to be compared."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax.benchmark._cases import accelerator_cases
from lpjax.benchmark._networks import T_FINAL, Network, Params, loss, misfit
from lpjax.benchmark._recurrences import RECURRENCES, Recurrence
from lpjax.solvers import Solver, value_and_grad


class Result(NamedTuple):
    """The reports are those of the forward and the adjoint pass. A scan has none."""

    value: Array
    gradient: Params
    iterations: tuple[Array, ...] = ()
    converged: tuple[Array, ...] = ()


class Task(NamedTuple):
    prepare: Callable[[], tuple[str, Params, Array]]  # a description, the weights and the input
    scanned: Callable[[int], Callable[[Params, Array], Array]]  # the loss, given an `unroll`
    solved: Callable[[Solver], Callable[..., Array]]  # the same for `value_and_grad`

    def by(self, method: int | Solver) -> Callable[[Params, Array], Result]:
        """A number stands for `lax.scan` with that `unroll`."""

        def gradient(params: Params, inputs: Array) -> Result:
            if isinstance(method, int):
                return Result(*jax.value_and_grad(self.scanned(method))(params, inputs))
            found = value_and_grad(self.solved(method))(params, inputs)
            reports = [(x.iterations, x.converged) for x in (*found.forward, *found.adjoint)]
            return Result(found.value, found.grad, *zip(*reports, strict=True))

        return gradient

    def true_gradient(self, params: Params, inputs: Array) -> Params:
        """By `lax.scan` in float64, since over so many steps its float32 result is rough too."""
        with jax.enable_x64(True):
            gradient = jax.jit(self.by(1))(*jax.tree.map(_widened, (params, inputs))).gradient
            return jax.tree.map(np.asarray, gradient)


def tasks() -> dict[str, Task]:
    """The most telling come first."""
    *narrow, wide = ((x.name, of_network(x.network, x.trained)) for x in accelerator_cases())
    return dict([*narrow, *((k, of_recurrence(x)) for k, x in RECURRENCES.items()), wide])


def of_network(network: Network, is_trained: bool) -> Task:
    def prepare() -> tuple[str, Params, Array]:
        if is_trained:
            return f"{network}, trained", network.trained_weights(), network.inputs()
        return f"{network}, fresh", network.fresh_weights(), network.inputs()

    def solved(solver: Solver) -> Callable[..., Array]:
        return lambda params, u0, solve: misfit(
            solve(network.step, params, u0, t_final=T_FINAL, solver=solver).final, u0
        )

    return Task(prepare, lambda unroll: loss(network.scanned(unroll)), solved)


def of_recurrence(recurrence: Recurrence) -> Task:
    def prepare() -> tuple[str, Params, Array]:
        series = recurrence.series()
        title = f"{recurrence.title}, {recurrence.steps:,} steps of {series.source}"
        (values,) = series.windows(1, recurrence.steps + 1)
        return title, recurrence.trained_weights(series), jnp.asarray(values)

    def scanned(unroll: int) -> Callable[[Params, Array], Array]:
        def of(params: Params, values: Array) -> Array:
            def scan(body: Any, start: Any, xs: Any) -> tuple[Any, Any]:
                dtype = jnp.result_type(*params.values())
                start = jax.tree.map(lambda x: x.astype(dtype), start)
                return lax.scan(body, start, xs, unroll=unroll)

            return recurrence.loss(scan, params, values)

        return of

    def solved(solver: Solver) -> Callable[..., Array]:
        return lambda params, x, scan: recurrence.loss(partial(scan, solver=solver), params, x)

    return Task(prepare, scanned, solved)


def _widened(x: Array) -> Array:
    return jnp.asarray(x, jnp.float64 if jnp.issubdtype(x.dtype, jnp.floating) else None)
