"""The `data.json` of each format version keeps opening."""

import json
from pathlib import Path

import numpy as np

from lpjax.data import Encoding


def test_version_1_opens_whole():
    text = (Path(__file__).parent / "encoding_v1.json").read_text()
    stored, encoding = json.loads(text), Encoding.from_json(text)
    assert stored.pop("format_version") == 1
    assert stored.items() <= json.loads(encoding.to_json()).items()
    assert (encoding.columns, encoding.outputs) == (("rooms", "area"), ("price",))
    np.testing.assert_allclose(encoding.encode([np.add(stored["mean"], stored["spread"])]), 1)
    np.testing.assert_allclose(encoding.decode(np.zeros((1, 1))), [stored["target_mean"]])
