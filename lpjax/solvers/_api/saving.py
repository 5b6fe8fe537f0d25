"""The layers whose states a solve is asked to save."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

# A time is on the grid if it is within this share of a step from it, or within its own rounding.
_SHARE_OF_A_STEP = 1e-3
_ROUNDINGS = 4


def chosen_layers(
    layers: Any, moments: Any, depth: int, t_final: Any, times: Any
) -> tuple[int, ...] | None:
    """`save_layers` or `save_times` as numbers from 0 to `depth`."""
    if moments is not None:
        return _layers_at(_listed("save_times", moments), _grid(depth, t_final, times))
    if layers is None:
        return None
    chosen = _listed("save_layers", range(depth + 1)[layers] if type(layers) is slice else layers)
    if chosen.dtype.kind not in "iu":
        raise TypeError(
            f"save_layers must hold integers, not {chosen.dtype}. For times, use save_times."
        )
    numbers = chosen.tolist()
    if outside := [n for n in numbers if not -depth - 1 <= n <= depth]:
        raise ValueError(
            f"save_layers holds {outside[0]}, but the states of {depth} layers are numbered "
            f"from 0 to {depth}, or from {-depth - 1} to -1."
        )
    return tuple(n % (depth + 1) for n in numbers)


def _listed(name: str, choice: Any) -> NDArray[Any]:
    values = _known(name, choice)
    if values.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a sequence of numbers, not {choice!r}.")
    if values.ndim != 1 or not values.size:
        raise ValueError(
            f"{name} must be a flat sequence of one or more numbers, but has shape {values.shape}."
        )
    return values


def _known(name: str, value: Any) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(
            f"{name} is traced, but the states to save must be known when the solve is compiled. "
            "Make it of Python or NumPy numbers. To trace t_final or times, choose by save_layers."
        ) from None


def _grid(depth: int, t_final: Any, times: Any) -> NDArray[Any]:
    if times is not None:
        return _known("times", times)
    end = _known("t_final", depth if t_final is None else t_final)
    return np.linspace(0, float(end), depth + 1, dtype=end.dtype if end.dtype.kind == "f" else None)


def _layers_at(moments: NDArray[Any], grid: NDArray[Any]) -> tuple[int, ...]:
    eps = max(np.finfo(x.dtype if x.dtype.kind == "f" else float).eps for x in (moments, grid))
    wanted, grid = moments.astype(float), grid.astype(float)
    steps = np.diff(grid)
    if not ((steps > 0).all() or (steps < 0).all()):
        raise ValueError(
            "save_times needs times that only rise or only fall, so that each names one state. "
            "Use save_layers."
        )
    sign = np.sign(steps[0])
    within = np.searchsorted(sign * grid[1:-1], sign * wanted)
    nearest = within + (abs(grid[within + 1] - wanted) < abs(grid[within] - wanted))
    slack = np.maximum(_SHARE_OF_A_STEP * abs(steps[within]), _ROUNDINGS * eps * abs(grid[nearest]))
    for i in np.flatnonzero(~(abs(grid[nearest] - wanted) <= slack)):
        raise ValueError(
            f"save_times holds {moments[i]}, which is the time of no state. The nearest are "
            f"{grid[within[i]]:.9g} and {grid[within[i] + 1]:.9g}. To step through it, list it "
            "in times."
        )
    return tuple(nearest.tolist())
