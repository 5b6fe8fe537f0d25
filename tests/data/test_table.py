import pytest

from lpjax.data import _limits, read_table

CLEAN = "width,height,kind\n1.5,-2000,Zoë\n0.25,3e-2,dog\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VALUES = [[1.5, -2000], [0.25, 0.03]]


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return run


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("width", " WIDTH").replace("-2000", '"\u22122,000.0"'),
        CLEAN.replace("3e", "3D").replace("ë", "e\u0308"),
        CLEAN.replace("\n0.25", "\n# 7,8\n0.25"),
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        SEMICOLONS.replace(";", " "),
        SEMICOLONS.replace("2000", "2.000,0"),
        "sep=;\n" + SEMICOLONS,
        "Sizes, 2024, all kinds\n\n" + SEMICOLONS,
        "Sizes,,\nExported,2024,\n" + CLEAN,
        "Sizes of all the kinds\n" + CLEAN.replace(",", " "),
        "# " + CLEAN,
        "# " + CLEAN.replace(",", " "),
        ",width,height,kind\n0,1.5,-2000,Zoë\n1,0.25,3e-2,dog\n",
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
    ],
)
def test_every_spelling_gives_the_same_table(read, content):
    table = read(content)
    assert table.numbers(["Width", "height"]).tolist() == VALUES
    assert table.text("kind") == ["Zoë", "dog"] and len(table) == 2


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2000\n0.25,0.03",
        "1,5;-2000\n0,25;0,03",
        "1,5 -2000\n0,25 0,03",
        "A title of some words\n 1.5 -2000\n# 7 8\n 0.25\t0.03\n",
        "Title,\n1.5,-2000\n0.25,0.03",
    ],
)
def test_without_a_header(read, content):
    table = read(content)
    assert table.names is None and table.numbers().tolist() == VALUES


@pytest.mark.filterwarnings("ignore:.*starts like a comment")
def test_one_row_one_column_and_a_column_of_labels(read):
    assert read("1,2,3").numbers().tolist() == [[1, 2, 3]]
    assert read("x\n1.5\n2").numbers(["x"]).tolist() == [[1.5], [2]]
    assert len(read("a,b,x\nA,B,1\n1,2,3\n4,5,6\n")) == 3
    assert read("Title\n1,cat\n2,dog\n").names is None
    table = read("cat,1\n#ff0000,2\n")
    assert table.names is None and table.text(0) == ["cat", "#ff0000"]


def test_letter_case_counts_only_where_it_tells_columns_apart(read):
    table = read("e,E,p\n1,2,3\n")
    assert table.numbers(["E", "e", "P"]).tolist() == [[2, 1, 3]]


@pytest.mark.parametrize("content", ["x;y\n1.234;5\n", "x\ty\n1,234\t5\n"])
def test_a_mark_that_may_set_off_thousands_is_not_guessed(read, content):
    with pytest.raises(ValueError, match=r"line 2 \(row 1\), column 1 \('x'\).*--decimal"):
        read(content).numbers()
    assert {read(content, decimal=mark).numbers()[0, 0] for mark in ".,"} == {1.234, 1234}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n\n3,\n", r"line 4 \(row 2\), column 2 \('y'\): the cell is empty"),
        ("x,y\n1,\n3,4\n", r"line 2 \(row 1\), column 2 \('y'\): the cell is empty"),
        ("x,y\n1,abc\n3,4\n", "column 2 .*'abc' is not a finite number"),
        ("1,abc\n3,4\n", "line 1 .*column 2: 'abc'"),
        ("NA,NA\n3,4\n", "line 1 .*'NA'"),
        ("x,y\n1,2\n#N/A,4\n", "line 3 .*'#N/A'"),
        ("x,y\n1,nan\n", "'nan' is not a finite"),
        ("x,y\n1,1_0\n", "'1_0' is not a finite"),
        ("x,y\n1,1e999\n", "too large"),
        ("x;y\n1,5;2.5\n", "column 2 .*decimal mark"),
        ("x;y\n1,5;2.500\n", "column 2 .*decimals or thousands"),
        ("x\n1,5\n2,5\n", "two numbers or one with a decimal comma"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "2 columns, but line 3 has 3"),
        ("x,y\n1,2\n3\n", "2 columns, but line 3 has 1"),
        ("x,y\n1,2,3\n4,5,6\n", "line 1 has 2 names"),
        ('x,y,z\n1,2,"a\n3,4,b\n5,6,c\n', "quote opens on line 2"),
        ("0,1,2\n.5,.5,.5\n.1,.2,.3\n", "line 1 may number the columns"),
        ("x,y\n", "no rows below line 1"),
        ("\n", "no table"),
        (b"\1\0\0", "not plain text"),
        (b"PK\3\4\0\0", "damaged"),
        (b"\xd0\xcf\x11\xe0", "an .xls file"),
        ("x y z\n1 2 3\n 5 6\n7 8 9\n", "3 columns, but line 3 has 2"),
    ],
)
def test_faults_are_placed(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content).numbers()


def test_columns_that_are_missing_or_repeated(read):
    table = read("x,y,x\n1,,3\n4,5,6\n")
    with pytest.raises(ValueError, match="no column is called 'z'; there are 'x', 'y', 'x'"):
        table.numbers(["z"])
    with pytest.raises(ValueError, match="columns 1 and 3 are both called 'x'"):
        table.numbers(["x"])
    with pytest.raises(ValueError, match=r"line 2 .*empty"):
        table.text("y")


def test_size_limit(read, monkeypatch):
    monkeypatch.setattr(_limits, "MOST_TABLE_BYTES", len(CLEAN) - 1)
    with pytest.raises(ValueError, match="the limit for a table"):
        read(CLEAN)
