"""The reference's random numbers: glibc's `rand()`, first for the weights and then for batches."""

from collections import deque
from collections.abc import Iterator
from itertools import count, islice

import numpy as np
from numpy.typing import NDArray

from lpjax.formats._config import Config
from lpjax.formats._layout import sizes

_RAND_MAX = 2**31 - 1
_DISCARDED = 310


def uniforms() -> Iterator[float]:
    """Yield `rand() / RAND_MAX` without end, as after `srand(1)`."""
    recent = deque((pow(16807, i % 31, _RAND_MAX) for i in range(34)), maxlen=31)
    for index in count():
        recent.append((recent[0] + recent[-3]) % 2**32)
        if index >= _DISCARDED:
            yield (recent[-1] >> 1) / _RAND_MAX


def batch_rows(config: Config) -> Iterator[NDArray[np.int_]]:
    """Yield the training rows of each iteration's batch, without end."""
    size, pool = min(config.nbatch, config.ntraining), list(range(config.ntraining))
    draws = islice(uniforms(), sum(sizes(config)), None)
    while config.batch_type == "deterministic":
        yield np.arange(size)
    while True:
        for end in range(len(pool) - 1, len(pool) - 1 - size, -1):
            chosen = int(next(draws) * end)
            pool[chosen], pool[end] = pool[end], pool[chosen]
        yield np.array(pool[-size:][::-1])
