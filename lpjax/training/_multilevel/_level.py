"""The compiled operations of MG/Opt on the network of one depth."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from lpjax.solvers import solve, value_and_grad
from lpjax.training._multilevel._hierarchy import Network
from lpjax.training._multilevel._transfer import resize_like, restrict_gradient
from lpjax.training._network import forward
from lpjax.training._placement import Placement
from lpjax.training._task import measure
from lpjax.training._update import Metrics, Recipe, _diagnostics, _keep_frozen


class Batch(NamedTuple):
    """What stays fixed through a cycle, so that the objective depends on the weights alone."""

    statistics: Any
    key: Array
    inputs: Array
    labels: Array


class Tilt(NamedTuple):
    """The term `slope · (params - origin)`, which a coarse objective takes off its loss."""

    slope: Any
    origin: Any

    def at(self, params: Any) -> Array:
        return optax.tree.vdot(self.slope, optax.tree.sub(params, self.origin))


class Evaluation(NamedTuple):
    """A level's objective and its gradient, with what the passes left behind."""

    value: Array
    grad: Any
    statistics: Any
    metrics: Metrics


class Level:
    """Each operation is compiled on its own, so a cycle holds one copy of the solver's gradient."""

    def __init__(self, network: Network, recipe: Recipe, interpolation: str) -> None:
        self.network, self._recipe, self._interpolation = network, recipe, interpolation
        self._optimizer = optax.with_extra_args_support(recipe.optimizer)
        self._placement = Placement.of(recipe.solver, recipe.adjoint)
        self.evaluate = self._compiled(self._evaluate)
        self.update = self._compiled(self._update)
        self.attempt = self._compiled(self._attempt)
        self.restrict = self._compiled(self._restrict)
        self.prolong = self._compiled(self._prolong)
        self._subtract = self._compiled(optax.tree.sub)

    def start(self, params: Any) -> optax.OptState:
        """Return the optimiser's first state, placed as its later ones will be."""
        layout = self._placement.layout(jax.eval_shape(self._optimizer.init, params))
        return jax.jit(self._optimizer.init, out_shardings=layout)(params)

    def cohere(self, params: Any, wanted: Any, batch: Batch) -> tuple[Evaluation, Tilt]:
        """Return the tilt that gives the gradient `wanted` at `params`, after the result there."""
        flat = Tilt(self._subtract(params, params), params)  # None would be compiled for anew.
        plain = self.evaluate(params, flat, batch)
        return plain._replace(grad=wanted), Tilt(self._subtract(plain.grad, wanted), params)

    def _objective(
        self, params: Any, tilt: Tilt | None, batch: Batch, *, solve: Any = solve
    ) -> tuple[Array, Any]:
        recipe, model = self._recipe, self.network.model
        solvers = {"solver": recipe.solver, "adjoint": recipe.adjoint, "solve": solve}
        outputs, statistics = forward(
            model, params, batch.statistics, batch.inputs, batch.key, **solvers
        )
        losses, correct = measure(recipe.task, outputs, batch.labels)
        value = losses.mean() + model.penalty(
            params, tikhonov=recipe.tikhonov, time_derivative=recipe.time_derivative
        )
        accuracy = None if correct is None else correct.mean()
        return value if tilt is None else value - tilt.at(params), (accuracy, statistics)

    def _evaluate(self, params: Any, tilt: Tilt | None, batch: Batch) -> Evaluation:
        result = value_and_grad(self._objective, has_aux=True)(params, tilt, batch)
        accuracy, statistics = result.aux
        metrics = {
            "loss": result.value,
            "accuracy": accuracy,
            **_diagnostics("forward", result.forward),
            **_diagnostics("adjoint", result.adjoint),
        }
        return Evaluation(result.value, result.grad, statistics, metrics)

    def _update(
        self, params: Any, state: optax.OptState, here: Evaluation, tilt: Tilt | None, batch: Batch
    ) -> tuple[Any, optax.OptState]:
        def value_fn(params: Any) -> Array:
            return self._objective(params, tilt, batch)[0]

        updates, state = self._optimizer.update(
            here.grad, state, params, value=here.value, grad=here.grad, value_fn=value_fn
        )
        return _keep_frozen(self.network.model, params, optax.apply_updates(params, updates)), state

    def _attempt(
        self, params: Any, direction: Any, size: float, tilt: Tilt | None, batch: Batch
    ) -> tuple[Any, Array]:
        moved = optax.tree.add_scale(params, size, direction)
        return moved, self._objective(moved, tilt, batch)[0]

    def _restrict(self, params: Any, gradient: Any, batch: Batch) -> tuple[Any, Any, Batch]:
        """Bring a finer level's weights, gradient and statistics to this one."""
        like = self.network.params, self.network.statistics
        params, statistics = resize_like((params, batch.statistics), like, self._interpolation)
        gradient = restrict_gradient(gradient, self.network.params, self._interpolation)
        return params, gradient, batch._replace(statistics=statistics)

    def _prolong(self, start: Any, end: Any, gradient: Any) -> tuple[Any, Array]:
        """Bring a coarser level's progress to this one. Also return the slope along it."""
        change = optax.tree.sub(end, start)
        direction = resize_like(change, self.network.params, self._interpolation)
        return direction, optax.tree.vdot(gradient, direction)

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def laid_out(*args: Any) -> Any:
            result = function(*args)
            return jax.lax.with_sharding_constraint(result, self._placement.layout(result))

        return jax.jit(function if self._placement.mesh is None else laid_out)
