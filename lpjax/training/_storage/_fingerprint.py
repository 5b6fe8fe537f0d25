"""Telling whether a resumed run has the data that it started with."""

import json
import warnings
import zlib
from typing import Any

import numpy as np

from lpjax.data import Dataset, Encoded, Encoding, Examples
from lpjax.data.internal import check_unchanged

_MOST_ROWS = 1024
_MOST_NUMBERS = 2**20
_PARTS = {"train": "training", "validation": "validation"}


def fingerprint(dataset: Dataset) -> dict[str, Any]:
    """What a checkpoint notes of `dataset`, in JSON's types. It reads only a sample of the rows."""
    notes: dict[str, Any] = {"task": dataset.train.task, "classes": int(dataset.classes)}
    if hasattr(dataset, "alphabet"):
        notes["alphabet"] = dataset.alphabet
    if isinstance(dataset, Encoded):
        notes["outputs"] = list(dataset.encoding.outputs)  # All that older checkpoints have of it.
        notes["encoding"] = json.loads(dataset.encoding.to_json())
    return notes | {part: _sample(getattr(dataset, part)) for part in _PARTS}


def check_fingerprint(stored: dict[str, Any], now: dict[str, Any]) -> None:
    """Raise if the weights would mean something else, and warn if only the examples differ."""
    if "encoding" in stored and "encoding" in now:
        check_unchanged(*(Encoding.from_json(json.dumps(x["encoding"])) for x in (stored, now)))
    for name in ("task", "alphabet", "classes", "outputs"):
        if name in stored and name in now and stored[name] != now[name]:
            raise ValueError(
                f"The run's data had {name}={stored[name]!r}, but these have {now[name]!r}, so "
                "its weights would mean something else. Restore the data, or start a new run."
            )
    changes = [
        f"the {words} examples have other values"
        if stored[part]["shape"] == now[part]["shape"]
        else f"the {words} inputs had shape {stored[part]['shape']}, now {now[part]['shape']}"
        for part, words in _PARTS.items()
        if stored[part] != now[part]
    ]
    if changes:
        warnings.warn(
            f"The run resumes on other data than it had: {', and '.join(changes)}. Its metrics "
            "from here on cannot be compared with the earlier ones.",
            stacklevel=5,
        )


def _sample(examples: Examples) -> dict[str, Any]:
    affordable = max(2, _MOST_NUMBERS * len(examples) // examples.inputs.size)
    count = min(len(examples), _MOST_ROWS, affordable)
    sample = examples.take(np.linspace(0, len(examples) - 1, count).round().astype(int))
    crc32 = zlib.crc32(sample.labels.tobytes(), zlib.crc32(sample.inputs.tobytes()))
    return {"shape": list(examples.inputs.shape), "crc32": crc32}
