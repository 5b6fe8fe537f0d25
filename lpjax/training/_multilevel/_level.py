"""The compiled operations of MG/Opt on the network of one depth."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from lpjax.training._multilevel._hierarchy import Network
from lpjax.training._multilevel._transfer import resize_like, restrict_gradient
from lpjax.training._objective import (
    Batch,
    Evaluation,
    Recipe,
    begin_step,
    differentiate,
    objective,
)
from lpjax.training._optimize import optimized


class Tilt(NamedTuple):
    """The term `slope · (params - origin)`, which a coarse objective takes off its loss."""

    slope: Any
    origin: Any

    def at(self, params: Any) -> Array:
        return optax.tree.vdot(self.slope, optax.tree.sub(params, self.origin))


class Level:
    """Each operation is compiled on its own, so a cycle holds one copy of the solver's gradient."""

    def __init__(self, network: Network, recipe: Recipe, interpolation: str) -> None:
        self.network, self._recipe, self._interpolation = network, recipe, interpolation
        self._placement = recipe.placement
        self.begin_step = self._compiled(lambda state: begin_step(recipe, state))
        self.evaluate = self._compiled(self._evaluate)
        self.update = self._compiled(self._update, donated=(1,))  # A cycle reuses the weights.
        self.attempt = self._compiled(self._attempt)
        self.restrict = self._compiled(self._restrict)
        self.prolong = self._compiled(self._prolong)
        self._subtract = self._compiled(optax.tree.sub)

    def cohere(self, params: Any, wanted: Any, batch: Batch) -> tuple[Evaluation, Tilt]:
        """Return the tilt that gives the gradient `wanted` at `params`, after the result there."""
        flat = Tilt(self._subtract(params, params), params)  # None would be compiled for anew.
        plain = self.evaluate(params, flat, batch)
        return plain._replace(grad=wanted), Tilt(self._subtract(plain.grad, wanted), params)

    def _objective(self, params: Any, tilt: Tilt | None, batch: Batch) -> Array:
        value = objective(self._recipe, params, batch)
        return value if tilt is None else value - tilt.at(params)

    def _evaluate(self, params: Any, tilt: Tilt | None, batch: Batch) -> Evaluation:
        plain = differentiate(self._recipe, params, batch)
        if tilt is None:
            return plain
        grad = optax.tree.sub(plain.grad, tilt.slope)
        return plain._replace(value=plain.value - tilt.at(params), grad=grad)

    def _update(
        self, params: Any, state: optax.OptState, here: Evaluation, tilt: Tilt | None, batch: Batch
    ) -> tuple[Any, optax.OptState]:
        def value_fn(params: Any) -> Array:
            return self._objective(params, tilt, batch)

        model, optimizer = self._recipe.model, self._recipe.optimizer
        return optimized(model, optimizer, params, state, (here.value, here.grad), value_fn)

    def _attempt(
        self, params: Any, direction: Any, size: float, tilt: Tilt | None, batch: Batch
    ) -> tuple[Any, Array]:
        moved = optax.tree.add_scale(params, size, direction)
        return moved, self._objective(moved, tilt, batch)

    def _restrict(self, params: Any, gradient: Any, batch: Batch) -> tuple[Any, Any, Batch]:
        """Bring a finer level's weights, gradient and statistics to this one."""
        like = self.network.params, self.network.statistics
        params, statistics = resize_like((params, batch.statistics), like, self._interpolation)
        gradient = restrict_gradient(gradient, self.network.params, self._interpolation)
        return params, gradient, batch._replace(statistics=statistics, warm_start=None)

    def _prolong(self, start: Any, end: Any, gradient: Any) -> tuple[Any, Array]:
        """Bring a coarser level's progress to this one. Also return the slope along it."""
        change = optax.tree.sub(end, start)
        direction = resize_like(change, self.network.params, self._interpolation)
        return direction, optax.tree.vdot(gradient, direction)

    def _compiled(
        self, function: Callable[..., Any], donated: tuple[int, ...] = ()
    ) -> Callable[..., Any]:
        @functools.wraps(function)
        def laid_out(*args: Any) -> Any:
            result = function(*args)
            return jax.lax.with_sharding_constraint(result, self._placement.layout(result))

        return jax.jit(
            function if self._placement.mesh is None else laid_out, donate_argnums=donated
        )
