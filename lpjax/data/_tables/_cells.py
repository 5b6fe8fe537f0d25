"""What one cell holds, as people and spreadsheets write it."""

import re
from collections import Counter
from functools import lru_cache

TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
OTHER_MARK = {".": ",", ",": "."}
_PLAIN = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
_MISSING = re.compile(r"|[+-]?nan|(?-i:na|NA|NaT)|#?n/a|<na>|null|none|#\w+(/0)?[!?]|-|\?", re.I)
_MONEY = r"[A-Z]{0,2}[$€£¥₹₩₽₺]|USD|EUR|GBP|JPY|CHF|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr|zł"
_UNIT = re.compile(rf"^([(+-]?)({_MONEY}) *| *({_MONEY}|%)(?=\)?$)")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ](?:\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})(?:[T, ]+(\d\d?:\d\d.*))?",
    re.I,
)


def _numeral(mark: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]} ']\d{{3}})+|\d+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[ed][+-]?\d+)?", re.I)


_NUMERALS = {mark: _numeral(mark) for mark in OTHER_MARK}
_FOR_FLOAT = {mark: str.maketrans(mark + "dD", ".ee", OTHER_MARK[mark] + " '") for mark in ".,"}


def split_unit(cell: str) -> tuple[str, str]:
    """The numeral, and the currency or "%", if any. Accountants write -5 as (5), 0 as $-."""
    cell, unit = cell.translate(_PLAIN), ""
    if found := _UNIT.search(cell):
        cell, unit = _UNIT.sub(r"\1", cell, count=1), found[2] or found[3]
        cell = "0" if cell == "-" and unit != "%" else cell
    return (f"-{cell[1:-1]}" if cell[:1] + cell[-1:] == "()" else cell), unit


@lru_cache(2**17)
def marks(numeral: str) -> str:
    """The decimal marks with which `numeral` is a number: both for "12" and for "1,234"."""
    numeral = numeral.translate(_PLAIN)
    return "".join(mark for mark, form in _NUMERALS.items() if form.fullmatch(numeral))


def to_number(numeral: str, mark: str) -> float:
    return float(numeral.translate(_PLAIN).translate(_FOR_FLOAT[mark]))


def is_missing(cell: str) -> bool:
    """Whether `cell` is empty, or one of the words that stand where a value should."""
    return bool(_MISSING.fullmatch(cell))


def kind_of(cell: str) -> str:
    """One of number, missing, amount (a number with a unit or brackets), date, boolean and text."""
    if marks(cell):
        return "number"
    if is_missing(cell):
        return "missing"
    if marks(split_unit(cell)[0]):
        return "amount"
    return "date" if DATE.fullmatch(cell) else "boolean" if cell.lower() in TRUTHS else "text"


def usual_kind(kinds: Counter[str]) -> str:
    """The kind of at least half the cells that are not missing, and else "text"."""
    counts = Counter({kind: count for kind, count in kinds.items() if kind != "missing"})
    total = counts.total()
    if counts["amount"] > counts["number"]:
        counts["amount"] += counts.pop("number", 0)
    else:
        counts["number"] += counts.pop("amount", 0)
    usual = (k for k in ("number", "amount", "date", "boolean") if 2 * counts[k] >= total)
    return next(usual, "text") if total else "missing"
