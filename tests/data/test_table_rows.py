"""No row is dropped or invented without a word, and clean tables raise no alarm."""

import pytest

from lpjax import data

pytestmark = pytest.mark.filterwarnings("error")
ROWS = "0.5,1.5,a\n2.5,0.25,b\n1.5,3.5,a\n3.5,2.75,b\n"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "t.csv").write_text(text, "utf-8")
        return path

    return write


def with_ids(*ids):
    return "".join(f"{name},{row}\n" for name, row in zip(ids, ROWS.split(), strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x,y,k\n" + with_ids("# 1", "# 2", "# 3", "# 4") + "# 5,0.5,a\n", "line 6 has 3"),
        ("id,x,y,k\n# 0,flat,1,2,a\n" + with_ids("# 1", "# 2", "# 3", "# 4"), "line 2 has 5"),
        (",,a\n" + ROWS, r"line 1 \(row 1\), column 1: the cell is empty"),
        ("s0,,,\n" + with_ids("s1", "s2", "s3", "s4"), "line 1 .*column 2: the cell is empty"),
        ("<0.1,n.d.,c\n" + ROWS, "line 1 may name the columns"),
        ("<0.1,lost,a\n" + ROWS, "line 1 may name the columns"),
        ("lost,lost,a\n" + ROWS, "line 1 may name the columns"),
        ("x,y,k\n<0.1,n.d.,a\n" + ROWS, "line 2 is below the header"),
        ("n,x,y,k\n" + with_ids("p", '"', '"', "q"), "quote opens on line 3"),
        ('x,n,y\n1,p,2\n3,",4\n5,",6\n', "quote opens on line 3"),
        ("0,1\n0.5,1.5\n2.5,0.25\n", "line 1 may number the columns"),
        ("0,1,2\n" + ROWS.replace("a", "0").replace("b", "1"), "line 1 may number the columns"),
        ("0,1,label\n" + ROWS, "line 1 may number the columns"),
        ("0,1,2,3,4\n7,0,9,1,1\n3,3,0,8,0\n", "line 1 may number the columns"),
    ],
)
def test_a_doubtful_row_is_named(file, text, message):
    with pytest.raises(ValueError, match=message):
        data.read_table(file(text)).numbers([-3, -2])


@pytest.mark.parametrize("first", ["<0.1,n.d.,a", "0,1,2"])
def test_header_settles_a_first_row(file, first):
    path = file(f"{first}\n{ROWS}")
    assert [len(data.read_table(path, header=header)) for header in (True, False)] == [4, 5]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("x,y,a\n" + ROWS, ("x", "y", "a")),
        ("m,s,k\n" + ROWS, ("m", "s", "k")),
        ("Station,Berlin,DE\nN,K,k\n" + ROWS, ("N", "K", "k")),
        ("<18,18-65,k\n" + ROWS, ("<18", "18-65", "k")),
        ("Title,,\n" + ROWS, None),
        (",,Draft\n" + ROWS, None),
        ("0,1\n1,0\n1,1\n0,0\n", None),
        ("id,x,y,k\n# a remark\n" + with_ids("# 1", "# 2", "# 3", "# 4"), ("id", "x", "y", "k")),
        ("n,x,y,k\n" + with_ids("#N/A", '"Smith, J\nLeeds, UK"', "p", "q"), ("n", "x", "y", "k")),
    ],
)
def test_an_ordinary_table_raises_no_alarm(file, text, names):
    table = data.read_table(file(text))
    assert (table.names, len(table)) == (names, 4)


def test_rows_that_may_be_commented_out_get_a_warning(file):
    path = file("id,x,y,k\n" + with_ids("s1", "# s2", "s3", "#s4"))
    with pytest.warns(UserWarning, match="lines 3, 5: what starts like a comment") as caught:
        data.table(path, "k", ignore="id")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("units", ["m,s,-", "[m],(a.u.),", "km/h,°C,kg"])
@pytest.mark.parametrize("header", [None, True])
def test_units_do_not_replace_the_header(file, units, header):
    with pytest.raises(ValueError, match=r"line 2 .*units"):
        data.table(file(f"x,y,k\n{units}\n{ROWS}"), -1, header=header)


def test_a_name_settles_a_header_that_looks_like_units(file):
    assert data.table(file("a,long,title\nm,s,k\n" + ROWS), "k").encoding.columns == ("m", "s")


@pytest.mark.parametrize(
    "row", ["1.5;1.200;a", "1,5\t1,200\ta", "1,5\t1.200\ta"], ids=["version", "list", "doubt"]
)
def test_an_ignored_column_does_not_settle_the_decimal_mark(file, row):
    header = ("\t" if "\t" in row else ";").join("nxk")
    path = file("\n".join([header, *[row, row.replace("a", "b")] * 2]))
    with pytest.raises(ValueError, match=r"line 2 .*column 2 .*decimals or thousands"):
        data.table(path, "k", ignore="n")


def test_the_label_may_show_the_decimal_mark(file):
    path = file("x;y\n" + "".join(f"1,200;{i},5\n" for i in range(4)))
    assert data.table(path, "y").encoding.lowest == (1.2,)


@pytest.mark.parametrize(("word", "numbers"), [("Suma", "8,8"), ("average", "2,2")])
def test_a_word_is_a_total_only_with_the_numbers_of_one(file, word, numbers):
    def read(last):
        return data.table(file(f"n,x,y,k\n{with_ids(*'pqrs')}{word},{last},a\n"), "k", ignore="n")

    with pytest.raises(ValueError, match=r"line 6 .*row of totals"):
        read(numbers)
    with pytest.warns(UserWarning, match=f"line 6 .*says '{word}'"):
        dataset = read("1,3")
    assert len(dataset.train) + len(dataset.validation) == 5
