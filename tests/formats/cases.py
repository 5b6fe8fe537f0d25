"""The reference's test data, which lie beside the repository where they are available."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

from lpjax import formats

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"
needs_reference = pytest.mark.skipif(
    not REFERENCE.is_dir(), reason="the reference's test data are not in ../shared/reference"
)


def load(number):
    (path,) = (REFERENCE / "cases").glob(f"{number:02d}_*.json")
    case = json.loads(path.read_text())
    return case, formats.Config(**case["config"])


def to_params(config, tree):
    parts = filter(None, [tree["opening"], *tree["hidden"], tree["classifier"]])
    flat = np.concatenate([np.ravel(part[name]) for part in parts for name in "Wb"])
    return formats.unflatten_weights(config, flat)


def assert_close(actual, desired, tolerance=1e-11):
    """Compare each array to within `tolerance` times its largest magnitude."""
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(desired), strict=True):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max())
