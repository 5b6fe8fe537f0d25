"""Nested iteration: train a shallow network, refine it in depth, and go on."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optax

from lpjax._checks import check_choice, check_count
from lpjax.training._feed import Data
from lpjax.training._history import Record, Trained
from lpjax.training._loop import train
from lpjax.training._multilevel._hierarchy import OptimizerFor, hierarchy, optimizer_for
from lpjax.training._multilevel._last_stage import LastStage
from lpjax.training._multilevel._transfer import INTERPOLATIONS, resize_like
from lpjax.training._storage._checkpoints import saved_steps
from lpjax.training._storage._run import Run


def nested_iteration(
    make_model: Callable[[int], Any],
    dataset: Any,
    optimizer: OptimizerFor | Sequence[optax.GradientTransformation],
    *,
    depths: Sequence[int],
    steps: int | Sequence[int],
    interpolation: str = "constant",
    seed: int = 0,
    params: Any = None,
    state: Any = None,
    run: Run | None = None,
    **options: Any,
) -> Trained:
    """Train a network of each of `depths` in turn, each from the refined weights of the last.

    A run that resumes does not notice a change to the optimiser of a skipped stage.

    Args:
        make_model: A function from a depth to a model. All should have the same `t_final`.
        dataset: The training and validation examples.
        optimizer: One for all stages, one for each, or a function from a stage's steps to its
            optimiser. It starts afresh in each stage, and so does its schedule.
        depths: The rising depths, such as (8, 16, 32).
        steps: The updates in every stage, or one count for each.
        interpolation: As for `refine`.
        seed: Stage n, counted from 0, trains with `seed + n`.
        params, state: Weights and statistics for the shallowest network to start from.
        run: A folder for the last stage alone, since a run holds one network. If it resumes from
            a checkpoint, the earlier stages are skipped, with a warning if their depths, steps or
            interpolation have changed.
        options: The other options of `train`, for every stage.

    Returns:
        What `train` does, for the deepest network. The history runs through all stages that
        are not skipped, and its steps count the skipped ones too.
    """
    start = time.perf_counter()
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    if isinstance(dataset, Iterator):
        raise TypeError("Each stage reads the data anew, but an iterator can be used only once.")
    networks = hierarchy(make_model, depths, Data.of(dataset, None, None, seed).train.examples)
    optimizers = _for_each_stage("optimizer", optimizer, len(networks))
    counts = _for_each_stage("steps", steps, len(networks))
    for count in counts:
        check_count("steps", count)

    earlier = {
        "depths": [*map(int, depths)][:-1],
        "steps": [*map(int, counts)][:-1],
        "interpolation": interpolation,
    }
    last: Any = None if run is None else LastStage(run, earlier)
    history: list[Record] = []
    resumes = run is not None and bool(saved_steps(run.folder))
    first = len(networks) - 1 if resumes else 0
    if resumes:
        params = state = None  # They are the shallowest network's.
    for stage, network in enumerate(networks[first:], first):
        if stage > first:
            like = network.params, network.statistics
            params, state = resize_like((params, state), like, interpolation)
        elapsed = time.perf_counter() - start
        trained = train(
            network.model,
            dataset,
            optimizer_for(optimizers[stage], counts[stage]),
            steps=counts[stage],
            seed=seed + stage,
            params=params,
            state=state,
            run=last if network is networks[-1] else None,
            **options,
        )
        params, state = trained.params, trained.state
        done = sum(last.earlier["steps"]) if resumes else history[-1].step if history else 0
        history += [
            record._replace(step=done + record.step, seconds=elapsed + record.seconds)
            for record in trained.history
        ]
    return Trained(params, history, state)


def _for_each_stage(name: str, value: Any, stages: int) -> list[Any]:
    # An optimiser is itself a tuple.
    if isinstance(value, optax.GradientTransformation) or not isinstance(value, Sequence):
        return [value] * stages
    if len(value) != stages:
        raise ValueError(f"{name} has {len(value)} entries, but there are {stages} depths")
    return list(value)
