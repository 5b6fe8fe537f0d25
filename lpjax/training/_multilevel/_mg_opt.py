"""Training by MG/Opt, in which shallower networks propose steps for the deepest."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import optax

from lpjax._checks import check_choice, check_count
from lpjax.solvers import Auto, Solver
from lpjax.training._callbacks import Callback
from lpjax.training._feed import Data
from lpjax.training._fit import fit
from lpjax.training._history import Trained
from lpjax.training._multilevel._hierarchy import OptimizerFor, hierarchy, optimizer_for
from lpjax.training._multilevel._level import Level
from lpjax.training._multilevel._transfer import INTERPOLATIONS, resize_like
from lpjax.training._multilevel._v_cycle import Correction, VCycle
from lpjax.training._network import example_of
from lpjax.training._objective import Recipe
from lpjax.training._optimize import first_opt_state
from lpjax.training._plan import Plan
from lpjax.training._state import Start
from lpjax.training._storage._run import Run
from lpjax.training._task import Measure, Task


def mg_opt(
    make_model: Callable[[int], Any],
    dataset: Any,
    optimizer: OptimizerFor,
    *,
    depths: Sequence[int],
    steps: int,
    smoothing: tuple[int, int] = (1, 1),
    coarse_steps: int = 2,
    interpolation: str = "constant",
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
    on_correction: Callable[[Correction], None] = lambda correction: None,
    progress: bool = True,
) -> Trained:
    """Train the deepest of `depths` by V-cycles of Nash's MG/Opt, one for each batch.

    A correction is scaled by the first of 1, 1/2, ..., 1/32 that lowers its level's objective, or
    else dropped. The statistics and the dropout key stay fixed through a cycle. A level makes
    `sum(smoothing) * steps` updates, and the shallowest `coarse_steps * steps`. Checkpoints hold
    the optimiser state of every level.

    Args:
        make_model: A function from a depth to a model. All should have the same `t_final`.
        dataset: The training and validation examples.
        optimizer: Any optax optimiser, with or without a line search. Each level keeps its own
            state from cycle to cycle, so a schedule counts that level's updates. It may also be a
            function from the number of those updates to an optimiser.
        depths: The rising depths of the levels, such as (16, 32, 64).
        steps: The number of cycles.
        smoothing: The updates of each level before and after its coarse correction. The
            correction bypasses the optimiser, so a constraint such as `max_norm` holds only if
            there is at least one update after it.
        coarse_steps: The updates of the shallowest network.
        interpolation: As for `refine`.
        warm_start: Start the deepest network's solves from the previous cycle's first gradient.
        params, state: Weights and statistics for the deepest network to start from.
        on_correction: Called with the `Correction` of each line search.

    The other options are those of `train`.

    Returns:
        What `train` does, for the deepest network. Each cycle has a `Record` of its first
        gradient, which is also the only one that advances the statistics.

    Raises:
        FloatingPointError: The loss stopped being finite.
        OSError: `run` cannot be written. Its last checkpoint is intact.
    """
    plan = Plan(steps, validate_every, checkpoint_every, progress, callbacks)
    data = Data.of(dataset, validation, batch_size, seed)
    check_count("coarse_steps", coarse_steps)
    _check_smoothing(smoothing)
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    networks = hierarchy(make_model, depths, data.train.examples)[::-1]
    if len(networks) < 2:
        raise ValueError(f"mg_opt needs at least two depths, got {depths!r}; for one, use train")

    updates = [max(1, sum(smoothing))] * (len(networks) - 1) + [coarse_steps]
    optimizers = [optimizer_for(optimizer, count * steps) for count in updates]

    def first_states(params: Any) -> Any:
        return tuple(
            first_opt_state(own, resize_like(params, network.params, interpolation))
            for network, own in zip(networks, optimizers, strict=True)
        )

    def make_cycle(finest: Recipe) -> VCycle:
        levels = [Level(networks[0], finest, interpolation)]
        for network, own in zip(networks[1:], optimizers[1:], strict=True):
            recipe = dataclasses.replace(
                finest, model=network.model, optimizer=own, warm_start=False, stacks=network.stacks
            )
            levels.append(Level(network, recipe, interpolation))
        return VCycle(levels, smoothing, coarse_steps, on_correction)

    model, examples = networks[0].model, data.train.examples
    recipe = Recipe(
        model,
        optimizers[0],
        Task.of(loss, metrics),
        solver,
        adjoint or solver,
        warm_start,
        tikhonov,
        time_derivative,
        compute_dtype,
        stacks=networks[0].stacks,
    )
    every_level = optax.identity()._replace(init=first_states)
    example = example_of(model, examples.inputs, examples.labels)
    start = Start(model, every_level, example, seed, params, state)
    return fit(recipe, start, data, dataclasses.replace(plan, method=make_cycle), run)


def _check_smoothing(smoothing: Any) -> None:
    if not isinstance(smoothing, Sequence) or len(smoothing) != 2:
        raise ValueError(f"smoothing must be a pair (before, after) of counts, got {smoothing!r}")
    for count in smoothing:
        check_count("each count in smoothing", count, minimum=0)
