"""The peaks problem: tell which level set of a smooth function a point of the plane lies in."""

import numpy as np
from numpy.typing import NDArray

from lpjax._checks import check_count
from lpjax.data._examples import Dataset, Examples
from lpjax.data._limits import check_fits

_CLASSES = 5
_LEVELS = np.linspace(-6.55, 8.11, _CLASSES + 1)[1:-1]  # Equal bands of the function's range.
_MOST_POINTS = 10**8
_BYTES_PER_POINT = 24  # While it is being made.
_CANDIDATES = 8192  # Points drawn at a time.


def peaks(train_size: int = 5000, validation_size: int = 1000, seed: int = 0) -> Dataset:
    """Generate points of [-3, 3]², labelled by five bands of the height of MATLAB's `peaks`.

    The bands divide its range, -6.55 to 8.11, equally. There may be up to 10⁸ points.

    Both parts are shuffled, and have equally many points of each class, to within one. They are
    drawn independently, so neither depends on the other's size.
    """
    check_count("train_size", train_size)
    check_count("validation_size", validation_size)
    check_count("seed", seed, minimum=0)
    if (points := train_size + validation_size) > _MOST_POINTS:
        raise ValueError(
            f"train_size and validation_size add up to {points:,}, but the limit is "
            f"{_MOST_POINTS:,} points."
        )
    check_fits(f"{points:,} points", _BYTES_PER_POINT * points, "Lower train_size.")
    train, validation = np.random.default_rng(seed).spawn(2)
    return Dataset(_sample(train, train_size), _sample(validation, validation_size), _CLASSES)


def _sample(rng: np.random.Generator, size: int) -> Examples:
    """Choose the labels first, then fill their slots with uniform points of the right band."""
    labels = rng.permutation(np.arange(size) % _CLASSES).astype(np.int32)
    points = np.empty((size, 2), np.float32)
    unfilled = [np.flatnonzero(labels == label) for label in range(_CLASSES)]
    while any(len(slots) for slots in unfilled):
        # Rounded before labelling, so that each label is right for the point as stored.
        candidates = rng.uniform(-3, 3, (_CANDIDATES, 2)).astype(np.float32)
        bands = np.digitize(_height(candidates), _LEVELS)
        for label, slots in enumerate(unfilled):
            found = candidates[bands == label][: len(slots)]
            points[slots[: len(found)]] = found
            unfilled[label] = slots[len(found) :]
    return Examples(points, labels)


def _height(points: NDArray[np.float32]) -> NDArray[np.float64]:
    x, y = points.astype(np.float64).T
    return (
        3 * (1 - x) ** 2 * np.exp(-(x**2) - (y + 1) ** 2)
        - 10 * (x / 5 - x**3 - y**5) * np.exp(-(x**2) - y**2)
        - np.exp(-((x + 1) ** 2) - y**2) / 3
    )
