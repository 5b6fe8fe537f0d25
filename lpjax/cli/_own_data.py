"""What a run needs of its data: building it, and recording how it was prepared."""

import dataclasses
import sys
from collections import defaultdict
from pathlib import Path

import jax

from lpjax.cli._config._schema import Config
from lpjax.cli._memory import check_limits, check_memory
from lpjax.data import Dataset, Encoded, Encoding, Text
from lpjax.data.internal import EncodedTable, check_unchanged, numbered

_FILE = "data.json"
_MOST_BYTES = 2**28


def prepare(config: Config) -> tuple[Config, Dataset]:
    """Build the data set, fit the batch to it, and refuse a run that is too large.

    This starts JAX, so the devices have to be set up first.
    """
    check_limits(config.model)
    dataset = config.data.build()
    # Stored whole, so that the run resumes from any working directory.
    paths = {
        key: str(Path(value).expanduser().absolute())
        for key, value in vars(config.data).items()
        if key.endswith("path") and value is not None
    }
    config = dataclasses.replace(config, data=dataclasses.replace(config.data, **paths))
    if isinstance(dataset, EncodedTable):
        _say("\n  ".join([dataset._account, *_columns(dataset.encoding)]))
    if config.data.name in ("table", "arrays") and isinstance(dataset, Encoded):
        _say(_summary(dataset))
    count, wanted = len(dataset.train), config.train.batch_size
    if wanted is not None and wanted > count >= config.data_parallel:
        size = count - count % config.data_parallel
        _say(f"train.batch_size is {size}, as there are too few examples for {wanted}.")
        config = dataclasses.replace(
            config, train=dataclasses.replace(config.train, batch_size=size)
        )
    check_memory(config, dataset)
    return config, dataset


def run_files(dataset: Dataset) -> dict[str, str]:
    """The text of each file that describes `dataset` in a run folder."""
    return {_FILE: encoding_of(dataset).to_json()}


def check_same(folder: Path, dataset: Dataset) -> None:
    """Raise if the weights in `folder` would mean something else on `dataset`."""
    if (then := stored_encoding(folder)) is not None:  # Older checkpoints do not note it.
        check_unchanged(then, encoding_of(dataset))


def stored_encoding(folder: Path) -> Encoding | None:
    """A run's description of its data; None if the run has none."""
    path = Path(folder).expanduser() / _FILE
    if not path.is_file():
        return None
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES >> 20} MiB")
        return Encoding.from_json(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"Cannot use {path}: {error}") from None


def encoding_of(dataset: Dataset) -> Encoding:
    if isinstance(dataset, Encoded):
        return dataset.encoding
    task, shape = dataset.train.task, dataset.train.inputs.shape[1:]
    if isinstance(dataset, Text):
        return Encoding(task, shape, tuple(dataset.alphabet))
    return Encoding(task, shape, numbered(dataset.classes, "output_" * (task == "values")))


def _columns(encoding: Encoding) -> list[str]:
    """A line for each way in which columns are encoded."""
    names = [repr(name[:30]) for name in encoding.columns]
    names = names or [f"column {position + 1}" for position in encoding.positions]
    groups = defaultdict(list)
    for name, column in zip(names, encoding.column_encodings, strict=True):
        groups[str(column)].append(name)
    return [
        f"{', '.join(alike[:12])}{f' and {len(alike) - 12} more' * (len(alike) > 12)}: {way}"
        for way, alike in groups.items()
    ]


def _summary(dataset: Encoded) -> str:
    encoding = dataset.encoding
    names = ", ".join(repr(name[:30]) for name in encoding.outputs[:8])
    names += ", ..." * (dataset.classes > 8)
    is_regression = encoding.task == "values"
    aim = f"regression of {names}" if is_regression else f"{dataset.classes} classes, {names}"
    return (
        f"data.task={encoding.task}: {aim}. {len(dataset.train)} examples of "
        f"{' x '.join(map(str, encoding.input_shape))} inputs to train on, and "
        f"{len(dataset.validation)} to validate with."
    )


def _say(message: str) -> None:
    if jax.process_index() == 0:
        print(f"lpjax: {message}", file=sys.stderr)
