"""A copy of `metrics.csv` for TensorBoard."""

import importlib
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lpjax.training import Record


def writer_class() -> Any:
    try:
        return importlib.import_module("tensorboardX").SummaryWriter
    except ImportError as error:
        raise ValueError(
            "tensorboard=true needs tensorboardX: pip install 'lpjax[tensorboard]', or set "
            "tensorboard=false."
        ) from error


class Board:
    """The events of one run. They start anew from `history`, so that no step appears twice."""

    def __init__(self, folder: Path, history: Iterable[Record]) -> None:
        for earlier in folder.glob("events.out.tfevents.*"):
            earlier.unlink()
        # The path is absolute because tensorboardX takes "s3:..." for an address.
        # `purge_step` tells a TensorBoard that is running to forget what it has read.
        self._writer = writer_class()(str(folder.resolve()), purge_step=0, flush_secs=10)
        for record in history:
            self.add(record)

    def add(self, record: Record) -> None:
        for name, value in record._asdict().items():
            if name != "step" and value is not None and math.isfinite(value):
                tag = name.replace("_", "/") if "_" in name else f"train/{name}"
                self._writer.add_scalar(tag, float(value), record.step)

    def close(self) -> None:
        self._writer.close()
