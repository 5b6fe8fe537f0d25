"""Telling whether a resumed run has the data that it started with."""

import json
import warnings
import zlib
from typing import Any

import jax
import numpy as np

from lpjax.data import Encoded, Encoding, Examples
from lpjax.data.internal import check_unchanged
from lpjax.training._feed import Data, Rows, Stream, Table

_MOST_ROWS = 1024
_MOST_NUMBERS = 2**20
_PARTS = {"train": "training", "validation": "validation"}


def fingerprint(data: Data) -> dict[str, Any]:
    """What a checkpoint notes of `data`, in JSON's types. It reads only a sample of the rows."""
    tables = zip(_PARTS, (data.train.examples, data.validation), strict=True)
    notes: dict[str, Any] = {
        part: _sample(table) for part, table in tables if isinstance(table, Examples | Rows)
    }
    if (dataset := data.dataset) is None:
        return notes | {"streamed": isinstance(data.train, Stream)}
    notes |= {"task": dataset.train.task, "classes": int(dataset.classes)}
    if hasattr(dataset, "alphabet"):
        notes["alphabet"] = dataset.alphabet
    if isinstance(dataset, Encoded):
        notes["outputs"] = list(dataset.encoding.outputs)  # All that older checkpoints have of it.
        notes["encoding"] = json.loads(dataset.encoding.to_json())
    return notes


def check_fingerprint(stored: dict[str, Any], now: dict[str, Any]) -> bool:
    """Whether the training examples are the same. Raise if the weights would not suit them."""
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
        if part in stored and part in now and stored[part] != now[part]
    ]
    is_same = stored["train"] == now["train"]
    if now.get("streamed") and not is_same:
        warnings.warn(
            "The batches do not begin as they did when the run started, so none are skipped. The "
            "run goes on with them as they come, and will differ from an unbroken one.",
            stacklevel=5,
        )
    elif changes:
        warnings.warn(
            f"The run resumes on other data than it had: {', and '.join(changes)}. Its metrics "
            "from here on cannot be compared with the earlier ones.",
            stacklevel=5,
        )
    return is_same


def _sample(examples: Table) -> dict[str, Any]:
    inputs = jax.tree.leaves(examples.inputs)
    affordable = max(2, _MOST_NUMBERS * len(examples) // sum(x.size for x in inputs))
    count = min(len(examples), _MOST_ROWS, affordable)
    sample, crc32 = examples.take(np.linspace(0, len(examples) - 1, count).round().astype(int)), 0
    for x in jax.tree.leaves((sample.inputs, sample.labels)):
        crc32 = zlib.crc32(x.tobytes(), crc32)
    return {"shape": list(inputs[0].shape), "crc32": crc32}
