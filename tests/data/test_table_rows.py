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
        (",,rare\n" + ROWS, r"line 1 \(row 1\), column 1: the cell is empty"),
        ("a,,,\n" + with_ids(*"abab"), "line 1 .*column 2: the cell is empty"),
        ("<0.1,n.d.,c\n" + ROWS, "line 1 may name the columns"),
        ("<0.1,lost,a\n" + ROWS, "line 1 may name the columns"),
        ("lost,lost,a\n" + ROWS, "line 1 may name the columns"),
        ("x,y,k\n<0.1,n.d.,a\n" + ROWS, "line 2 may name the columns"),
        ("n,x,y,k\n" + with_ids("p", '"', '"', "q"), "quote opens on line 3"),
        ('x,n,y\n1,p,2\n3,",4\n5,",6\n', "quote opens on line 3"),
        ('n,x,y\n"big,1,2\nsmall",3,4\nc,5,6\n', "quote opens on line 2"),
        ('x\tn\ty\tz\n1\t"Heroes\t5\t8\n2\t12" mix\t6\t9\n3\tc\t7\t1\n', "quote opens on line 2"),
        ('n,x,y\n"big,?\n12" mix,3,4\nc,5,6\n', "quote opens on line 2"),
        ("x,y,k\n4.5*,5.1*,a\n4.1*,5.2*,b\n" + ROWS, "line 3 may name the columns"),
        ("4.5*,5.1,a\n4.1*,5.2*,b\n" + ROWS, "line 2 may name the columns"),
        ("x,y,k\nbdl,bdl,c\n" + ROWS, "line 2 may name the columns"),
        ("0,1,2\n51,35,2\n49,30,1\n", "line 1 may number the columns"),
        ("0,1,2\n5.1,3.5,1.4\n", "line 1 may number the columns"),
        ("u,v,w\nu,p,w\nq,v,r\n", "line 1 may name the columns"),
        (",0\n0,5.1\n1,4.9\n", "line 1 may name the columns"),
        ("0,1,2\n" + ROWS.replace("a", "0").replace("b", "1"), "line 1 may number the columns"),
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
        ("Station,Berlin,\nN,K,k\n" + ROWS, ("N", "K", "k")),
        ("Na,Nd,a\n" + ROWS, ("Na", "Nd", "a")),
        ("0,1,a\n" + ROWS.partition("\n")[2], None),
        ("n,x,y,k\n" + with_ids("#ff0000", "red", "#1", "2"), ("n", "x", "y", "k")),
        ('x n\n1 " a\nb"\n2 c\n3 d\n4 e\n', ("x", "n")),
        ('x,n\n1,"Main St\nLeeds, UK" \n2,c\n3,d\n4,e\n', ("x", "n")),
        ("<18,18-65,k\n" + ROWS, ("<18", "18-65", "k")),
        ("Title,,\n" + ROWS, None),
        ("Experiment 7,,,\n" + with_ids(*"pqrs"), None),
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
    with pytest.warns(UserWarning, match="lines 3 and 5: what starts like a comment") as caught:
        data.table(path, "k", ignore="id")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("text", ["0\n5.1\n4.9\n", "0,1\n0.5,1\n2.5,0\n", "0,1,k\n1,2,a\n3,4,b\n"])
def test_a_short_counting_row_is_read_with_a_warning(file, text):
    with pytest.warns(UserWarning, match="line 1 may number the columns.*read as a row"):
        assert len(data.read_table(file(text))) == 3
    assert [len(data.read_table(file(text), header=header)) for header in (True, False)] == [2, 3]


@pytest.mark.parametrize("units", ["m,s,-", "[m],(a.u.),", "Celsius,mmHg,sccm"])
def test_units_do_not_replace_the_header_without_a_word(file, units):
    path = file(f"x,y,k\n{units}\n{ROWS}")
    with pytest.warns(UserWarning, match="lines 1 and 2 could each be the header. Line 2 is"):
        assert len(data.read_table(path)) == 4
    with pytest.raises(ValueError, match=r"line 2 .*units"):
        data.table(path, -1, header=True)


def test_a_name_settles_a_header_that_looks_like_units(file):
    assert data.table(file("a,long,title\nm,s,k\n" + ROWS), "k").encoding.columns == ("m", "s")


def with_other_column(file, rows):
    lines = [f"{row} {label}" for row, label in zip(rows * 2, "aabb", strict=True)]
    delimiter = "\t" if "\t" in rows[0] else ";"
    return file("\n".join(["n x k", *lines]).replace(" ", delimiter))


@pytest.mark.parametrize(
    "rows",
    [
        ["1.5;1.200", "1.6;950"],
        ["1,5\t1,200", "1,6\t950"],
        ["1,5\t1.200", "1,6\t1.300"],
        ["1.5;1.200", "1.5b;1.300"],
    ],
)
def test_an_ignored_column_does_not_settle_a_real_doubt(file, rows):
    with pytest.raises(ValueError, match=r"line 2 .*column 2 .*decimals or thousands"):
        data.table(with_other_column(file, rows), "k", ignore="n")


@pytest.mark.parametrize("rows", [["2,5;1,234", "NA;1,234"], ["2.5;1.234", "4;1.234"]])
def test_an_ignored_column_of_numbers_confirms_the_decimal_mark(file, rows):
    assert data.table(with_other_column(file, rows), "k", ignore="n").encoding.lowest == (1.234,)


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


@pytest.mark.parametrize(
    "block",
    [
        ["sum,8,8", "mean,2,2", "std,1.3,1.4"],
        ["count,4,4", "mean,2,2", "std,1.3,1.4", "min,0.5,0.25", "max,3.5,3.5"],
        ["Total,8,8", "Average,2,2"],
    ],
)
def test_a_block_of_summary_rows_is_refused(file, block):
    text = "n,x,y,k\n" + with_ids(*"pqrs") + "".join(f"{row},a\n" for row in block)
    with pytest.raises(ValueError, match=r"row of totals; delete it and any other"):
        data.table(file(text), "k", ignore="n")


def test_a_sum_without_a_name_is_found_above_the_last_row(file):
    with pytest.raises(ValueError, match=r"line 9 .*sum of its column"):
        data.table(file(ROWS * 2 + "16,16,a\n2,2,a\n"), -1)


@pytest.mark.parametrize(
    ("text", "account"),
    [
        (ROWS, "no header, decimal point"),
        ("# x,y,k\n" + ROWS + "\n", "header on line 1, decimal point"),
        (
            "Run 7\nx,y,k\n\n" + ROWS + ",,\n# a\n# b\n",
            "header on line 2, decimal point; skipped lines 1, 3, 9 and 10",
        ),
        (
            "sep=;\n" + ROWS.replace(",", ";").replace(".", ",").replace("a", '"a\nz"'),
            "no header, decimal comma; skipped line 1",
        ),
    ],
)
def test_the_reading_is_accounted_for(file, text, account):
    assert data.table(path := file(text), -1)._account == f"{path}: 4 rows, {account}"
