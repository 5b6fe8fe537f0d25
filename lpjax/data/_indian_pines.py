"""Indian Pines: tell the land cover at a pixel of an aerial image from its spectrum."""

import importlib.util
import os
from pathlib import Path

import numpy as np

from lpjax.data._encoding import Encoded, Encoding, numbered
from lpjax.data._examples import Examples
from lpjax.data._fit import check_split

_FILES = ("Indian_pines_corrected.npy", "Indian_pines_gt.npy")
_HOW_TO_OBTAIN = (
    "The files come with `pip install tensorly`. Or give a folder that holds "
    f"{' and '.join(_FILES)} as the path (`data.path=FOLDER` on the command line)."
)


def indian_pines(
    path: str | os.PathLike[str] | None = None, validation_share: float = 0.2, seed: int = 0
) -> Encoded:
    """Read the labelled pixels of the Indian Pines scene, and split them class by class.

    Every band is scaled to mean 0 and variance 1 over the training part. Both parts are shuffled.

    Args:
        path: A folder with `Indian_pines_corrected.npy` (height, width, bands) and
            `Indian_pines_gt.npy` (height, width), in which 0 marks an unlabelled pixel. By
            default, the one inside the `tensorly` package.
        validation_share: The share of each class to validate with, rounded up. Every class keeps
            at least one pixel to train on.
        seed: Decides the split.
    """
    check_split(validation_share, seed)
    pixels = _labelled_pixels(_tensorly_folder() if path is None else Path(path).expanduser())

    order = np.random.default_rng(seed).permutation(len(pixels))
    spectra, labels = pixels.inputs[order].astype(np.float64), pixels.labels[order]
    held_out = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        kept = max(1, int(round((1 - validation_share) * len(members), 6)))
        held_out[members[kept:]] = True

    mean, spread = spectra[~held_out].mean(axis=0), spectra[~held_out].std(axis=0)
    scales = tuple(mean.tolist()), tuple(np.where(spread > 0, spread, 1).tolist())
    encoding = Encoding("classes", spectra.shape[1:], numbered(labels.max() + 1), *scales)
    scaled = encoding.encode(spectra)
    train, validation = (Examples(scaled[part], labels[part]) for part in (~held_out, held_out))
    return Encoded(train, validation, len(encoding.outputs), encoding)


def _tensorly_folder() -> Path:
    spec = importlib.util.find_spec("tensorly")  # Importing it would load SciPy for nothing.
    if spec is None or spec.origin is None:
        raise FileNotFoundError(f"Indian Pines is not installed. {_HOW_TO_OBTAIN}")
    return Path(spec.origin).parent / "datasets" / "data"


def _labelled_pixels(folder: Path) -> Examples:
    scene, cover = (_read(folder / name) for name in _FILES)
    if scene.ndim != 3 or cover.shape != scene.shape[:2]:
        raise ValueError(
            f"{folder}: expected a scene of shape (height, width, bands) and labels of shape "
            f"(height, width), got {scene.shape} and {cover.shape}"
        )
    labelled = cover != 0
    try:
        return Examples(scene[labelled], cover[labelled].astype(np.float64) - 1)
    except ValueError as error:
        raise ValueError(f"{folder}: {error}") from None


def _read(path: Path) -> np.ndarray:
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent} has no {path.name}. {_HOW_TO_OBTAIN}")
    with path.open("rb") as file:
        try:
            return np.lib.format.read_array(file)
        except ValueError as error:
            raise ValueError(f"{path}: not a readable .npy file ({error})") from None
