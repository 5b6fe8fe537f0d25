"""Timing each layer's hand-written VJP against autodiff of its plain form."""

import dataclasses
import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lpjax.benchmark._layers import all_cases
from lpjax.benchmark._layers._case import LayerCase
from lpjax.benchmark._measure import sample_in_turns
from lpjax.benchmark._run import begin
from lpjax.solvers.internal import relative_error

TARGET = 1.10
_MOST_ROUNDS = 1000  # Most layers take well under a millisecond, so single times are noisy.
_LEGEND = """\
One value and VJP in float32, by our rule and by autodiff of a plain form, in turns.
ratio: the median over the rounds of our time over autodiff's (lower is better).
error: of our gradient, relative to autodiff's.
"""


@dataclasses.dataclass(frozen=True)
class LayerRow:
    case: str
    shapes: tuple[tuple[int, ...], ...]
    seconds: float
    autodiff_seconds: float
    ratio: float
    gradient_error: float  # in the 2-norm, over all arguments


def timed_cases() -> dict[str, LayerCase]:
    return {name: case for name, case in all_cases().items() if case.timed}


def run_layers(
    cases: Mapping[str, LayerCase], seconds: float, show: Callable[[str], None]
) -> dict[str, Any]:
    """Time the cases, showing each row when it is ready. Returns everything as plain data."""
    results = begin(_LEGEND, show)
    width = max(map(len, ["layer", *cases])) + 2
    show(f"{'layer':{width}}{'ms':>9}{'autodiff':>10}{'ratio':>7}{'error':>8}  first argument")
    for name, case in cases.items():
        row = measure(name, case, seconds)
        results["rows"].append(dataclasses.asdict(row))
        show(
            f"{name:{width}}{row.seconds * 1e3:9.3f}{row.autodiff_seconds * 1e3:10.3f}"
            f"{row.ratio:7.2f}{row.gradient_error:8.0e}  {' x '.join(map(str, row.shapes[0]))}"
        )
    slow = [row["case"] for row in results["rows"] if row["ratio"] > TARGET]
    show(f"\nAbove {TARGET:.2f}: {', '.join(slow) or 'none'}.")
    return results


def measure(name: str, case: LayerCase, seconds: float) -> LayerRow:
    shapes, rng = case.timed or case.tested[0], np.random.default_rng(0)
    drawn = [rng.normal(size=shape) for shape in shapes]
    args = [jnp.asarray(abs(a) + 0.125 if case.positive else a, jnp.float32) for a in drawn]
    g = jnp.asarray(rng.normal(size=jax.eval_shape(case.function, *args).shape), jnp.float32)
    calls = {
        "ours": partial(_value_and_vjp(case.function), args, g),
        "autodiff": partial(_value_and_vjp(case.plain), args, g),
    }
    samples, results = sample_in_turns(calls, seconds, _MOST_ROUNDS)
    return LayerRow(
        name,
        shapes,
        statistics.median(samples["ours"]),
        statistics.median(samples["autodiff"]),
        float(np.median(np.divide(samples["ours"], samples["autodiff"]))),
        relative_error(results["ours"][1], results["autodiff"][1]),
    )


def _value_and_vjp(function: Callable[..., Array]) -> Callable[[list[Array], Array], Any]:
    """The cotangent is an argument and every array a result, so no work can be compiled away."""

    def both(args: list[Array], g: Array) -> Any:
        y, pull_back = jax.vjp(function, *args)
        return y, pull_back(g)

    return jax.jit(both)
