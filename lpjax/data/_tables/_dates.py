"""Columns of dates, with or without a time of day."""

import contextlib
import re
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lpjax.data._tables._cells import DATE, is_missing
from lpjax.data._tables._table import Table, warn

_DAY = 86_400
_DATES = "%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y"
_ORDERED = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}
_CLOCKS = "%H:%M:%S", "%H:%M", "%H:%M:%S.%f"
_TIMES = *_CLOCKS, *(f"{clock}%z" for clock in _CLOCKS), "%I:%M%p", "%I:%M:%S%p"
_NUMERIC = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]")
_TELLING = r"^(\d\d?[-/.])?(1[3-9]|[2-9]\d)[-/.]\d"


def shown_order(table: Table, index: int) -> bool | None:
    """Whether the day comes first, by the first date of a column that allows only one order."""
    cells = table._distinct(index)[0]
    telling = cells.filter(pc.match_substring_regex(cells, _TELLING))
    return int(re.split(r"\D", telling[0].as_py())[0]) > 12 if len(telling) else None


def read_dates(
    table: Table, index: int, day_first: bool | None, usual: bool | None = None
) -> tuple[NDArray[np.float64], bool | None]:
    """Days since 1970 in UTC or NaN, and whether the day comes first, if the dates have an order.

    `day_first` is the user's word. The `usual` order holds unless the dates show another.
    """
    distinct, codes = table._distinct(index)
    known = pc.if_else(pc.equal(distinct, ""), None, distinct)
    for iso in pa.timestamp("us"), pa.timestamp("us", "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            known[:20].cast(iso)  # A cast that fails is slow.
            ticks = known.cast(iso).cast(pa.int64()).to_numpy(zero_copy_only=False)
            return ticks[codes] / (1e6 * _DAY), None
    cells = distinct.to_pylist()

    def fault(code: int, problem: str) -> ValueError:
        return table._cell_fault(int((codes == code).argmax()), index, problem)

    numeric = {code: found for code, cell in enumerate(cells) if (found := _NUMERIC.match(cell))}
    if numeric and day_first is None:
        code, found = next(iter(numeric.items()))
        orders = shown_order(table, index), usual, found[2] == "." or None
        day_first = next((order for order in orders if order is not None), None)
        if day_first is None:
            raise fault(
                code,
                "may have the day or the month first; write dates as 2024-01-31, or give "
                "day_first (--day-first true or false for lpjax predict, data.day_first= for "
                "lpjax train, day_first= in Python)",
            )
    days, short = np.full(len(cells), np.nan), []
    for code, cell in enumerate(cells):
        if parts := DATE.fullmatch(cell):
            text = re.sub(r"(?i)(?<=sep)t\b\W*|\W+", " ", parts[1])
            date = _seconds(text, _DATES + _ORDERED[bool(day_first)])
            short += [] if re.search(r"\d{4}", text) else [code]
            time = re.sub(r"\s", "", parts[2] or "0:00").replace("UTC", "Z")
            days[code] = (date + _seconds(f"1970 {time}", _TIMES, "%Y ")) / _DAY
        if np.isnan(days[code]) and not is_missing(cell):
            order = f" with the {'day' if day_first else 'month'} first" * (code in numeric)
            raise fault(code, f"is not a date{order}")
    if short:  # Neither the century nor the place of the year is certain.
        read = np.floor(days[short]).astype(int).astype("datetime64[D]")
        span = f"is read as {read[0]}, and the two-digit years give {read.min()} to {read.max()}"
        warn(str(fault(short[0], f"{span}. If that is wrong, write dates as 2024-01-31.")))
    return days[codes], day_first if numeric else None


@lru_cache(2**17)
def _seconds(text: str, forms: tuple[str, ...], prefix: str = "") -> float:
    for form in forms:
        with contextlib.suppress(ValueError):
            moment = datetime.strptime(text, prefix + form)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return np.nan
