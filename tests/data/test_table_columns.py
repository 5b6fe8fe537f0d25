"""Columns of every kind, in every format, from training to predicting."""

import bz2
import dataclasses
import datetime
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import feather, parquet

from lpjax import data
from lpjax.data import _limits
from lpjax.data.internal import check_unchanged

pytestmark = pytest.mark.filterwarnings("error")
COLUMNS = {
    "size": [1.5, None, 3.25, 4.0] * 5,
    "city": ["Rome", "Oslo", "Lima", "Oslo", None] * 4,
    "sold": [True, False, False, False] * 5,
    "day": [datetime.date(2024, 1 + i % 12, 5 + i) for i in range(20)],
    "y": ["a", "b"] * 10,
}


def as_csv(columns):
    return pd.DataFrame(columns).to_csv(index=False)


@pytest.fixture
def file(tmp_path):
    def write(content):
        (path := tmp_path / "t").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return write


def unscaled(file, cells, **options):
    """The encoding of one column, and the inputs that its cells give."""
    path = file(as_csv({"x": cells * 10, "y": np.repeat(["a", "b"], 5 * len(cells))}))
    encoding = data.table(path, "y", standardize=False, **options).encoding
    return encoding, encoding.encode(path)[: len(cells)]


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def saved(write, columns, **options):
    write(pa.table(columns), out := io.BytesIO(), **options)
    return out.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


ROWS = [[*COLUMNS], *zip(*COLUMNS.values(), strict=True)]
TEXT = as_csv(COLUMNS).encode()
FORMS = {
    "gzip": lambda: gzip.compress(TEXT),
    "bzip2": lambda: bz2.compress(TEXT),
    "xz": lambda: lzma.compress(TEXT),
    "zip": lambda: zipped({"a/t.csv": TEXT, "__MACOSX/a/._t.csv": "\0"}),
    "parquet": lambda: saved(parquet.write_table, COLUMNS, row_group_size=7),
    "feather": lambda: saved(feather.write_feather, COLUMNS),
    "xlsx": lambda: workbook(Sales=[["Sales of 2024"], [], *ROWS]),
    "zipped xlsx": lambda: zipped({"t.xlsx": workbook(Sales=ROWS)}),
    "semicolons": lambda: TEXT.replace(b",", b";").replace(b".", b","),
    "frame": lambda: pd.DataFrame(COLUMNS, index=np.arange(20) ** 2).astype(
        {"city": "category", "day": "datetime64[ns]"}
    ),
    "dict": lambda: COLUMNS,
    "as from Polars": lambda: (
        COLUMNS | {"city": pa.array(COLUMNS["city"], pa.string_view()).dictionary_encode()}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_examples_of_plain_text(file, form):
    expected = data.table(path := file(TEXT), "y")
    inputs = expected.encoding.encode(path)
    source = file(source) if isinstance(source := FORMS[form](), bytes) else source
    dataset = data.table(source, "y")
    mark = "," if form == "semicolons" else None
    assert dataset.encoding == dataclasses.replace(expected.encoding, decimal=mark)
    assert_array_equal(dataset.train.inputs, expected.train.inputs)
    assert_array_equal(dataset.validation.labels, expected.validation.labels)
    assert_array_equal(expected.encoding.encode(source), inputs)
    assert sorted(inputs.tolist()) == sorted(
        [*dataset.train.inputs.tolist(), *dataset.validation.inputs.tolist()]
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12.5%", "-3%"], [0.125, -0.03]),
        (["12,5 %", "0"], [0.125, 0]),
        (["$1,234", "-$5"], [1234, -5]),
        (["$1,234.50", "($5.25)", "7"], [1234.5, -5.25, 7]),
        (["1.234,5\u00a0€", "\u22122 €"], [1234.5, -2]),
        (["CHF 1'200", "CHF 3"], [1200, 3]),
        (["TRUE", "false", "Yes", "no"], [1, 0, 1, 0]),
    ],
)
def test_a_cell_is_one_number(file, cells, values):
    assert_allclose(unscaled(file, cells)[1], np.array(values)[:, None], 1e-7)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["1970-02-01", "1971-01-13"], {}),
        (["1970/2/1", "1971/1/13"], {}),
        (["01/02/1970", "13/01/1971"], {}),
        (["2/1/1970", "1/13/1971"], {}),
        (["01.02.1970", "13.01.1971"], {}),
        (["1 Feb 1970", "January 13, 1971"], {}),
        (["1970-02-01T01:00+01:00", "1971-01-13T00:00:00Z"], {}),
        (["01/02/1970 12:00 AM", "13 jan 1971 0:00"], {"day_first": True}),
    ],
)
def test_a_date_is_its_days_and_its_place_in_the_year_and_the_week(file, cells, options):
    days = np.array([[31], [377]])
    year, week = 2 * np.pi * days / 365.2425, 2 * np.pi * days / 7
    expected = np.hstack([days, np.sin(year), np.cos(year), np.sin(week), np.cos(week)])
    assert_allclose(unscaled(file, cells, **options)[1], expected, atol=1e-6)


def test_a_time_of_day_counts_and_the_order_of_training_holds_in_predicting(file):
    encoding, inputs = unscaled(file, ["1/13/1970 6:00", "1/2/1970 6:00 pm"])
    assert_allclose(inputs[:, [0, 5, 6]], [[12.25, 1, 0], [1.75, -1, 0]], atol=1e-6)
    assert encoding.encode({"x": ["1/3/1970"]})[0, 0] == 2
    assert encoding.encode({"x": ["3/1/1970"]}, day_first=True)[0, 0] == 2


def test_categories_are_one_input_each_and_an_unseen_one_is_none(file):
    encoding, inputs = unscaled(file, ["red", "Blue", " RED", "red", "", "#N/A"])
    assert encoding.column_encodings[0].categories == ("", "Blue", "red")
    assert inputs.tolist() == np.eye(3)[[2, 1, 2, 2, 0, 0]].tolist()
    with pytest.warns(UserWarning, match=r"row 2, column 1: 'pink' is no category"):
        assert encoding.encode([["BLUE"], ["pink"]]).tolist() == [[0, 1, 0], [0, 0, 0]]
    assert unscaled(file, ["m", "M"], match_case=True)[1].tolist() == [[0, 1], [1, 0]]


def test_numbers_are_categories_on_request(file):
    encoding, inputs = unscaled(file, ["7", "3+", "7.0"], categories="x")
    assert inputs.tolist() == [[0, 1], [1, 0], [0, 1]]
    assert encoding.encode(np.array([[7.0]])).tolist() == [[0, 1]]
    frame = pd.DataFrame({"x": pd.Categorical([7, 3] * 10), "y": COLUMNS["y"]})
    assert data.table(frame, "y").encoding.column_encodings[0].categories == ("3", "7")


def test_only_the_commonest_categories_get_an_input():
    cells = [f"c{i}" for i in range(100)] * 20 + [f"rare{i}" for i in range(50)] * 2
    columns = {"x": cells, "y": np.arange(len(cells)) % 2}
    assert {*data.table(columns, "y").encoding.column_encodings[0].categories} == {*cells[:100]}
    assert data.table(columns, "y", categories="x").encoding.input_shape[0] > 140


def test_a_missing_number_is_the_mean_of_the_training_rows(file):
    dataset = data.table({"x": [i * i or None for i in range(4)] * 5, "y": COLUMNS["y"]}, "y")
    values, is_missing = dataset.train.inputs.T
    assert {*is_missing} == {0, 1} and (abs(values[is_missing == 1]) < 1e-7).all()
    assert_allclose(dataset.encoding.encode(file("x\nNA\n?\n")), [[0, 1], [0, 1]], atol=1e-7)
    dataset = data.table({"x": np.arange(20) ** 2, "y": COLUMNS["y"]}, "y", standardize=False)
    with pytest.warns(UserWarning, match="row 1.*missing, and counts as the mean"):
        assert_allclose(dataset.encoding.encode([[np.nan]]), dataset.train.inputs.mean())


@pytest.mark.parametrize("labels", [["a", "b", "#N/A"], [0, 1, "NA"], [0, 1, ""]])
def test_a_row_without_a_label_is_left_out(file, labels):
    with pytest.warns(UserWarning, match="lines 4 and 7: a row without a label is left out"):
        dataset = data.table(file(as_csv({"x": [1, 2, 9] * 2, "y": labels * 2})), "y")
    assert len(dataset.train) + len(dataset.validation) == 4 and dataset.encoding.highest == (2,)


def test_prices_are_values_to_predict(file):
    path = file(as_csv({"x": [1, 2] * 3, "y": [f"${i},000" for i in (1, 3, 2, 7, 5, 4)]}))
    dataset = data.table(path, "y", standardize=False)
    assert dataset.train.task == "values" and dataset.train.labels.max() in (5000, 7000)


def test_pictures_and_lists_in_a_file_are_left_out(file):
    more = {"picture": [b"\xff\xd8"] * 20, "tags": [[1]] * 20}
    with pytest.warns(UserWarning, match="'(picture|tags)' (holds neither|is left out)"):
        dataset = data.table(file(saved(parquet.write_table, more | COLUMNS)), "y")
    assert dataset.encoding.columns == (*COLUMNS,)[:-1]


def test_identifiers_and_empty_columns_are_left_out_with_a_note():
    more = {"id": [f"A-{i}" for i in range(20)], "none": [None] * 20}
    with pytest.warns(UserWarning) as notes:
        assert data.table(more | COLUMNS, "y").encoding.columns == (*COLUMNS,)[:-1]
    assert [str(note.message)[:31] for note in notes] == [
        "'id' is left out: it has 20 dif",
        "'none' is left out: it is empty",
    ]


@pytest.mark.parametrize("label", [2021, "2021", -1])
def test_years_are_names(file, label):
    path = file("2019,2020,2021\n" + "".join(f"{i}00,{i}.5,{i}.25\n" for i in range(15, 21)))
    encoding = data.table(path, label).encoding
    assert (encoding.columns, encoding.outputs) == (("2019", "2020"), ("2021",))


def test_another_unit_in_predicting_is_noticed(file):
    with pytest.raises(ValueError, match=r"'€1' is not in \$"):
        unscaled(file, ["$1", "$2"])[0].encode([["€1"]])
    with pytest.warns(UserWarning, match="'0.5' is read as 0.5; in training, 100% was 1"):
        unscaled(file, ["10%", "70%"])[0].encode({"x": [0.5]})


def test_a_sheet_is_chosen_by_name(file):
    path = file(workbook(Notes=[["a"], [1.125]], Sales=ROWS))
    with pytest.warns(UserWarning, match="of the sheets.*the first is read"):
        assert data.read_table(path, decimal=",").numbers().tolist() == [[1.125]]
    assert data.read_table(path, sheet="sales").names == (*COLUMNS,)
    with pytest.raises(ValueError, match="no sheet is called 'x'; there are"):
        data.read_table(path, sheet="x")


LONG = pa.DictionaryArray.from_arrays([0] * 20, ["x" * 1000])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: zipped({"t.csv": "1,2\n" * 5000}), "MiB, the limit"),
        (lambda: lzma.compress(b"1,2\n" * 5000), "MiB, the limit"),
        (lambda: zipped({"xl/workbook.xml": " " * 20_000}), "MiB, the limit"),
        (lambda: saved(parquet.write_table, {"x": LONG}), "MiB, the limit"),
        (lambda: saved(feather.write_feather, {"x": LONG.cast(pa.string())}), "MiB, the limit"),
        (lambda: saved(parquet.write_table, {"x": [0] * 101}), "100 rows, the limit"),
        (lambda: saved(feather.write_feather, {"x": [0] * 101}), "100 rows, the limit"),
        (lambda: workbook(a=[[1], *[[]] * 100, [1]]), "100 rows, the limit"),
        (lambda: "x\n" + "\n" * 100, "100 rows, the limit"),
        (lambda: zipped({"t.csv": TEXT}, zipfile.ZIP_BZIP2), "unpack it"),
        (lambda: zipped({"a.csv": TEXT, "b.csv": TEXT}), "holds 2 files"),
        (lambda: zipped({"xl/workbook.xml": "<"}), "not a whole workbook"),
        *((lambda f=f: FORMS[f]()[:-30], "cannot read") for f in ("xz", "parquet", "feather")),
    ],
)
def test_what_is_too_large_or_damaged_is_refused(file, monkeypatch, content, message):
    path = file(content())
    monkeypatch.setattr(_limits, "MOST_TABLE_BYTES", 19_000)
    monkeypatch.setattr(_limits, "MOST_TABLE_ROWS", 100)
    with pytest.raises(ValueError, match=message):
        data.read_table(path)


def test_a_table_of_many_blocks_keeps_its_rows_and_their_lines(file):
    text = "x;y\n" + "".join(f"{i},5;{'ab'[i % 2] * 30}\n" for i in range(30_000))
    assert_array_equal(data.read_table(file(text)).numbers(["x"])[:, 0], np.arange(30_000) + 0.5)
    with pytest.raises(ValueError, match=r"line 30003 \(row 30001\).*decimal mark"):
        data.read_table(file(text + "\n2.5;a\n")).numbers(["x"])


def test_version_2_opens_and_encodes_as_it_did():
    text = (Path(__file__).parent / "encoding_v2.json").read_text()
    stored, dataset = data.Encoding.from_json(text), data.table(COLUMNS, "y")
    assert stored.to_json() == text
    assert_allclose(stored.encode(COLUMNS), dataset.encoding.encode(COLUMNS), atol=1e-6)
    check_unchanged(stored, dataset.encoding)
    cities = ["Pune" if city == "Oslo" else city for city in COLUMNS["city"]]
    with pytest.raises(ValueError, match=r"the column 'city' changed from .*'Oslo'.* to .*'Pune'"):
        check_unchanged(stored, data.table(COLUMNS | {"city": cities}, "y").encoding)
