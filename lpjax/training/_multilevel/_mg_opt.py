"""Training by MG/Opt, in which shallower networks propose steps for the deepest."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import optax

from lpjax._checks import check_choice, check_count
from lpjax.data import Dataset
from lpjax.models import Model
from lpjax.solvers import Auto, Solver
from lpjax.training._fit import Plan, fit
from lpjax.training._history import Trained
from lpjax.training._multilevel._hierarchy import OptimizerFor, hierarchy, optimizer_for
from lpjax.training._multilevel._level import Level
from lpjax.training._multilevel._transfer import INTERPOLATIONS, resize_like
from lpjax.training._multilevel._v_cycle import Correction, VCycle
from lpjax.training._objective import Recipe
from lpjax.training._state import Start
from lpjax.training._storage._run import Run


def mg_opt(
    make_model: Callable[[int], Model],
    dataset: Dataset,
    optimizer: OptimizerFor,
    *,
    depths: Sequence[int],
    steps: int,
    smoothing: tuple[int, int] = (1, 1),
    coarse_steps: int = 2,
    interpolation: str = "constant",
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
    on_correction: Callable[[Correction], None] = lambda correction: None,
    progress: bool = True,
) -> Trained:
    """Train the deepest of `depths` by V-cycles of Nash's MG/Opt, one for each batch.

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
    plan = Plan(steps, batch_size, validate_every, checkpoint_every, progress)
    check_count("coarse_steps", coarse_steps)
    _check_smoothing(smoothing)
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    networks = hierarchy(make_model, depths, dataset.train)[::-1]
    if len(networks) < 2:
        raise ValueError(f"mg_opt needs at least two depths, got {depths!r}; for one, use train")

    updates = [max(1, sum(smoothing))] * (len(networks) - 1) + [coarse_steps]
    optimizers = [optimizer_for(optimizer, count * steps) for count in updates]

    def first_states(params: Any) -> Any:
        return tuple(
            own.init(resize_like(params, network.params, interpolation))
            for network, own in zip(networks, optimizers, strict=True)
        )

    def make_cycle(finest: Recipe) -> VCycle:
        levels = [Level(networks[0], finest, interpolation)]
        for network, own in zip(networks[1:], optimizers[1:], strict=True):
            recipe = dataclasses.replace(
                finest, model=network.model, optimizer=own, warm_start=False
            )
            levels.append(Level(network, recipe, interpolation))
        return VCycle(levels, smoothing, coarse_steps, on_correction)

    model, examples = networks[0].model, dataset.train
    solvers, penalties = (solver, adjoint or solver), (tikhonov, time_derivative)
    recipe = Recipe(model, optimizers[0], examples.task, *solvers, warm_start, *penalties)
    every_level = optax.identity()._replace(init=first_states)
    start = Start(model, every_level, examples.inputs.shape[1:], seed, params, state)
    return fit(recipe, start, dataset, dataclasses.replace(plan, method=make_cycle), run)


def _check_smoothing(smoothing: Any) -> None:
    if not isinstance(smoothing, Sequence) or len(smoothing) != 2:
        raise ValueError(f"smoothing must be a pair (before, after) of counts, got {smoothing!r}")
    for count in smoothing:
        check_count("each count in smoothing", count, minimum=0)
