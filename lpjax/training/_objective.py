"""What training minimises on one batch, and its gradient."""

import dataclasses
import functools
import math
import warnings
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lpjax import layers
from lpjax.solvers import Auto, Gradient, Serial, Solver
from lpjax.solvers.internal import checked_solvers, warm_value, watched_gradient
from lpjax.training._modules._base import Module
from lpjax.training._placement import DATA_AXIS, Placement
from lpjax.training._scoring import score
from lpjax.training._stacks import Stacks, leaf_name
from lpjax.training._state import State
from lpjax.training._task import Labels, Task

Metrics = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that is fixed in an update."""

    model: Any
    optimizer: optax.GradientTransformation
    task: Task
    solver: Solver
    adjoint: Solver
    warm_start: bool = False
    tikhonov: float = 0.0
    time_derivative: float = 0.0
    compute_dtype: Any = None
    reset_every: int = 100
    stacks: Stacks | None = None

    def __post_init__(self) -> None:
        checked_solvers(self.solver, self.adjoint)
        for name in ("tikhonov", "time_derivative"):
            if (
                isinstance(weight := getattr(self, name), Real)
                and not 0 <= float(weight) < math.inf
            ):
                raise ValueError(f"{name} must be a finite number of at least 0, got {weight!r}")
        if self.compute_dtype is not None and not jnp.issubdtype(self.compute_dtype, jnp.floating):
            raise ValueError(
                f"compute_dtype must be one such as jnp.bfloat16, not {self.compute_dtype!r}."
            )

    @property
    def placement(self) -> Placement:
        return dataclasses.replace(Placement.of(self.solver, self.adjoint), stacks=self.stacks)

    @property
    def needs_stacks(self) -> bool:
        is_penalised = isinstance(self.model, Module) and self.time_derivative != 0
        return is_penalised or self.placement.mesh is not None


class Batch(NamedTuple):
    """What stays fixed through a step, so that the objective depends on the weights alone."""

    statistics: Any
    key: Array
    inputs: Any
    labels: Labels
    warm_start: Gradient | None = None


class Evaluation(NamedTuple):
    """The objective and its gradient, with what the passes left behind."""

    value: Array
    grad: Any
    statistics: Any
    metrics: Metrics
    warm_start: Gradient | None


def begin_step(recipe: Recipe, state: State) -> tuple[Any, Array]:
    """Return the statistics and the random key of the step that follows `state`.

    Resetting only now leaves results and checkpoints with the statistics that were validated.
    """
    statistics, key = state.statistics, jax.random.fold_in(state.key, state.step)
    if hasattr(recipe.model, "reset_state"):
        due = (state.step > 0) & (state.step % recipe.reset_every == 0)
        fresh = recipe.model.reset_state(statistics)
        statistics = jax.tree.map(functools.partial(jnp.where, due), fresh, statistics)
    return statistics, key


def objective(recipe: Recipe, params: Any, batch: Batch) -> Array:
    """The mean loss plus the penalties, by a forward pass alone."""
    solvers = recipe.solver, recipe.adjoint
    return warm_value(lambda: _loss(recipe, batch, params)[0], solvers, batch.warm_start)


def differentiate(recipe: Recipe, params: Any, batch: Batch) -> Evaluation:
    """The same with its gradient, and the diagnostics of both passes."""
    loss, solvers = functools.partial(_loss, recipe, batch), (recipe.solver, recipe.adjoint)
    gradient, forward, adjoint, used = watched_gradient(loss, params, solvers, batch.warm_start)
    _check_effects(recipe, used, gradient)
    metrics, statistics = gradient.aux
    for name, worst in ("forward", forward), ("adjoint", adjoint):
        metrics |= {f"{name}_{field}": x for field, x in worst._asdict().items()}
    guess = _as_guess(gradient) if recipe.warm_start else None
    return Evaluation(gradient.value, gradient.grad, statistics, metrics, guess)


def _loss(recipe: Recipe, batch: Batch, params: Any) -> tuple[Array, Any]:
    means, statistics = score(
        recipe.model,
        recipe.task,
        (params, batch.statistics),
        (batch.inputs, batch.labels),
        batch.key,
        recipe.compute_dtype,
        solver=recipe.solver,
        adjoint=recipe.adjoint,
    )
    metrics = {name: mean.value for name, mean in means.items()}
    metrics["loss"] += _penalty(recipe, params)
    return metrics["loss"], (metrics, statistics)


def _penalty(recipe: Recipe, params: Any) -> Array:
    weight = recipe.time_derivative
    total = recipe.model.penalty(params, tikhonov=recipe.tikhonov, time_derivative=weight)
    if not isinstance(recipe.model, Module) or weight == 0:
        return total
    dts = dict(recipe.stacks or ())
    leaves = ((x, dts[leaf_name(path)]) for path, x in jax.tree.leaves_with_path(params))
    if not (terms := [layers.time_derivative(x, dt) for x, dt in leaves if dt is not None]):
        raise ValueError(
            "time_derivative has no effect, because no solve steps through stacked weights. Keep "
            "them in one array with the layers on axis 0, as nnx.vmap makes, and not in a list."
        )
    if any(dt is not None and math.isnan(dt) for dt in dts.values()):
        raise ValueError(
            "time_derivative needs equal steps of a known size. Give t_final as a Python number."
        )
    return total + weight * sum(terms)


def _check_effects(recipe: Recipe, used: list[tuple[Solver, Solver]], gradient: Gradient) -> None:
    """Raise if the model's solves, which took the solvers `used`, ignore one of the options."""
    for n, (name, wanted) in enumerate([("solver", recipe.solver), ("adjoint", recipe.adjoint)]):
        # A `Model` is handed the solver, and may pass on a changed copy.
        is_taken = any(
            x == wanted or (type(x) is type(wanted) and not isinstance(recipe.model, Module))
            for x in (pair[n] for pair in used)
        )
        # The two plain solvers ask for nothing that needs a solve, unless it is to split layers.
        place: dict[str, Any] = {"mesh": wanted.mesh, "axis": wanted.axis}
        is_kept_anyway = wanted == Auto(**place) or (
            wanted == Serial(**place) and all(isinstance(pair[n], Serial) for pair in used)
        )
        if wanted.mesh is not None and wanted.axis != DATA_AXIS:
            is_kept_anyway &= wanted.mesh.shape[wanted.axis] == 1
        if not (is_taken or is_kept_anyway):
            raise ValueError(
                f"{name}={type(wanted).__name__}(...) has no effect, because "
                + (
                    "every solve in the model names its own solver. Remove one of the two."
                    if used
                    else "the model makes no solve. Use lpjax.scan, lpjax.solve, lpjax.flax or "
                    "models.Stack for its long chains."
                )
            )
    if recipe.warm_start and not gradient.forward:
        if isinstance(recipe.model, Module):
            raise ValueError(
                "warm_start has no effect, because the model makes no solve outside a jit, vmap "
                "or loop. An Equinox module runs inside a vmap."
            )
        warnings.warn("warm_start has no effect, because the model makes no solve.", stacklevel=2)


def _as_guess(gradient: Gradient) -> Gradient:
    """Drop what the next solves do not read, above all the gradient and the saved states."""
    unread: dict[str, Any] = dict.fromkeys(
        ("states", "iterations", "residuals", "residual", "converged", "status")
    )
    forward, adjoint = (
        tuple(dataclasses.replace(solution, **unread) for solution in solutions)
        for solutions in (gradient.forward, gradient.adjoint)
    )
    nothing: Any = None
    return Gradient(nothing, None, None, forward, adjoint)
