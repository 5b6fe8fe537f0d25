"""The way from one column of a table to the numbers that a network sees."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpjax._checks import check_choice

_PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}  # In days.


@dataclass(frozen=True)
class ColumnEncoding:
    """How a column becomes inputs. docs/data.md describes the attributes, under `data.json`."""

    kind: str
    fill: float | None = None
    marks_missing: bool = False
    unit: str = ""
    categories: tuple[str, ...] = ()
    match_case: bool = False
    day_first: bool | None = None
    has_time: bool = False

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, ("number", "boolean", "date", "category"))
        object.__setattr__(self, "categories", tuple(self.categories))
        texts = all(isinstance(text, str) for text in (self.unit, *self.categories))
        if not texts or not math.isfinite(self.fill or 0) or self.day_first not in (None, 0, 1):
            raise ValueError(f"a column's encoding has a wrong entry: {str(self)[:100]}")

    def __str__(self) -> str:
        if self.kind == "category":
            names = [repr(name[:20]) if name else "missing" for name in self.categories[:6]]
            more = ", ..." * (len(self.categories) > 6)
            return f"{len(self.categories)} categories, one input each ({', '.join(names)}{more})"
        order = {None: "", True: ", day first", False: ", month first"}.get(self.day_first)
        text = {
            "number": {"": "number", "%": "percentage, with 100% as 1"}.get(self.unit),
            "boolean": "boolean, as 1 or 0",
            "date": f"date{order}, as days and the place in the {', '.join(self._periods())}",
        }[self.kind] or f"money in {self.unit}"
        return (
            text + "; a missing one is the mean, with an input that marks it" * self.marks_missing
        )

    def entries(self) -> dict[str, Any]:
        """The attributes that do not have their default."""
        pairs = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in pairs if value != field.default}

    @property
    def width(self) -> int:
        """The number of inputs."""
        return len(self.categories) or 1 + 2 * len(self._periods()) + self.marks_missing

    def with_fill(self, values: NDArray[np.float64]) -> "ColumnEncoding":
        """This encoding with the mean of the training `values` for its gaps."""
        if self.kind == "category":
            return self
        gaps = np.isnan(values)
        known = values[~gaps] if gaps.any() else values
        fill = float((known / len(known)).sum())  # The plain sum may overflow.
        return replace(self, fill=fill, marks_missing=bool(gaps.any()))

    def features(self, values: NDArray[np.float64]) -> Iterator[tuple[NDArray[np.float64], bool]]:
        """Each input, and whether it needs scaling, from numbers, days or category numbers."""
        if self.kind == "category":
            for number in range(len(self.categories)):
                yield (values == number).astype(np.float64), False
            return
        gaps = np.isnan(values)
        yield (np.where(gaps, self.fill or 0, values) if gaps.any() else values), True
        for period in self._periods():
            turns = values / _PERIODS[period]
            angles = (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)
            for wave in np.sin, np.cos:
                yield np.where(gaps, 0.0, wave(angles).astype(np.float64)), False
        if self.marks_missing:
            yield gaps.astype(np.float64), False

    def _periods(self) -> list[str]:
        return [*_PERIODS][: 2 + bool(self.has_time)] if self.kind == "date" else []
