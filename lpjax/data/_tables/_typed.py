"""Tables whose cells have types: DataFrames, Parquet, Feather and workbooks."""

import csv
import io
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lpjax.data._limits import check_table_size
from lpjax.data._names import fold
from lpjax.data._tables._table import Table, warn


def from_frame(frame: Any, path: str) -> Table:
    """Numbers stay as they are, and the rest becomes the text that a CSV file would hold."""
    try:
        table = pa.table(frame)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"give a file, or columns of one type each: {error}") from None
    kept = [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    if not (table := table.select(kept)).num_rows or not kept:
        raise ValueError("it has no rows")
    columns, size, categorical = list[Any](), 0, []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(cells.type):
            parts = [(_text(part.dictionary, name, path), part.indices) for part in cells.chunks]
            size += sum(pc.sum(pc.binary_length(d).take(i), min_count=0).as_py() for d, i in parts)
            check_table_size(size=size)  # One long text may fill every row.
            categorical += [len(columns)] * pa.types.is_primitive(cells.type.value_type)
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
    return found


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
    return from_frame(
        parquet.ParquetFile(pa.BufferReader(content), read_dictionary=coded).read(), path
    )


def read_sheet(
    content: bytes, title: str | None, decimal: str | None, path: str
) -> tuple[str, bytes]:
    """The name of a workbook's sheet, by default its first that is shown, and its cells as CSV."""
    import openpyxl

    rows, width, size = [], 0, 0
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern styles and drawings.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            found = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
            if title is not None:
                found = [name for name in book.sheetnames if fold(name) == fold(str(title))]
            if not found:
                raise ValueError(f"no sheet is called {title!r}; there are {book.sheetnames[:12]}")
            (sheet := book[found[0]]).reset_dimensions()  # Some programs state them wrongly.
            for values in sheet.iter_rows(values_only=True):
                row = [_spelt(value, decimal or ".") for value in values]
                rows.append(row if any(row) else [])
                width, size = max(width, len(row)), size + sum(map(len, row))
                check_table_size(len(rows), width, size)
    except (AttributeError, LookupError, SyntaxError, TypeError) as error:
        raise ValueError(f"it is not a whole workbook ({error})") from None
    if len(found) > 1:
        warn(
            f"{path}: of the sheets {found[:12]}, the first is read. For another, give its name "
            "(--sheet for lpjax predict, data.sheet= for lpjax train, sheet= in Python)."
        )
    csv.writer(out := io.StringIO()).writerows(r and r + [""] * (width - len(r)) for r in rows)
    return found[0], out.getvalue().encode()


def _spelt(value: Any, decimal: str) -> str:
    text = "" if value is None else " ".join(str(value).split())
    return text.replace(".", decimal) if isinstance(value, float) else text
