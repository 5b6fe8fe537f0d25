"""From a checkpoint back to the state of training."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from lpjax.training._feed import InMemory, Stream
from lpjax.training._placement import Placement
from lpjax.training._state import Start, State, training_key
from lpjax.training._storage._checkpoints import Checkpoint
from lpjax.training._storage._stored_trees import filled, misfit, named_leaves


@dataclasses.dataclass(frozen=True)
class Order:
    """What, with the step, decides the next batch."""

    seed: int
    batch_size: int | None
    examples: int | None

    @staticmethod
    def of(data: InMemory | Stream) -> "Order":
        count = len(data.examples) if isinstance(data, InMemory) else None
        return Order(data.seed, data.batch_size, count)

    def as_notes(self) -> dict[str, int | None]:
        """In Python's own integers, since JSON takes none of NumPy's."""
        return {name: None if value is None else int(value) for name, value in vars(self).items()}


class Resumed(NamedTuple):
    """The parts of a `State` that must fit the model and the optimiser."""

    params: Any
    statistics: Any
    opt_state: Any
    step: Any


def check_order(checkpoint: Checkpoint, order: Order) -> None:
    stored = Order(**checkpoint.notes["data"]) if "data" in checkpoint.notes else order
    if stored.seed != order.seed:
        raise ValueError(f"The run was started with seed={stored.seed}, not {order.seed}.")
    if stored != order:
        warnings.warn(
            f"The run had batch_size={stored.batch_size} and {stored.examples} examples, and now "
            f"has {order.batch_size} and {order.examples}, so the order of the examples changes.",
            stacklevel=5,
        )


def restore(checkpoint: Checkpoint, start: Start, placement: Placement) -> State:
    """The stored state, without its warm start, in the containers of a fresh one."""
    fresh, arrays = start.shapes(), checkpoint.arrays
    like = Resumed(fresh.params, fresh.statistics, fresh.opt_state, fresh.step)
    stored = Resumed(*map(arrays.get, Resumed._fields))
    if difference := misfit(like, stored):
        raise ValueError(
            f"The checkpoint of step {checkpoint.step} does not fit this model and optimiser: "
            f"{difference}."
        )
    if "key" in arrays:
        key = filled(fresh.key, arrays["key"], placement)
    else:  # Version 1 had no random draws.
        key = placement.put(training_key(jax.random.key(start.seed)))
    return State(**filled(like, stored, placement)._asdict(), key=key)


def restore_warm_start(
    checkpoint: Checkpoint, shapes: Callable[[], Any], placement: Placement
) -> Any:
    """The stored warm start, or None if it is not like `shapes()`, which an update now leaves."""
    stored = checkpoint.arrays.get("warm_start")
    if not named_leaves(stored):
        return None
    like = shapes()
    if misfit(like, stored):
        warnings.warn("The stored warm starts do not fit, so one step starts cold.", stacklevel=5)
        return None
    return filled(like, stored, placement)
