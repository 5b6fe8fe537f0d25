"""Data sets from a user's table."""

import gzip
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lpjax import data
from lpjax.data import _limits


@pytest.fixture
def table(tmp_path):
    def read(text, label="y", encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return data.table(tmp_path / "t.csv", label, **options)

    return read


def labelled(labels):
    """Row i has the input i + 0.5."""
    return "x,y\n" + "".join(f"{i}.5,{label}\n" for i, label in enumerate(labels))


def rows_of(dataset, examples):
    encoding = dataset.encoding
    return np.rint(examples.inputs[:, 0] * encoding.spread[0] + encoding.mean[0] - 0.5).astype(int)


def assert_same(actual, expected):
    assert actual.encoding.outputs == expected.encoding.outputs
    for a, b in (actual.train, expected.train), (actual.validation, expected.validation):
        assert_array_equal(a.inputs, b.inputs)
        assert_array_equal(a.labels, b.labels)


def test_a_sorted_file_is_split_class_by_class_and_by_the_seed(table):
    labels = ["b"] * 40 + ["a"] * 10 + ["rare"] * 2 + ["lone"]
    with pytest.warns(UserWarning, match="one example.*'lone'"):
        dataset, again, other = (table(labelled(labels), seed=seed) for seed in (0, 0, 1))
    assert dataset.encoding.outputs == ("a", "b", "lone", "rare")
    assert np.bincount(dataset.validation.labels).tolist() == [2, 8, 0, 1]
    train, validation = rows_of(dataset, dataset.train), rows_of(dataset, dataset.validation)
    assert sorted([*train, *validation]) == list(range(53))
    assert [dataset.encoding.outputs[i] for i in dataset.train.labels] == [labels[i] for i in train]
    assert_allclose(dataset.encoding.mean, np.mean(train + 0.5))
    assert_allclose(dataset.encoding.spread, np.std(train))
    assert_same(again, dataset)
    assert {*rows_of(other, other.validation)} != {*validation}


def test_scaling_survives_offsets_constants_and_extremes(table):
    rows = (f"{1.7e9 + i / 100},0.1,{i}e200,{i}e-200,{5e8 + i / 4},7" for i in range(30))
    dataset = table("\n".join(["time,same,huge,tiny,y,z", *rows]), "[Y,z]")
    inputs, targets = dataset.train.inputs, dataset.train.labels
    assert_allclose(inputs.std(axis=0), [1, 0, 1, 1], atol=1e-6)
    for column in inputs[:, 0], inputs[:, 3], targets[:, 0]:
        assert_allclose(column, inputs[:, 2], atol=1e-5)
    assert dataset.encoding.encode([[1.7e9, 99, 0, 0]])[0, 1] == 0
    decoded = dataset.encoding.decode(np.concatenate([targets, dataset.validation.labels]))
    assert_allclose(np.sort(decoded[:, 0]) - 5e8, np.arange(30) / 4, atol=1e-5)
    assert (decoded[:, 1] == 7).all() and dataset.encoding.outputs == ("y", "z")


@pytest.mark.filterwarnings("ignore:Labels such as")
@pytest.mark.parametrize(
    ("labels", "task", "outputs"),
    [
        ([1, -1] * 4, None, ("-1", "1")),
        (["7", "3", "7.0", "3", "7", "10", "10", "1e1"], None, ("3", "7", "10")),
        ([2**60, 2**60 + 1] * 2, None, (str(2**60), str(2**60 + 1))),
        ([0.5, 1.5] * 4, "classes", ("0.5", "1.5")),
        ([1, 2, "3+"] * 2, "classes", ("1", "2", "3+")),
        (["+", "-", "none"] * 2, None, ("+", "-", "none")),
        ([0.1, 0.7, 2.3, 0.4], None, ("y",)),
        (range(100, 400, 10), None, ("y",)),
        ([0, 1] * 4, "values", ("y",)),
    ],
)
def test_labels_are_the_users_own(table, labels, task, outputs):
    encoding = table(labelled(labels), task=task).encoding
    assert encoding.outputs == outputs
    assert encoding.task == ("values" if outputs == ("y",) else "classes")


def test_letter_case_counts_only_on_request(table):
    text = labelled(["CAT", "dog", " cat", "dog", "cat", "Dog"] * 2)
    with pytest.warns(UserWarning, match="'CAT' and 'cat' are taken as one"):
        assert_same(table(text), table(labelled(["cat", "dog"] * 6)))
    assert table(text, match_case=True).classes == 4


@pytest.mark.filterwarnings("ignore:The first column", "ignore:.*Windows-1252")
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Run 7\n\nX;Y\n0,5;é\n\n1,5;b\n2,5;é\n3,5;b\n", {"encoding": "cp1252"}),
        ("y\tx\r\né\t0.5\r\nb\t1.5\r\né\t2.5\r\nb\t3.5\r\n", {"encoding": "utf-16"}),
        ("0.5 é\n1.5 b\n2.5 é\n3.5 b\n", {"label": "-1"}),
        (",x,y\n0,0.5,é\n1,1.5,b\n2,2.5,é\n3,3.5,b\n", {}),
        ("n,x,y\nu,0.5,é\n,1.5,b\nv,2.5,é\nw,3.5,b\n", {"ignore": "N"}),
        ("n,x,y\nu,0.5,é\n,1.5,b\nv,2.5,é\nw,3.5,b\n", {"columns": [1], "label": 2}),
    ],
)
def test_other_forms_give_the_same_data(table, text, options):
    assert_same(table(text, **options), table(labelled("ébéb")))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (labelled(["a", "b", "NA"]), {}, r"row 3\), column 2.*may be a missing"),
        (labelled([1, 0, 1, "O"]), {}, r"row 4\), column 2.*'O' is not a finite"),
        (labelled(["", "?"]), {}, "no row has a label in 'y'"),
        (labelled([0.5, 1.5] * 4), {}, "may be classes or quantities"),
        (labelled(f"{i % 25} kg" for i in range(30)), {}, "25 different texts.*'0 kg'"),
        (labelled("aaa"), {}, "every label is 'a'"),
        (labelled("abc"), {}, "no two of its 3 rows"),
        (labelled("abab") + "8,Total\n", {}, r"row 5\), column 2.*row of totals"),
        (labelled([1] * 3 + [0] * 3) + "18,3\n", {}, r"row 7\), column 1.*sum of its column"),
        ("x,y\n1,a\nten,b\n2,a\n3,b\n", {}, r"row 2\), column 1.*'ten'"),
        ("n,x,y\nu,1,a\nv,2,b\n", {"columns": "n,x"}, "'n' has 2 different texts in 2 rows"),
        ("x,y\n5%,a\n7,b\n", {}, r"row 2\), column 1.*'7' is not in %"),
        ("x,y\n$5,a\n£7,b\n", {}, r"row 2\), column 1.*'£7' is not in \$"),
        ("x,y\n1/2/2024,a\n3/4/2024,b\n" + "1/2/2024,a\n", {}, "day or the month first"),
        ("x,y\n" + "13/2/2024,a\n2/13/2024,b\n" * 2, {}, "row 2.*not a date with the day first"),
        ("x,y\n" + "2024-02-28,a\n2024-02-30,b\n" * 2, {}, "row 2.*'2024-02-30' is not a date"),
        (",400,410\n0,1.5,1\n1,2.5,0\n", {"label": -1}, "line 1 may name the columns"),
        ("x,x,y\n1,1,a\n2,2,b\n", {}, "both called 'x'"),
        ("x,,y\n1,1,a\n2,2,b\n", {}, "column 2.*has no name"),
        (labelled("abab"), {"label": "z"}, "no column is called 'z'; there are 'x', 'y'"),
        (labelled("abab"), {"ignore": ["x"]}, "no column left"),
        (labelled("abab"), {"columns": ["x", "y"]}, "both an input and the label"),
        (labelled("abab"), {"validation_share": 1}, "validation_share"),
        (labelled("abab"), {"task": "tokens"}, "choose from classes, values"),
    ],
)
def test_a_fault_is_named(table, text, options, message):
    with pytest.raises(ValueError, match=message):
        table(text, **options)


def test_a_gzipped_table_is_limited_by_what_it_unpacks_to(tmp_path, table, monkeypatch):
    text = labelled("ab" * 200)
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_same(data.table(path, "y"), table(text))
    monkeypatch.setattr(_limits, "MOST_TABLE_BYTES", path.stat().st_size + 1)
    with pytest.raises(ValueError, match="the limit for a table"):
        data.table(path, "y")


def test_an_encoding_comes_back_exactly_and_is_checked(table):
    encoding = table(labelled("ébéb")).encoding
    assert data.Encoding.from_json(encoding.to_json()) == encoding
    changes = {"format_version": 3, "mean": [1, 2], "spread": ["1"], "outputs": 3, "task": None}
    changes |= {"column_encodings": [{"kind": "date"}], "decimal": ";"}
    for key, value in changes.items():
        with pytest.raises(ValueError, match=key.replace("format_", "")):
            data.Encoding.from_json(json.dumps(json.loads(encoding.to_json()) | {key: value}))
    for text in "[]", "{", '{"format_version": 1}':
        with pytest.raises(ValueError):
            data.Encoding.from_json(text)
