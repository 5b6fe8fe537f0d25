"""Training by an optax optimiser."""

from typing import Any

import optax

from lpjax.data import Dataset
from lpjax.models import Model
from lpjax.solvers import Auto, Solver
from lpjax.training._fit import Plan, fit
from lpjax.training._history import Trained
from lpjax.training._objective import Recipe
from lpjax.training._state import Start
from lpjax.training._storage._run import Run


def train(
    model: Model,
    dataset: Dataset,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    batch_size: int | None = None,
    solver: Solver = Auto(),
    adjoint: Solver | None = None,
    warm_start: bool = False,
    tikhonov: float = 0.0,
    time_derivative: float = 0.0,
    validate_every: int = 100,
    checkpoint_every: int | None = None,
    seed: int = 0,
    params: Any = None,
    state: Any = None,
    run: Run | None = None,
    progress: bool = True,
) -> Trained:
    """Fit `model` to `dataset`, by the cross-entropy or, for "values", the mean squared error.

    Args:
        model: The network. One without statistics needs only `init`, `apply` and `penalty`.
            A graph with `Cost` nodes is refused, since they would not be counted.
        dataset: Its training and validation examples.
        optimizer: Any optax optimiser that needs only the gradient and the weights.
        steps: The number of updates, with those that a resumed run has made already.
        batch_size: The examples per update. None takes them all, always in the same order.
        solver: The solver of the forward pass. With a mesh, each stack is sharded by layer, and
            the batch over the axis "data" if there is one.
        adjoint: The solver of the backward pass; by default `solver`.
        warm_start: Start both solves from the previous step's states. It pays with
            `batch_size=None`, where they belong to the same examples.
        tikhonov: The weight of the penalty on the size of the weights.
        time_derivative: The weight of the penalty on their change from layer to layer.
        validate_every: The steps between validations. The last step is always validated.
        checkpoint_every: The steps between `run`'s checkpoints; by default `validate_every`.
            The last step is always saved, and so is one that Ctrl-C or SIGTERM ends the run at.
        seed: Decides the first weights, the order of the examples and the random draws.
        params: Weights to start from, in place of random float32 ones. Their dtype is kept.
        state: Statistics to start from, in place of `model.init_state`'s.
        run: A folder for the metrics, the checkpoints and the summary. If it resumes, its
            checkpoint takes the place of `params` and `state`, and other data give a warning.
        progress: Show a progress bar on standard error.

    Returns:
        The pair of the trained weights and a `Record` of each step. Its `.state` holds the
        statistics.

    Raises:
        FloatingPointError: The loss or the weights stopped being finite. They are not saved.
        OSError: `run` cannot be written. Its last checkpoint is intact.
    """
    plan = Plan(steps, batch_size, validate_every, checkpoint_every, progress)
    solvers, penalties = (solver, adjoint or solver), (tikhonov, time_derivative)
    recipe = Recipe(model, optimizer, dataset.train.task, *solvers, warm_start, *penalties)
    start = Start(model, optimizer, dataset.train.inputs.shape[1:], seed, params, state)
    return fit(recipe, start, dataset, plan, run)
