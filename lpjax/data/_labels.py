"""A user's labels: whether they are classes or values, and which of them are the same."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lpjax._checks import check_choice
from lpjax.data._names import fold

FEW = 20  # Up to this many different whole numbers look like classes.
MISSING = re.compile(r"|nan|null|#?n/a|<na>|\?|#\w+(/0)?[!?]", re.I)
SAY_TASK = "give the task, classes or values (data.task= on the command line, task= in Python)"


class Labels(NamedTuple):
    """Class numbers (N,) with the classes' names, or values (N, K) with the targets' names."""

    task: str
    values: NDArray[Any]
    names: tuple[str, ...]


def check_task(task: str | None) -> None:
    if task is not None:
        check_choice("task", task, ("classes", "values"))


def infer_task(numbers: NDArray[Any]) -> str:
    """The task of one column of numbers, or ValueError if it could be either."""
    distinct, counts = np.unique(numbers, return_counts=True)
    kinds, rows = len(distinct), len(numbers)
    if (distinct == np.rint(distinct)).all():
        counted = distinct[0] in (0, 1) and int(distinct[-1]) - int(distinct[0]) == kinds - 1
        if kinds <= max(2, min(FEW, rows // 2)) or (counted and counts.min() >= 5):
            return "classes"
        if kinds > max(FEW, rows // 2):
            return "values"
    elif kinds > min(FEW, rows // 2):
        return "values"
    raise ValueError(
        f"the labels are {kinds} different numbers in {rows} rows, which may be classes or "
        f"quantities; {SAY_TASK}"
    )


def text_classes(
    cells: Sequence[str],
    task: str | None,
    match_case: bool,
    fault: Callable[[int, str], Exception],
    codes: NDArray[Any] | None = None,
) -> Labels:
    """Classes of text, in which runs of spaces and, by default, letter case do not count.

    Row i has the label `cells[codes[i]]`, or by default `cells[i]`.
    """
    codes = np.arange(len(cells)) if codes is None else codes
    cells = [" ".join(cell.split()) for cell in cells]
    keys = {cell: cell if match_case else fold(cell) for cell in dict.fromkeys(cells)}
    for cell in keys:
        if MISSING.fullmatch(cell):
            problem = f"{cell!r} stands for a missing label" if cell else "the cell is empty"
        elif cell == "NA" and task is None:
            problem = f"'NA' may be a missing label; if not, {SAY_TASK}"
        else:
            continue
        raise fault(int((codes == cells.index(cell)).argmax()), problem)
    if task is None and len(keys) > max(FEW, len(codes) // 2):
        raise ValueError(
            f"the labels are {len(keys)} different texts in {len(codes)} rows, such as "
            f"{cells[0][:40]!r}. Write quantities as plain numbers; for classes, {SAY_TASK}"
        )
    return classes([keys[cell] for cell in cells], cells, codes)


def classes(
    keys: Sequence[Any], spellings: Sequence[str], codes: NDArray[Any] | None = None
) -> Labels:
    """Number the keys in their order, and name each by its commonest spelling."""
    _warn_of_merging(keys, spellings)
    codes = np.arange(len(keys)) if codes is None else codes
    counts: Counter[tuple[Any, str]] = Counter()
    for key, spelling, count in zip(keys, spellings, np.bincount(codes).tolist(), strict=True):
        counts[key, spelling] += count
    names: dict[Any, str] = {}
    for (key, spelling), _ in counts.most_common():
        names.setdefault(key, spelling)
    if len(names) == 1:
        raise ValueError(f"every label is {spellings[0]!r}, so there is nothing to tell apart")
    numbers = {key: number for number, key in enumerate(sorted(names))}
    values = np.array([numbers[key] for key in keys], np.int32)[codes]
    return Labels("classes", values, tuple(names[key] for key in numbers))


def _warn_of_merging(keys: Sequence[Any], spellings: Sequence[str]) -> None:
    groups = defaultdict(list)
    for key, spelling in dict.fromkeys(zip(keys, spellings, strict=True)):
        groups[key].append(repr(spelling))
    if merged := [" and ".join(alike[:4]) for alike in groups.values() if len(alike) > 1]:
        others = "".join(f", as are {group}" for group in merged[1:4])
        warnings.warn(
            f"Labels such as {merged[0]} are taken as one class{others}. To keep them apart, set "
            "match_case (data.match_case=true on the command line).",
            stacklevel=5,
        )
