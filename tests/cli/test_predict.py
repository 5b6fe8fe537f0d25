import csv
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from lpjax.cli import main
from tests.formats import tmva_files as make

DIFFERENCE = make.dense([[1.0, -2.0]], [0.0])
BINARY = make.document([DIFFERENCE], (1, 1, 2), variables=["a", "log(b)"], output="S")


@pytest.fixture
def files(tmp_path):
    def write(network, table):
        (tmp_path / "net.xml").write_text(network)
        (tmp_path / "rows.csv").write_text(table)
        return ["predict", str(tmp_path / "net.xml"), str(tmp_path / "rows.csv")]

    return write


def printed(capsys):
    return list(csv.reader(capsys.readouterr().out.splitlines()))


@make.needs_samples
@pytest.mark.parametrize("name", make.NAMES)
def test_roots_samples(name, capsys):
    stem = make.SAMPLES / name
    assert main(["predict", f"{stem}.xml", f"{stem}.inputs.csv"]) == 0
    header, *rows = printed(capsys)
    names, *expected = csv.reader(stem.with_suffix(".outputs.csv").read_text().splitlines())
    assert header == ["label"] * ("regression" not in name) + names
    actual = np.array(rows)[:, -len(names) :].astype(float)
    assert_allclose(actual, np.array(expected, float), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "table",
    [
        "a,log(b)\n1.5,0\n0,1\n",
        "Run 7\nnote;LOG(B);A\nfirst;0;1,5\n;1;0\n",
        "label1\tlabel0\n0\t1.5\n1\t0\n",
        "1.5 0\n0 1\n",
    ],
)
def test_columns_are_found_by_name_or_else_by_position(files, table, capsys):
    assert main(files(BINARY, table)) == 0
    header, *rows = printed(capsys)
    assert header == ["label", "response"]
    assert [row[0] for row in rows] == ["Signal", "Background"]
    assert_allclose([float(row[1]) for row in rows], expit([1.5, -2]), 1e-6)


def test_signal_need_not_be_the_first_class_and_the_decimal_mark_can_be_given(files, capsys):
    network = make.document([DIFFERENCE], (1, 1, 2), classes=["Noise", "Signal"], output="S")
    assert main([*files(network, "1.000;3\n1;3\n"), "--decimal", ","]) == 0
    assert [row[0] for row in printed(capsys)] == ["label", "Signal", "Noise"]


def test_a_header_of_numbers_is_known_by_its_names_or_by_the_flag(files, capsys):
    network = make.document([DIFFERENCE], (1, 1, 2), variables=["400", "410"], output="S")
    command = files(network, "410,400\n0,1.5\n1,0\n")
    assert main(command) == 0
    assert [row[0] for row in printed(capsys)] == ["label", "Signal", "Background"]
    assert main([*command, "--header", "false", "--encoding", "cp1251"]) == 0
    assert len(printed(capsys)) == 4


def test_names_cannot_become_formulas(files, capsys):
    classes = ["=1+1", " @a", "b;-c", "-1"]
    network = make.document([make.dense(np.eye(4), np.zeros(4))], (1, 1, 4), classes=classes)
    assert main(files(network, "1,-2,0,0\n")) == 0
    assert printed(capsys) == [
        ["label", "'=1+1", "' @a", "b;'-c", "-1"],
        ["'=1+1", "1.0", "-2.0", "0.0", "0.0"],
    ]


@pytest.mark.parametrize(
    ("network", "table", "message"),
    [
        (BINARY, "a,b\n1,2\n", "no column is called 'log(b)'"),
        (BINARY, "1,2,3\n", "3 columns and no header"),
        (BINARY, "a,log(b)\n1,2\n3,x\n", "line 3 (row 2), column 2"),
        (BINARY, "1,2\n1e300,1e300\n", "row 2 of 2 makes the network overflow"),
        (BINARY.replace("log(b)", "A"), "a,c\n1,2\n", "would serve both"),
        (BINARY[:99], "1,2\n", "cut short"),
    ],
    ids=lambda value: value[:16],
)
def test_a_mistake_prints_one_message_and_no_rows(files, network, table, message, capsys):
    assert main(files(network, table)) == 1
    out, error = capsys.readouterr()
    assert not out and message in error and error.count("\n") == 1 + ("overflow" in message)


def test_the_reading_is_reported(files, capsys):
    command = files(BINARY, "Run 7\na,log(b)\n1.5,0\n,\n0,1\n")
    assert main(command) == 0
    account = "2 rows, header on line 2, decimal point; skipped lines 1 and 4"
    assert capsys.readouterr().err == f"lpjax: {command[-1]}: {account}\n"


def test_a_closed_pipe_is_quiet_and_no_training_library_is_loaded(files):
    code = """
import sys
from lpjax.cli import main
status = main()
assert not {"hydra", "orbax", "optax", "flax", "matplotlib"} & sys.modules.keys()
sys.exit(status)
"""
    command = [sys.executable, "-c", code, *files(BINARY, "1.5,2\n" * 20_000)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"label,response\n"
        process.stdout.close()
        assert b"20000 rows" in process.stderr.readline()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
