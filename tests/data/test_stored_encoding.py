"""The `data.json` of each format version keeps opening, and its runs keep their data."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

from lpjax import data
from lpjax.data import Encoding
from lpjax.training._feed import Data
from lpjax.training._storage._fingerprint import check_fingerprint, fingerprint

HERE = Path(__file__).parent


def test_version_1_opens_whole():
    text = (HERE / "encoding_v1.json").read_text()
    stored, encoding = json.loads(text), Encoding.from_json(text)
    assert stored.pop("format_version") == 1
    assert stored.items() <= json.loads(encoding.to_json()).items()
    assert (encoding.columns, encoding.outputs) == (("rooms", "area"), ("price",))
    np.testing.assert_allclose(encoding.encode([np.add(stored["mean"], stored["spread"])]), 1)
    np.testing.assert_allclose(encoding.decode(np.zeros((1, 1))), [stored["target_mean"]])


@pytest.mark.parametrize("case", json.loads((HERE / "tables_v1.json").read_text()))
def test_a_table_gives_the_examples_that_a_checkpoint_of_version_1_noted(case, tmp_path):
    (path := tmp_path / "t.csv").write_text(case["text"], "utf-8")
    with warnings.catch_warnings(action="ignore"):
        notes = fingerprint(Data.of(data.table(path, **case["options"]), None, None, 0))
    with warnings.catch_warnings(action="error"):  # Another split or value gives a warning.
        check_fingerprint(case["notes"], notes)
    for key in "positions", "table_width", "lowest", "highest":
        assert notes["encoding"][key] == case["notes"]["encoding"][key]
