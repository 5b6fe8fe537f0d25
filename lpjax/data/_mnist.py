"""Fashion-MNIST, and other data sets that are laid out as MNIST is."""

import os
from pathlib import Path

import numpy as np

from lpjax.data._encoding import Encoded, Encoding, numbered
from lpjax.data._examples import Examples
from lpjax.data._idx import read_idx

_DEBIAN_FOLDER = "/usr/share/datasets/fashion-mnist"
_HOW_TO_OBTAIN = (
    "Install the files with `apt install dataset-fashion-mnist`, or download the four "
    "*-ubyte.gz files from https://github.com/zalandoresearch/fashion-mnist and give their "
    "folder as the path (`data.path=FOLDER` on the command line)."
)


def fashion_mnist(path: str | os.PathLike[str] | None = None) -> Encoded:
    """Read the four IDX files of Fashion-MNIST, or of MNIST, from the folder `path`.

    The default folder is that of Debian's `dataset-fashion-mnist`. Inputs have the shape
    (examples, height, width, 1), with pixels from 0 to 1. The test images are the validation set.
    """
    folder = Path(_DEBIAN_FOLDER if path is None else path).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. {_HOW_TO_OBTAIN}")
    files = [
        (_find(folder, f"{part}-images", "idx3"), _find(folder, f"{part}-labels", "idx1"))
        for part in ("train", "t10k")
    ]
    train, validation = (_read_examples(images, labels) for images, labels in files)
    classes = int(max(train.labels.max(), validation.labels.max())) + 1
    encoding = Encoding("classes", train.inputs.shape[1:], numbered(classes), spread=(255.0,))
    return Encoded(train, validation, classes, encoding)


def _find(folder: Path, stem: str, kind: str) -> Path:
    # Some unpackers turn the hyphen into a dot, and some give each file a folder of its own.
    names = [f"{stem}{mark}{kind}-ubyte{suffix}" for mark in "-." for suffix in ("", ".gz")]
    for parent in (folder, folder / names[0]):
        for name in names:
            if (parent / name).is_file():
                return parent / name
    raise FileNotFoundError(f"{folder} has no {names[0]}, gzipped or not. {_HOW_TO_OBTAIN}")


def _read_examples(images_path: Path, labels_path: Path) -> Examples:
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.ndim != 3 or images.dtype != np.uint8:
        raise ValueError(
            f"{images_path}: expected uint8 images of shape (examples, height, width), "
            f"got {images.dtype} of shape {images.shape}"
        )
    try:
        return Examples(np.divide(images[..., None], 255, dtype=np.float32), labels)
    except ValueError as error:
        raise ValueError(f"{images_path} with {labels_path.name}: {error}") from None
