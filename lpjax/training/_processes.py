"""What the processes of one `jax.distributed` job have to agree on."""

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_leader() -> bool:
    """Whether this is the one process that writes logs."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def largest(value: int) -> int:
    """The largest of the processes' values. Every process must ask, and waits for the others."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())
