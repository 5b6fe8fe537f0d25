"""Cells and rows that could be read as something else get their value, a question or a warning."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from lpjax import data

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def save(tmp_path):
    def write(frame, form="csv"):
        path = tmp_path / f"t.{form}"
        if isinstance(frame, str):
            path.write_text(frame, "utf-8")
        elif form == "xlsx":
            frame.to_excel(path, index=False)
        elif form == "parquet":
            frame.to_parquet(path)
        elif form != "frame":
            frame.to_csv(path, sep="\t" if form == "tsv" else ",", index=False)
        return frame if form == "frame" else path

    return write


def labelled(**columns):
    frame = pd.concat([pd.DataFrame(columns)] * 10, ignore_index=True)
    return frame.assign(y=np.repeat(["u", "v"], len(frame) // 2))


def learnt(source, label="y", **options):
    return data.table(source, label, standardize=False, **options).encoding


def day(encoding, **cells):
    return str(np.datetime64(int(encoding.encode(cells)[0, 0]), "D"))


@pytest.mark.parametrize(
    ("form", "cells"),
    [
        *((form, ["950 €", "1.200 €"]) for form in ("csv", "tsv", "xlsx", "frame")),
        ("xlsx", [950.5, "1.200"]),
    ],
)
def test_thousands_in_money_or_in_a_workbooks_text_are_asked_about(save, form, cells):
    with pytest.raises(ValueError, match=r"'1\.200.*decimals or thousands"):
        learnt(save(labelled(a=cells, b=[0.5, 1.5]), form))
    source = save(labelled(a=cells), form)
    for mark, value in (",", 1200), (".", 1.2):
        inputs = learnt(source, decimal=mark).encode(source, decimal=mark)
        assert inputs[1, 0] == pytest.approx(value)


def test_money_may_show_its_own_mark_and_a_comma_is_stored():
    assert learnt(labelled(a=["1.299 €", "1.35 €"])).lowest == (1.299,)
    encoding = learnt(labelled(a=["1.130,50 €", "950 €"], b=["p", "q"]))
    encoding = data.Encoding.from_json(encoding.to_json())
    assert encoding.encode({"a": "1.200 €", "b": "p"}).tolist() == [[1200, 1, 0]]
    assert encoding.encode([[1.125, "q"]]).tolist() == [[1.125, 0, 1]]


def test_a_known_order_of_dates_beats_the_points():
    encoding = learnt(labelled(a=["01.31.2024", "12.15.2024"]), day_first=False)
    assert day(encoding, a="01.02.2024") == "2024-01-02"
    assert day(encoding, a="5 Sept 2024") == "2024-09-05"
    encoding = learnt(labelled(a=["01.02.2024", "03.04.2024"], b=["01.31.2024", "03.15.2024"]))
    assert [column.day_first for column in encoding.column_encodings] == [False, False]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1/31/55", "7/4/69"], "1969-07-04 to 2055-01-31"),
        (["24-01-15", "24-02-20"], "'24-01-15' is read as 2015-01-24"),
    ],
)
def test_short_years_are_spelt_out(cells, message):
    with pytest.warns(UserWarning, match=message):
        learnt(labelled(a=cells))


HEAD = "region,a,b,y\n"
ROWS = "".join(f"{'NS'[i % 2]},{i * i},{i % 3},{i}.5\n" for i in range(8))


@pytest.mark.parametrize("row", [",,,32", "All regions,,,32", ",,,Source: survey", "-,-,-,kg"])
def test_a_row_without_inputs_is_no_example(save, row):
    with pytest.warns(UserWarning, match="line 10: a row without numbers"):
        encoding = data.table(save(f"{HEAD}{ROWS}{row}\n"), "y").encoding
    assert encoding == data.table(save(HEAD + ROWS), "y").encoding


def test_a_total_is_noticed_under_the_label_and_in_the_middle(save):
    with pytest.raises(ValueError, match=r"line 10 .*'y'.*sum of its column"):
        learnt(save(f"{HEAD}{ROWS}All,,,32\n"), ignore="b")
    with pytest.warns(UserWarning, match="line 10 .*says 'Total'"):
        learnt(save(f"{HEAD}{ROWS}Total,140,7,32\n{ROWS * 2}"), task="values")


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["+", "-", "0"], None),
        (["1", "2+", "none"], None),
        (["1", "2+"], None),
        (["-", "1"], None),
        (["1", "2", "none"], "classes"),
        (["-", "1", "2"], "classes"),
    ],
)
def test_signs_and_none_are_classes_beside_numbers(labels, task):
    assert learnt(labelled(k=labels), "k", task=task).outputs == tuple(labels)


def test_percentages_that_recur_are_classes_unless_told():
    frame = labelled(k=[f"{4 * i}%" for i in range(25)])
    with pytest.warns(UserWarning, match="25 amounts are taken as classes"):
        assert len(learnt(frame, "k").outputs) == 25
    assert learnt(frame, "k", task="values").outputs == ("k",)


@pytest.mark.parametrize("form", ["frame", "parquet"])
def test_an_index_is_an_input_only_by_name(save, form):
    source = save(labelled(pid=[7, 3], a=[1, 2]).set_index("pid"), form)
    with pytest.warns(UserWarning, match="index 'pid' is left out"):
        encoding = learnt(source, -1)
    assert (encoding.columns, encoding.outputs) == (("a",), ("u", "v"))
    assert learnt(source, -1, ignore="pid") == encoding
    assert learnt(source, -1, columns="a,pid").encode(source)[0].tolist() == [1, 7]


def test_numbers_do_not_become_categories_without_a_word():
    with pytest.warns(UserWarning, match="categories, though 20 of its 50 cells are numbers"):
        learnt(labelled(a=["<0.1"] * 3 + ["0.5", "7.25"]))
    for count in 100, 3000:
        with pytest.raises(ValueError, match="'x' is not a finite number"):
            learnt(labelled(a=[str(i) if i % 10 else "x" for i in range(count)]))


def test_a_row_of_empty_cells_to_predict_from_gets_a_warning(save):
    encoding = learnt(labelled(a=[1, 3], b=[2, 4]))
    assert len(encoding.encode(save("a,b\n1,2\n\n3,4\n,\n"))) == 2
    with pytest.warns(UserWarning, match="line 3: a row of empty cells gets no output"):
        assert len(encoding.encode(save("a,b\n1,2\n,\n3,4\n"))) == 2


def test_merged_cells_stray_formats_and_unsaved_formulas(save):
    path = save(pd.DataFrame({"g": ["N", None, "S", None], "a": [1, 2, 3, 4]}), "xlsx")
    sheet = (book := openpyxl.load_workbook(path)).active
    sheet.merge_cells("A2:A3")
    sheet.merge_cells("A4:A5")
    sheet["XFD1"].number_format = "0.0"
    sheet["A9000"], sheet["B9000"] = "W", 5
    book.save(path)
    assert data.read_table(path).text("g") == [*"NNSSW"]
    sheet["B3"] = "=B2*2"
    book.save(path)
    with pytest.raises(ValueError, match="formula in B3 has no saved value"):
        data.read_table(path)


def test_an_accountants_dash_is_zero():
    assert learnt(labelled(a=[" $1,200.00 ", " $-   "])).lowest == (0,)


@pytest.mark.parametrize("form", ["frame", "parquet"])
def test_categorical_digits_are_categories(save, form):
    frame = labelled(a=pd.Categorical(["1", "2"]), b=["1", "2"])
    columns = learnt(save(frame, form)).column_encodings
    assert [column.kind for column in columns] == ["category", "number"]


def test_intervals_mixed_types_and_long_codes():
    frame = labelled(a=pd.cut([1, 3], [0, 2, 4]), b=["x", 1], c=[1234567890123, 1234567890124])
    encoding = learnt(frame, ignore="b", categories="c")
    assert encoding.column_encodings[0].categories == ("(0, 2]", "(2, 4]")
    assert encoding.encode(frame.astype({"c": float}))[1].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "option", [{"encoding": "cp1251"}, {"header": False}, {"sheet": "a"}, {"day_first": True}]
)
def test_an_option_without_effect_is_refused(option):
    encoding = learnt(frame := labelled(a=[1, 2]))
    for source in frame, [[1]]:
        with pytest.raises(ValueError, match="has no effect"):
            encoding.encode(source, **option)
    with pytest.raises(ValueError, match="has no effect"):
        learnt(frame, **option)
