"""Tables whose cells have types: DataFrames, Parquet, Feather and workbooks."""

import contextlib
import csv
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lpjax.data._limits import check_table_size
from lpjax.data._names import fold
from lpjax.data._tables._cells import marks, split_unit
from lpjax.data._tables._table import Table, warn

# openpyxl tells neither of these while it streams a sheet. A saved empty text has t="str".
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_UNSAVED = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def from_frame(frame: Any, path: str, plain: Collection[str] = ()) -> Table:
    """Numbers stay as they are, and the rest becomes the text that a CSV file would hold.

    The columns `plain` are no categories, even if they are stored as such.
    """
    table, index = _as_arrow(frame)
    kept = [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    if not (table := table.select(kept)).num_rows or not kept:
        raise ValueError("it has no rows")
    columns, size, categorical = list[Any](), 0, []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(cells.type):
            parts = [(_text(part.dictionary, name, path), part.indices) for part in cells.chunks]
            size += sum(pc.sum(pc.binary_length(d).take(i), min_count=0).as_py() for d, i in parts)
            check_table_size(size=size)  # One long text may fill every row.
            categorical += [len(columns)] * (name not in plain)
            cells = pa.chunked_array(texts.take(indices) for texts, indices in parts)
        elif pa.types.is_decimal(cells.type):
            cells = cells.cast(pa.string()).cast(pa.float64())
        if pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.timestamp("us"), safe=False)  # In UTC.
        elif pa.types.is_duration(cells.type):
            cells = pa.chunked_array([cells.to_numpy() / np.timedelta64(1, "s")])
        if not pa.types.is_integer(cells.type) and not pa.types.is_floating(cells.type):
            cells = pa.chunked_array([_text(part, name, path) for part in cells.chunks]).fill_null(
                ""
            )
        columns.append(cells)
    names = [name.strip() for name in table.column_names]
    found = Table(path, names, columns, np.arange(1, len(table) + 1, dtype=np.int32))
    found._categorical = categorical
    found.width -= sum(not name.startswith("__index_level_") for name in index)
    return found


def _as_arrow(frame: Any) -> tuple[pa.Table, list[str]]:
    """The columns, and the names of the last ones, which are pandas' index."""
    if isinstance(frame, Mapping) or (hasattr(frame, "iloc") and frame.ndim == 2):
        levels = () if isinstance(frame, Mapping) else frame.index.names
        named = [name for name in levels if name is not None and name not in frame]
        pairs = [*frame.items(), *((name, frame.index.get_level_values(name)) for name in named)]
        table = pa.table([_array(cells) for _, cells in pairs], [str(name) for name, _ in pairs])
        return table, table.column_names[len(frame.keys()) :]
    try:
        table = pa.table(frame)
    except TypeError:
        raise ValueError("give a file, a DataFrame or a dict of columns") from None
    index = (table.schema.pandas_metadata or {}).get("index_columns", ())
    return table, [name for name in table.column_names if name in index]


def _array(cells: Any) -> Any:
    """A lone value is one row. Mixed types, intervals and the like become text."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    cells = cells if np.iterable(cells) and not isinstance(cells, str) else [cells]
    with contextlib.suppress(pa.ArrowException, TypeError, OverflowError):
        array = pa.array(cells, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.ExtensionType):
            return array
    return pa.array(["" if cell is None else str(cell) for cell in cells])


def _text(cells: pa.Array, name: str, path: str) -> pa.Array:
    try:
        return pc.utf8_trim_whitespace(cells.cast(pa.string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        warn(f"{path}: {name!r} holds neither numbers nor text, and is read as empty.")
        return pa.repeat("", len(cells))


def from_columnar(content: bytes, path: str) -> Table:
    """Feather or Parquet, whose size is checked before it is unpacked."""
    from pyarrow import dataset, parquet

    if content.startswith(b"ARROW1"):
        file = pa.ipc.open_file(content)
        rows = dataset.IpcFileFormat().make_fragment(pa.py_buffer(content)).count_rows()
        check_table_size(rows, len(file.schema))
        batches, size = [], 0
        for batch in map(file.get_batch, range(file.num_record_batches)):
            size += sum(c.nbytes for c in batch.columns if not pa.types.is_primitive(c.type))
            check_table_size(size=size)
            batches.append(batch)
        return from_frame(pa.Table.from_batches(batches, file.schema), path)
    facts = parquet.read_metadata(pa.BufferReader(content))
    groups = map(facts.row_group, range(facts.num_row_groups))
    parts = [group.column(i) for group in groups for i in range(group.num_columns)]
    texts = [part for part in parts if part.physical_type.endswith("BYTE_ARRAY")]
    check_table_size(
        facts.num_rows, facts.num_columns, sum(t.total_uncompressed_size for t in texts)
    )
    check_table_size(cells=sum(part.num_values for part in parts))  # Lists have more than rows.
    coded = [*{part.path_in_schema for part in texts}]
    plain = [f.name for f in facts.schema.to_arrow_schema() if not pa.types.is_dictionary(f.type)]
    table = parquet.ParquetFile(pa.BufferReader(content), read_dictionary=coded).read()
    return from_frame(table, path, plain)


def read_sheet(
    content: bytes, title: str | None, decimal: str | None, path: str
) -> tuple[str, bytes, list[int]]:
    """A sheet's name, its cells as CSV, and the columns whose text leaves the decimal mark open."""
    import openpyxl

    rows, width, size, count, shown = [], 0, 0, 0, defaultdict(set)
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern styles and drawings.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            found = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
            if title is not None:
                found = [name for name in book.sheetnames if fold(name) == fold(str(title))]
            if not found:
                raise ValueError(f"no sheet is called {title!r}; there are {book.sheetnames[:12]}")
            (sheet := book[found[0]]).reset_dimensions()  # Some programs state them wrongly.
            xml = sheet._get_source().read()
            if unsaved := _UNSAVED.search(xml):
                raise ValueError(
                    f"the formula in {unsaved[1].decode()} has no saved value; open the workbook "
                    "in a spreadsheet program and save it"
                )
            for values in sheet.iter_rows(values_only=True):
                row = {i: _spelt(x, decimal or ".") for i, x in enumerate(values) if x is not None}
                row = {i: text for i, text in row.items() if text}
                for i, text in row.items():
                    if "." in text and isinstance(values[i], str):
                        shown[i].add(marks(split_unit(text)[0]))
                rows.append(row)
                width = max(width, max(row, default=-1) + 1)
                size, count = size + sum(map(len, row.values())), count + len(values)
                check_table_size(len(rows), width, size, count)
            for merged in _MERGED.findall(xml):
                left, top, _, bottom = openpyxl.utils.range_boundaries(merged.decode())
                first, *below = rows[top - 1 : bottom] or [{}]
                text = first.get(left - 1, "")
                size, count = size + len(text) * len(below), count + len(below)
                check_table_size(size=size, cells=count)
                for row in filter(None, below):
                    row[left - 1] = text
    except (AttributeError, LookupError, SyntaxError, TypeError) as error:
        raise ValueError(f"it is not a whole workbook ({error})") from None
    if len(found) > 1:
        warn(
            f"{path}: of the sheets {found[:12]}, the first is read. For another, give its name "
            "(--sheet for lpjax predict, data.sheet= for lpjax train, sheet= in Python)."
        )
    lines = ([row.get(i, "") for i in range(width if row else 0)] for row in rows)
    csv.writer(out := io.StringIO()).writerows(lines)
    return found[0], out.getvalue().encode(), [i for i in shown if shown[i] - {""} == {".,"}]


def _spelt(value: Any, decimal: str) -> str:
    text = " ".join(str(value).split())
    return text.replace(".", decimal) if isinstance(value, float) else text
