"""Shuffled mini-batches that can be resumed at any step."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from lpjax._checks import check_count
from lpjax.data._examples import Examples


def batches(examples: Examples, batch_size: int, seed: int, start: int = 0) -> Iterator[Examples]:
    """Yield batches number `start`, `start + 1`, ... without end.

    Each epoch is shuffled afresh, and leaves out the examples that would not fill a last batch.
    Batch k depends only on `seed` and k, so a run that resumes at `start` sees the same data.
    """
    check_count("batch_size", batch_size)
    check_count("seed", seed, minimum=0)
    check_count("start", start, minimum=0)
    if batch_size > len(examples):
        raise ValueError(f"batch_size is {batch_size}, but there are only {len(examples)} examples")
    return _generate(examples, batch_size, seed, start)


def _generate(examples: Examples, batch_size: int, seed: int, start: int) -> Iterator[Examples]:
    per_epoch = len(examples) // batch_size
    first_epoch, skip = divmod(start, per_epoch)
    for epoch in count(first_epoch):
        order = np.random.default_rng([seed, epoch]).permutation(len(examples))
        for rows in order[: per_epoch * batch_size].reshape(per_epoch, batch_size)[skip:]:
            yield examples.take(rows)
        skip = 0
