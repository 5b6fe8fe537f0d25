"""The data of a run in any of their forms, and their batches on the way to the devices."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from lpjax._checks import check_count
from lpjax.data import Dataset, Examples, batches
from lpjax.training._placement import DATA_AXIS, Placement
from lpjax.training._task import Labels

BATCH_SIZE = 500  # For validation.
_FORM = "a pair (inputs, labels) or a triple (inputs, labels, mask)"


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """Examples like `data.Examples`, whose inputs and labels are any pytrees of arrays."""

    inputs: Any
    labels: Any
    mask: Any = None

    @staticmethod
    def of(name: str, given: Any) -> "Rows":
        if isinstance(given, Examples):
            given = given.take(slice(None))
            return Rows(given.inputs, given.labels)
        if not isinstance(given, tuple | list) or len(given) not in (2, 3):
            keys = f" with the keys {list(given)}" if isinstance(given, dict) else ""
            raise TypeError(f"{name} must be {_FORM}, not {type(given).__name__}{keys}.")
        # A PyTorch loader turns tuples into lists.
        parts = [tuple(x) if isinstance(x, list) else x for x in given]
        parts = jax.tree.map(lambda x: x if isinstance(x, jax.Array) else np.asanyarray(x), parts)
        leaves = jax.tree.leaves(parts)
        if text := [
            x.dtype for x in leaves if isinstance(x, np.ndarray) and x.dtype.kind in "OSUM"
        ]:
            raise TypeError(f"{name} must hold arrays of numbers, but one has dtype {text[0]}.")
        sizes = {x.shape[:1] for x in leaves}
        if len(sizes) != 1 or sizes & {(), (0,)} or not all(map(jax.tree.leaves, parts[:2])):
            shapes = str(jax.tree.map(np.shape, tuple(parts)))[:200]
            raise ValueError(
                f"{name} must be {_FORM}, and all its arrays must have the examples on axis 0, "
                f"but their shapes are {shapes}."
            )
        return Rows(*parts)

    def __len__(self) -> int:
        return len(jax.tree.leaves(self.inputs)[0])

    def take(self, rows: Any) -> "Rows":
        return Rows(*jax.tree.map(lambda x: x[rows], (self.inputs, self.labels, self.mask)))


Table = Examples | Rows


class InMemory:
    """Examples that can be read in any order, so that the step alone decides the batch."""

    def __init__(self, examples: Table, batch_size: int | None, seed: int) -> None:
        self.examples, self.batch_size, self.seed = examples, batch_size, seed

    def batches(self, start: int, placement: Placement) -> Iterator[tuple[Any, Labels]]:
        """Batch `start` and those after it. Each is read when asked for."""
        examples: Any = self.examples
        size = self.batch_size or len(examples)
        stream = None if self.batch_size is None else batches(examples, size, self.seed, start)
        if size % placement.data_devices:
            raise ValueError(
                f"A batch of {size} examples cannot be split evenly over the "
                f"{placement.data_devices} devices of the axis {DATA_AXIS!r}. Change batch_size."
            )
        if stream is None:
            return itertools.repeat(sent(examples.take(slice(None)), placement))
        return (sent(batch, placement) for batch in stream)


class Stream:
    """The caller's own batches. `examples` is the first of them.

    Attributes:
        can_seek: They come from a function, which can start at any batch.
        replays: They come as they did when the run began, so a resumed run skips those it has had.
    """

    batch_size = None

    def __init__(self, source: Iterable[Any] | Callable[[int], Iterable[Any]], seed: int) -> None:
        self._source, self.seed, self.replays = source, seed, True
        self.can_seek = not isinstance(source, Iterable)
        self._batches = self._from(0)
        if (first := next(self._batches, None)) is None:
            raise ValueError("The training data yield no batch. An iterator can be used only once.")
        self.examples = Rows.of("A batch", first)

    def batches(self, start: int, placement: Placement) -> Iterator[tuple[Any, Labels]]:
        if start and self.can_seek:
            rows: Iterable[Rows] = (Rows.of("A batch", x) for x in self._from(start))
        else:
            whole = itertools.chain([self.examples], (Rows.of("A batch", x) for x in self._batches))
            rows = itertools.islice(whole, start if self.replays else 0, None)
        return (sent(batch, placement) for batch in rows)

    def _from(self, start: int) -> Iterator[Any]:
        source = self._source
        if not isinstance(source, Iterable):
            yield from source(start)
            return
        is_empty = False
        while not is_empty:  # A loader starts again, and an iterator has nothing left.
            is_empty = True
            for batch in source:
                is_empty = False
                yield batch


@dataclasses.dataclass(frozen=True)
class Data:
    """All that a run reads. `dataset` is the `Dataset` that they came as, if they did."""

    train: InMemory | Stream
    validation: Any
    dataset: Dataset | None

    @staticmethod
    def of(given: Any, validation: Any, batch_size: int | None, seed: int) -> "Data":
        dataset = given if hasattr(given, "train") and hasattr(given, "validation") else None
        if dataset is not None:
            given = dataset.train
        if isinstance(validation, Iterator):
            raise TypeError(
                "validation is read many times, but an iterator can be used only once. Give a "
                "list of its batches, or a loader."
            )
        validation = dataset.validation if dataset and validation is None else validation
        if not isinstance(validation, Examples | Iterable | None):
            raise TypeError(
                f"validation must be Examples, {_FORM} of arrays, or a list or loader of such "
                f"batches, not {type(validation).__name__}."
            )
        if isinstance(validation, tuple):
            validation = Rows.of("validation", validation)
        if isinstance(given, Examples | tuple):
            table = given if isinstance(given, Examples) else Rows.of("A tuple of data", given)
            return Data(InMemory(table, batch_size, seed), validation, dataset)
        is_single = isinstance(given, str | dict | np.ndarray | jax.Array)
        if is_single or not (callable(given) or isinstance(given, Iterable)):
            raise TypeError(
                f"dataset must be a data.Dataset, {_FORM} of arrays, or an iterable of such "
                f"batches, not {type(given).__name__}."
            )
        if batch_size is not None:
            raise ValueError("batch_size has no effect on data that come in batches. Leave it out.")
        return Data(Stream(given, seed), validation, None)

    @property
    def classes(self) -> int:
        """The fewest outputs that can predict every label, as far as that is known."""
        return max(_classes_in(self.train.examples), _classes_in(self.validation))

    def validation_batches(self) -> Iterator[Table]:
        return once_through(self.validation, BATCH_SIZE)


def _classes_in(table: Any) -> int:
    if isinstance(table, Examples):
        return 0 if table.task == "values" else int(table.labels.max()) + 1
    if (
        not isinstance(table, Rows)
        or getattr(table.labels, "dtype", np.dtype(float)).kind not in "iu"
    ):
        return 0
    if table.mask is not None and np.shape(table.mask) != table.labels.shape:
        return 0
    counts = True if table.mask is None else np.asarray(table.mask, bool)
    return int(np.max(np.asarray(table.labels), where=counts, initial=0)) + 1


def once_through(examples: Any, batch_size: int) -> Iterator[Table]:
    """Every example once: in batches of `batch_size`, unless they come in batches already."""
    check_count("batch_size", batch_size)
    if isinstance(examples, tuple):
        examples = Rows.of("A tuple of examples", examples)
    if isinstance(examples, Examples | Rows):
        starts = range(0, len(examples), batch_size)
        return (examples.take(slice(start, start + batch_size)) for start in starts)
    return (Rows.of("A batch", batch) for batch in examples)


def sent(batch: Table, placement: Placement) -> tuple[Any, Labels]:
    """Start moving a batch to the devices, without waiting for it."""
    return placement.put_batch((batch.inputs, Labels(batch.labels, getattr(batch, "mask", None))))
