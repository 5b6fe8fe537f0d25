"""What all the pictures share: the figure, the colours and the reading of arguments."""

import io
from collections.abc import Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

_MOST_IN_LEGEND = 20


class _Figure(Figure):
    """Jupyter shows a plain `Figure` as text until pyplot has been used."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(width: float, height: float) -> Figure:
    return _Figure(figsize=(width, height), layout="constrained")


def panel(ax: Axes | None, width: float = 6.0, height: float = 3.8) -> tuple[Figure, Axes]:
    """The caller's axes and their figure, or new ones."""
    if ax is None:
        ax = new_figure(width, height).subplots()
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return cast(Figure, ax.figure.figure), ax  # The first may be a subfigure.


def count_along(axis: Axis, label: str) -> None:
    axis.set_label_text(label)
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def colours(count: int) -> NDArray[np.float64]:
    """`count` different colours, as rows of RGBA."""
    if count <= 10:
        return colormaps["tab10"](np.arange(count))
    return colormaps["turbo"](np.linspace(0.05, 0.95, count))


def class_legend(ax: Axes, classes: NDArray[Any], palette: NDArray[np.float64]) -> None:
    if len(classes) <= _MOST_IN_LEGEND:
        dots = [Line2D([], [], marker="o", linestyle="", color=tuple(palette[n])) for n in classes]
        place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        names, columns = map(str, classes), 1 + (len(classes) > 10)
        ax.legend(dots, names, title="class", frameon=False, ncols=columns, **place)


def labelled(name: str, given: Any) -> dict[str, Any]:
    """A mapping from labels to things as it is, or one thing with an empty label."""
    if not isinstance(given, Mapping):
        return {"": given}
    if not given:
        raise ValueError(f"{name} is empty, so there is nothing to draw.")
    return {str(label): value for label, value in given.items()}


def numbers(name: str, given: Any) -> NDArray[Any]:
    """A real array on the host, with any floats as float64."""
    if isinstance(given, jax.core.Tracer):
        raise TypeError(f"{name} has no values under jit, vmap or grad. Return it, and plot then.")
    array = np.asarray(given)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(float)
    if array.dtype.kind not in "biu":
        got = type(given).__name__ if array.dtype == object else array.dtype
        raise TypeError(f"{name} must be one array of real numbers, not {got}.")
    return array
