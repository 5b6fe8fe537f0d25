"""Tables in which a row, a label or a number could be lost without a word."""

import pytest

from lpjax import data

SPECTRA = "class,400,410,420\n" + "".join(f"{'ab'[i % 2]},0.0{i},0.{i},0.2{i}\n" for i in range(6))


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return path

    return write


def size(dataset):
    return len(dataset.train) + len(dataset.validation)


@pytest.mark.filterwarnings("ignore:.*starts like a comment")
@pytest.mark.parametrize("header", ["note,rooms,size\n", "# note,rooms,size\n", ""])
@pytest.mark.parametrize("notes", [["x", "# 2", "% z", "y"], ["# 1", "% fat", "# 1", "#"]])
def test_a_row_that_starts_like_a_comment_is_kept(file, header, notes):
    rows = "".join(f"{note},{i + 5},9\n# a remark\n" for i, note in enumerate(notes))
    table = data.read_table(file(header + rows))
    assert table.text(0) == notes and table.numbers([1])[:, 0].tolist() == [5, 6, 7, 8]
    assert (table.names is None) == (not header)


@pytest.mark.parametrize("name", ["% fat", "# of rooms"])
def test_a_first_name_keeps_its_sign_and_is_found_without(file, name):
    table = data.read_table(file(f"{name},y\n1,2\n"))
    assert table.names == (name, "y") and table.index(name) == table.index(name[2:]) == 0
    assert data.read_table(file(f"y,{name[2:]}\n1,2\n")).index(name) == 1


def test_a_commented_header_shows_the_delimiter_and_ends_the_comments(file):
    assert data.read_table(file("% fat\tk\n1\t# 1\n2\t% x\n")).text("k") == ["# 1", "% x"]
    assert data.read_table(file("# run, 2024\n# x,y\n3,4\n")).numbers(["x"]).tolist() == [[3]]


@pytest.mark.filterwarnings("ignore:.*starts like a comment")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x\n1\n""\n2\n', "line 3, the cell is empty"),
        ("x,y\n1,2\n# 7,8\n3,4\n", "line 3 .*'# 7'"),
        ("x,y\n# so, then\n1,2\n3,4\n", "line 2 .*remark"),
        (SPECTRA, "line 1 lie far outside.*header="),
        ("x\ty\n950\t1\n1.200\t2\n1.350\t3\n870\t4\n", "line 3 .*decimals or thousands"),
        ('"x","y"\n"1",0.5,"a"\n"2",1.5,"b"\n', "2 names.*row names"),
        ('"x","y"\n"1",0.5,3\n"2",1.5,4\n', "2 names.*row names"),
    ],
)
def test_a_doubt_stops_the_reading(file, text, message):
    with pytest.raises(ValueError, match=message):
        data.read_table(file(text)).numbers()


def test_thousands_between_tabs(file):
    path = file("x\ty\n950\t1\n1.200\t2\n")
    assert data.read_table(path, decimal=",").numbers(["x"]).tolist() == [[950], [1200]]
    assert data.read_table(file("x\ty\n950\t0.5\n1.200\t2\n")).numbers()[1, 0] == 1.2
    assert data.read_table(file("3.142\n250\n12.125\n")).numbers()[2, 0] == 12.125
    for text in "95\n1.200\n87\n", "950\n1.234\n870\n":
        with pytest.raises(ValueError, match=r"line 2 .*decimals or thousands"):
            data.read_table(file(text)).numbers()


@pytest.mark.parametrize("text", [SPECTRA, SPECTRA.replace("a,", "0,").replace("b,", "1,")])
def test_a_header_of_numbers(file, text):
    for dataset in data.table(file(text), "Class"), data.table(file(text), 0, header=True):
        assert dataset.encoding.columns == ("400", "410", "420") and size(dataset) == 6
    assert len(data.read_table(file(text), header=False)) == 7


@pytest.mark.parametrize("header", ["x,y", "# x,y"])
def test_a_label_may_equal_its_columns_name(file, header):
    assert size(data.table(file(f"{header}\n1,y\n2,n\n4,y\n8,n\n"), "y")) == 4


@pytest.mark.parametrize("units", ["cm,kg,-", "cm,,"])
def test_a_row_of_units_is_named(file, units):
    with pytest.raises(ValueError, match=r"line 2 .*units"):
        data.table(file(f"x,z,y\n{units}\n" + "1,2,a\n3,4,b\n" * 2), "y")


@pytest.mark.parametrize("pair", [("1.1", "1.10"), ("01", "001"), ("1e1", "10")])
def test_equal_numbers_merge_with_a_warning_or_stay_apart(file, pair):
    path = file("x,y\n" + "".join(f"0.5,{label}\n" for label in [*pair, "7"] * 2))
    with pytest.warns(UserWarning, match="'{}' and '{}'".format(*pair)):
        assert data.table(path, "y", task="classes").classes == 2
    assert {*data.table(path, "y", task="classes", match_case=True).encoding.outputs} == {
        *pair,
        "7",
    }


@pytest.mark.parametrize(("word", "encoding"), [("кот", "cp1251"), ("猫", "shift_jis")])
def test_other_encodings(file, word, encoding):
    path = file("x,y\n" + f"1,{word}\n2,a\n" * 2, encoding)
    with pytest.warns(UserWarning, match="read as Windows-1252.*encoding="):
        data.read_table(path)
    assert data.table(path, "y", encoding=encoding).encoding.outputs == ("a", word)
    for wrong, message in ("utf-8", "byte 7 does not fit"), ("klingon", "not an encoding"):
        with pytest.raises(ValueError, match=message):
            data.read_table(path, encoding=wrong)


def test_an_id_column_gets_a_warning(file):
    path = file("id,x,y\n" + "".join(f"{1001 + i},{i * i},{'ab'[i % 2]}\n" for i in range(12)))
    with pytest.warns(UserWarning, match="'id' counts the rows"):
        data.table(path, "y")
