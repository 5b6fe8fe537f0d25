"""The batches of a run, on their way to the devices."""

import itertools
from collections.abc import Iterator
from typing import Any

from lpjax.data import Examples, batches
from lpjax.training._placement import DATA_AXIS, Placement


def feed(
    examples: Examples, batch_size: int | None, seed: int, start: int, placement: Placement
) -> Iterator[tuple[Any, Any]]:
    """The inputs and labels of batch `start` and those after it. Each is read when asked for."""
    stream = None if batch_size is None else batches(examples, batch_size, seed, start)
    size = batch_size or len(examples)
    if size % placement.data_devices:
        raise ValueError(
            f"A batch of {size} examples cannot be split evenly over the "
            f"{placement.data_devices} devices of the axis {DATA_AXIS!r}. Change batch_size."
        )
    if stream is None:
        return itertools.repeat(placement.put_batch(examples.take(slice(None))))
    return map(placement.put_batch, stream)
