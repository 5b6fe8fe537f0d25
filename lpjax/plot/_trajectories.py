"""The paths of states through the layers."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from lpjax._checks import check_count
from lpjax.plot._figure import class_legend, colours, count_along, numbers, panel
from lpjax.solvers import Solution


def trajectories(
    states: Solution | ArrayLike,
    labels: ArrayLike | None = None,
    *,
    features: int | tuple[int, int] = 0,
    ax: Axes | None = None,
) -> Figure:
    """Draw one line for each example's state on its way through the layers, with a dot at its end.

    Args:
        states: a `Solution` from `save_states=True`, or an array `(layers, examples, ...)`, such as
            one leaf of its states or a projection of them. Further axes are flattened.
        labels: a class number for each example, which colours its line.
        features: one feature to draw against the layer, or two to draw against each other.
        ax: the axes to draw into; by default those of a new figure.
    """
    paths = _paths(states)
    count, length, width = paths.shape
    chosen = list(features) if isinstance(features, tuple | list) else [features]
    for feature in chosen:
        check_count("each of features", feature, minimum=0)
    if len(chosen) not in (1, 2) or max(chosen) >= width:
        raise ValueError(
            f"features must be one index or a pair, below {width}: that is how many features each "
            f"of these {count} examples has. Got {features!r}."
        )
    classes = np.zeros(count, int) if labels is None else _classes(labels, count)
    palette = colours(int(classes.max()) + 1)

    figure, ax = panel(ax)
    points = paths[..., chosen]
    if len(chosen) == 1:
        points = np.stack(np.broadcast_arrays(np.arange(length), points[..., 0]), axis=-1)
        count_along(ax.xaxis, "layer")
    else:
        ax.set_xlabel(f"feature {chosen[0]}")
    ax.set_ylabel(f"feature {chosen[-1]}")
    alpha = 0.9 if count <= 20 else 0.45
    lines = LineCollection(list(points), colors=palette[classes], linewidths=0.9, alpha=alpha)
    ax.add_collection(lines)
    ax.scatter(points[:, -1, 0], points[:, -1, 1], s=10, c=palette[classes], linewidths=0, zorder=3)
    ax.autoscale_view()
    if labels is not None:
        class_legend(ax, np.unique(classes), palette)
    return figure


def _paths(states: Any) -> NDArray[Any]:
    """By example, layer and feature."""
    if isinstance(states, Solution):
        if states.states is None:
            raise ValueError("This solution holds no states. Solve with save_states=True.")
        if states.saved_layers is not None:
            raise ValueError(
                "This solution holds only chosen states. Solve with save_states=True, or pass "
                "solution.states to draw them as if they were consecutive."
            )
        states = states.states
        if not hasattr(states, "shape"):
            raise TypeError("The state is a pytree. Pass the leaf of solution.states to draw.")
    array = numbers("states", states)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"states needs a shape (layers, examples, ...), got {array.shape}.")
    return array.reshape(len(array), array.shape[1] if array.ndim > 1 else 1, -1).swapaxes(0, 1)


def _classes(labels: ArrayLike, count: int) -> NDArray[np.int_]:
    classes = numbers("labels", labels)
    if classes.shape != (count,):
        raise ValueError(f"{count} examples need labels of shape ({count},), got {classes.shape}.")
    if classes.dtype.kind == "f" or classes.min() < 0:
        raise ValueError("labels must be integers, the class numbers 0, 1, 2, ...")
    return classes.astype(int)
