"""The classes that a model gives the points of the plane."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, NoNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from lpjax.data import Examples
from lpjax.plot._figure import class_legend, colours, numbers, panel

_PIXELS = 200  # along each side
_MARGIN = 0.05
_TINT = 0.3


def decision_regions(
    predict: Callable[[Array], ArrayLike], examples: Examples, *, ax: Axes | None = None
) -> Figure:
    """Shade the plane by the predicted class, and draw `examples` in the colours of their labels.

    Args:
        predict: maps points `(N, 2)` to scores `(N, classes)` or to class numbers `(N,)`, such as
            `lambda x: model.apply(params, x)`. It is called once, on a grid of 200 by 200.
        examples: labelled points with two features. The picture covers their range.
        ax: the axes to draw into; by default those of a new figure.
    """
    if not callable(predict):
        raise TypeError(
            "predict must be a function of a batch of points, such as "
            f"lambda x: model.apply(params, x), not {type(predict).__name__}."
        )
    if not isinstance(examples, Examples):
        raise TypeError(
            "examples must be a data.Examples, such as dataset.validation or "
            f"Examples(points, labels), not {type(examples).__name__}."
        )
    if examples.task != "classes" or examples.inputs.shape[1:] != (2,):
        raise ValueError(
            "Decision regions need the task 'classes' and inputs of shape (N, 2), "
            f"but these examples have {examples.task!r} and {examples.inputs.shape}."
        )
    figure, ax = panel(ax, 5.2, 4.4)
    examples = examples.take(slice(None))
    points, labels = examples.inputs.astype(float), examples.labels
    span = np.ptp(points, axis=0)
    margin = np.where(span > 0, _MARGIN * span, 1)
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    centres = low + (high - low) * (np.arange(_PIXELS)[:, None] + 0.5) / _PIXELS
    grid = np.stack(np.meshgrid(*centres.T), axis=-1).reshape(-1, 2)
    regions = _classes(predict(jnp.asarray(grid, jnp.float32)), len(grid))

    classes = np.union1d(regions, labels)
    palette = colours(int(classes[-1]) + 1)
    ax.imshow(
        regions.reshape(_PIXELS, _PIXELS),
        cmap=ListedColormap(1 - _TINT * (1 - palette)),
        norm=NoNorm(),
        extent=(low[0], high[0], low[1], high[1]),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    ax.scatter(points[:, 0], points[:, 1], s=9, c=palette[labels], linewidths=0)
    ax.set(xlabel="feature 0", ylabel="feature 1")
    class_legend(ax, classes, palette)
    return figure


def _classes(outputs: Any, count: int) -> NDArray[np.int_]:
    if isinstance(outputs, tuple):
        raise TypeError("predict returned a tuple. From model.run, take the outputs with [0].")
    outputs = numbers("The result of predict", outputs)
    if outputs.ndim == 2 and len(outputs) == count and outputs.shape[1] > 1:
        if np.isnan(outputs).any():
            raise ValueError("predict returned NaN, so some points have no class.")
        return outputs.argmax(axis=1)
    if outputs.shape == (count,) and outputs.dtype.kind != "f" and outputs.min() >= 0:
        return outputs.astype(int)
    raise ValueError(
        f"For {count} points, predict must return scores of shape ({count}, classes) or integers "
        f"from 0 of shape ({count},), but gave {outputs.shape}. For one logit, return logit > 0."
    )
