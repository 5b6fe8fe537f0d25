"""Training by MG/Opt, in which shallower networks propose steps for the deepest."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import optax

from lpjax._checks import check_choice, check_count
from lpjax.data import Dataset
from lpjax.models import Model
from lpjax.solvers import Auto, Solver
from lpjax.training._evaluate import evaluate
from lpjax.training._feed import feed
from lpjax.training._history import Record, Trained
from lpjax.training._loop import _bar, _check_finite, _show
from lpjax.training._multilevel._hierarchy import hierarchy
from lpjax.training._multilevel._level import Batch, Level
from lpjax.training._multilevel._transfer import INTERPOLATIONS
from lpjax.training._multilevel._v_cycle import Correction, VCycle
from lpjax.training._placement import Placement
from lpjax.training._processes import is_leader
from lpjax.training._state import Start
from lpjax.training._update import Recipe


def mg_opt(
    make_model: Callable[[int], Model],
    dataset: Dataset,
    optimizer: optax.GradientTransformation,
    *,
    depths: Sequence[int],
    steps: int,
    smoothing: tuple[int, int] = (1, 1),
    coarse_steps: int = 2,
    interpolation: str = "constant",
    batch_size: int | None = None,
    solver: Solver = Auto(),
    adjoint: Solver | None = None,
    tikhonov: float = 0.0,
    time_derivative: float = 0.0,
    validate_every: int = 100,
    seed: int = 0,
    params: Any = None,
    state: Any = None,
    on_correction: Callable[[Correction], None] = lambda correction: None,
    progress: bool = True,
) -> Trained:
    """Train the deepest of `depths` by V-cycles of Nash's MG/Opt, one for each batch.

    Args:
        make_model: A function from a depth to a model. All should have the same `t_final`.
        dataset: The training and validation examples.
        optimizer: Any optax optimiser, with or without a line search. Each level keeps its own
            state from cycle to cycle, so a schedule counts that level's updates.
        depths: The rising depths of the levels, such as (16, 32, 64).
        steps: The number of cycles.
        smoothing: The updates of each level before and after its coarse correction.
        coarse_steps: The updates of the shallowest network.
        interpolation: As for `refine`.
        params, state: Weights and statistics for the deepest network to start from.
        on_correction: Called after each line search, with a named tuple of the `depth` that was
            corrected, the `step_size` taken, the forward passes spent as `trials`, and that
            level's objective `before` and `after`.

    The other options are those of `train`.

    Returns:
        What `train` does, for the deepest network. Each cycle has a `Record` of its first
        gradient, which is also the only one that advances the statistics.

    Raises:
        FloatingPointError: The loss stopped being finite.
    """
    start = time.perf_counter()
    counts = {"steps": steps, "coarse_steps": coarse_steps, "validate_every": validate_every}
    for name, count in counts.items():
        check_count(name, count)
    _check_smoothing(smoothing)
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    shape, task = dataset.train.inputs.shape[1:], dataset.train.task
    networks = hierarchy(make_model, depths, shape)[::-1]
    if len(networks) < 2:
        raise ValueError(f"mg_opt needs at least two depths, got {depths!r}; for one, use train")

    adjoint = adjoint or solver
    penalties: dict[str, Any] = {"tikhonov": tikhonov, "time_derivative": time_derivative}
    levels = [
        Level(n, Recipe(n.model, optimizer, task, solver, adjoint, **penalties), interpolation)
        for n in networks
    ]
    cycle = VCycle(levels, smoothing, coarse_steps, on_correction)
    model, placement = networks[0].model, Placement.of(solver, adjoint)
    first = Start(model, optax.identity(), shape, seed, params, state).build(placement)
    params, state = first.params, first.statistics
    stream = feed(dataset.train, batch_size, seed, 0, placement)

    history = []
    with _bar(0, steps, progress and is_leader()) as bar:
        for done, batch in enumerate(itertools.islice(stream, steps)):
            if done and done % validate_every == 0 and hasattr(model, "reset_state"):
                state = placement.put(model.reset_state(state))
            params, seen = cycle(params, Batch(state, jax.random.fold_in(first.key, done), *batch))
            state, values = seen.statistics, jax.tree.map(lambda x: x.item(), seen.metrics)
            if (done + 1) % validate_every == 0 or done + 1 == steps:
                score = evaluate(model, params, dataset.validation, state=state)
                values.update(validation_loss=score.loss, validation_accuracy=score.accuracy)
            history.append(Record(done + 1, time.perf_counter() - start, **values))
            _check_finite(history[-1])
            _show(bar, history[-1])
    return Trained(params, history, state)


def _check_smoothing(smoothing: Any) -> None:
    if not isinstance(smoothing, Sequence) or len(smoothing) != 2:
        raise ValueError(f"smoothing must be a pair (before, after) of counts, got {smoothing!r}")
    for count in smoothing:
        check_count("each count in smoothing", count, minimum=0)
