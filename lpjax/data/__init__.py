"""Data sets, file readers and batching, in NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

from lpjax.data._arrays import arrays
from lpjax.data._batches import batches
from lpjax.data._encoding import Encoded, Encoding
from lpjax.data._examples import Dataset, Examples
from lpjax.data._idx import read_idx
from lpjax.data._indian_pines import indian_pines
from lpjax.data._mnist import fashion_mnist
from lpjax.data._peaks import peaks
from lpjax.data._text import Text, text
from lpjax.data._ucr import ucr

if TYPE_CHECKING:
    from lpjax.data._tables._dataset import table
    from lpjax.data._tables._read import read_table
    from lpjax.data._tables._table import Table

# These load pyarrow, which only tables need.
_LAZY = {"Table": "_table", "read_table": "_read", "table": "_dataset"}

__all__ = [
    "Dataset",
    "Encoded",
    "Encoding",
    "Examples",
    "Table",
    "Text",
    "arrays",
    "batches",
    "fashion_mnist",
    "indian_pines",
    "peaks",
    "read_idx",
    "read_table",
    "table",
    "text",
    "ucr",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}._tables.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
