"""The two things that every comparison of solvers reports: a time and an error."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from lpjax.solvers._trees import PyTree, is_continuous

_TIMING_SECONDS = 0.3


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The median seconds of a call after the first, which compiles, and its result."""
    result = jax.block_until_ready(function(*arguments))
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) < _TIMING_SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        samples.append(time.perf_counter() - start)
    return float(np.median(samples)), result


def relative_error(actual: PyTree, exact: PyTree) -> float:
    """The distance between two gradients over the size of the second, in the 2-norm."""
    a, e = (
        np.concatenate(
            [np.ravel(x).astype(complex) for x in jax.tree.leaves(t) if is_continuous(x)]
        )
        for t in (actual, exact)
    )
    if not np.isfinite(e).all() or not e.any():
        raise ValueError(
            "The exact gradient is zero or not finite, so no error can be measured against it. "
            "Check that the step uses params, and that the loss is finite."
        )
    return float(np.linalg.norm(a - e) / np.linalg.norm(e))
