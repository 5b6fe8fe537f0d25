"""Training by an optax optimiser."""

from collections.abc import Mapping, Sequence
from typing import Any

import optax

from lpjax.solvers import Auto, Solver
from lpjax.training._callbacks import Callback
from lpjax.training._feed import Data
from lpjax.training._fit import fit
from lpjax.training._history import Trained
from lpjax.training._modules import as_model
from lpjax.training._modules._base import weightless
from lpjax.training._network import example_of
from lpjax.training._objective import Recipe
from lpjax.training._optimize import checked_optimizer
from lpjax.training._plan import Plan
from lpjax.training._state import Start
from lpjax.training._storage._run import Run
from lpjax.training._task import Measure, Task


def train(
    model: Any,
    dataset: Any,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    batch_size: int | None = None,
    loss: Measure | None = None,
    metrics: Mapping[str, Measure] | None = None,
    validation: Any = None,
    callbacks: Sequence[Callback] = (),
    compute_dtype: Any = None,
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
    """Fit `model` to `dataset`.

    Args:
        model: A linen, nnx or Equinox module, which is left unchanged, or a `models.Model`. A
            `Model` without statistics needs only `init`, `apply` and `penalty`.
        dataset: A `data.Dataset`; a tuple `(inputs, labels)` or `(inputs, labels, mask)` of
            pytrees of arrays; an iterable of such tuples, each a batch, which is read again when
            it ends; or a function from the number of steps made to an iterable of the later ones.
            An iterator ends the run when it runs out, with a warning. A mask has the leading axes
            of the labels. With several processes, each must yield the same whole batches.
        optimizer: Any optax optimiser. One that asks for the loss gets that of the batch, so give
            `reduce_on_plateau` an `accumulation_size`. Under `MultiSteps`, `steps` counts batches.
            The weights that are validated and saved are those at which gradients are taken: the
            fast ones of `lookahead`, and not the averages of `schedule_free`.
        steps: The number of updates, with those that a resumed run has made already.
        batch_size: The examples per update. None takes them all, always in the same order.
        loss: `loss(outputs, labels)`, or `loss(outputs, labels, mask)` if there is a mask, returns
            a scalar. By default it is the cross-entropy for integer labels, and otherwise the
            mean squared error.
        metrics: More such functions by name. Their means are recorded, and not minimised.
            Validation weights each batch by its examples, or by the sum of its mask.
        validation: `data.Examples`, a tuple of arrays or a list or loader of batches. By default
            it is that of the `Dataset`; other data are then not validated.
        callbacks: Each is called with a `Snapshot` after every step. See also `EarlyStopping` and
            `KeepBest`. A run that one has stopped resumes only if none stops that step again. If a
            callback, the data or validation raises an error, the last finished step is saved.
        compute_dtype: Run the training passes in this dtype, such as `jnp.bfloat16`. The weights,
            the loss, the optimiser and validation keep their precision, and so does a part that
            makes float32 values of its own, as a Flax cell does for its first carry. Equinox's
            `BatchNorm` needs `mode="batch"`.
        solver: The solver of every solve in the model that does not name its own. With a mesh,
            each stack is sharded by layer, and the batch over the axis "data" if there is one.
            Validation is serial. A solve inside another's step does not take a solver with a mesh.
        adjoint: The solver of the backward pass; by default `solver`.
        warm_start: Start both solves from the previous step's states. It pays with
            `batch_size=None`, where they belong to the same examples. It does not reach solves
            inside a `jit`, a `vmap` or a loop, as are all in an Equinox module.
        tikhonov: The weight of the penalty on the size of the weights.
        time_derivative: The weight of the penalty on their change from layer to layer.
        validate_every: The steps between validations. The last step is always validated.
        checkpoint_every: The steps between `run`'s checkpoints; by default `validate_every`.
            The last step is always saved, and so is one that Ctrl-C or SIGTERM ends the run at.
        seed: Decides the first weights, the order of the examples and the random draws. An nnx
            module brings its own weights and draws, and an Equinox module its own weights.
        params: Weights to start from, in place of the module's own or random float32
            ones. Their dtype is kept.
        state: Statistics to start from, in place of the model's first ones.
        run: A folder for the metrics, the checkpoints and the summary. If it resumes, its
            checkpoint takes the place of `params` and `state`, and other data give a warning.
        progress: Show a progress bar on standard error.

    Returns:
        The pair of the trained weights and a `Record` of each step. Its `.state` holds the
        statistics.

    Raises:
        ValueError: An option can have no effect, as a solver for a model that makes no solve.
        FloatingPointError: The loss or the weights stopped being finite, even under
            `apply_if_finite`. They are not saved.
        OSError: `run` cannot be written. Its last checkpoint is intact.

    How the model is called:
        Inputs that are a tuple or a dictionary are spread over the arguments of `__call__` if they
        fit, and are otherwise passed as one. A linen module is initialised on zeros.

        A Flax model gets an argument named `train`, `training`, `is_training`, `deterministic` or
        `use_running_average`, which in nnx it must pass on to its parts. Dropout and batch
        normalisation are switched whatever their fields say. To freeze one, pass the switch in its
        call, as in `norm(x, use_running_average=True)`.

        An Equinox module acts on one example, and gets `key`, `inference` and `state` if it names
        them. With statistics it returns `(outputs, state)`, and you pass the state from
        `eqx.nn.make_with_state` as `state`.

        A graph's `Cost` nodes are added to the loss, and recorded as metrics. If it has more
        `Input`s than a batch has inputs, the others get the labels, and the costs replace the
        default loss. A model's `reset_state` is applied as the step after each validation begins,
        so checkpoints hold the statistics that were validated.
    """
    model, optimizer, task = as_model(model), checked_optimizer(optimizer), Task.of(loss, metrics)
    plan = Plan(steps, validate_every, checkpoint_every, progress, callbacks)
    recipe = Recipe(
        weightless(model),
        optimizer,
        task,
        solver,
        adjoint or solver,
        warm_start,
        tikhonov,
        time_derivative,
        compute_dtype,
    )
    data = Data.of(dataset, validation, batch_size, seed)
    example = example_of(model, data.train.examples.inputs, data.train.examples.labels)
    return fit(recipe, Start(model, optimizer, example, seed, params, state), data, plan, run)
