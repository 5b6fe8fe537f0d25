import dataclasses
import re
from itertools import islice

import numpy as np
import pytest

from lpjax import formats
from tests.formats.cases import REFERENCE, needs_reference
from tests.formats.tiny import INPUTS, LABELS, write_problem

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n").rstrip()).encode(),
    "comments": lambda text: ("# Günther 1\n" + text.replace("\n", " # 2\n")).encode("cp1252"),
}
TABLES = {
    "commas": lambda text: text.replace(" ", ", ").encode(),
    "trailing commas": lambda text: text.replace(" ", ",").replace("\n", ",\n,,\n").encode(),
    "decimal commas": lambda text: text.replace(" ", ";").replace(".", ",").encode(),
    "header": lambda text: ("My data\nclass 0,class 1\n" + text).encode(),
    "quotes": lambda text: re.sub(r"(\S+)", r'"\1"', text).encode(),
    "names with spaces": lambda text: ("info 1\tinfo 2\n" + text).encode(),
    "fortran": lambda text: re.sub(r"(\S+)", r"\1D+00", text).encode(),
}
CONFIGS = {
    "case": lambda text: re.sub(r"(?m)^\w+|tanh", lambda word: word[0].upper(), text).encode(),
    "no spaces": lambda text: text.replace(" = ", "=").encode(),
    "quotes": lambda text: re.sub("= (.*)", r'= "\1"', text).encode(),
    "exponent": lambda text: text.replace("= 6\n", "= 0.6e1\n").encode(),
}


@pytest.mark.parametrize("name", [*SAVED, *CONFIGS])
def test_config_reads_the_same_however_it_was_saved(tmp_path, name):
    path = write_problem(tmp_path)
    clean = formats.read_config(path)
    assert (clean.T, clean.nlayers, clean.activation, clean.nbatch) == (1.5, 6, "tanh", 5000)
    path.write_bytes((SAVED | CONFIGS)[name](path.read_text()))
    assert formats.read_config(path) == clean


@pytest.mark.parametrize("name", [*SAVED, *TABLES])
def test_data_read_the_same_however_they_were_saved(tmp_path, name):
    config = formats.read_config(write_problem(tmp_path))
    for path in tmp_path.glob("*.dat"):
        path.write_bytes((SAVED | TABLES)[name](path.read_text()))
    np.testing.assert_array_equal(formats.read_examples(config), (INPUTS, LABELS))
    found = formats.read_examples(config, validation=True)
    np.testing.assert_array_equal(found, (INPUTS[:4], LABELS[:4]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nlayer": 4}, "line 16: unknown key 'nlayer'. Did you mean nlayers?"),
        ({"nlayers": 2}, "line 10: nlayers = 2, but it must be at least 3"),
        ({"nlayers": 4.5}, "line 10: nlayers = 4.5, but it must be a whole number"),
        ({"T": "1,5"}, "line 11: T = 1,5, but it must be a finite number"),
        ({"T": "nan"}, "line 11: T = nan, but it must be a finite number"),
        ({"T": 0}, "line 11: T = 0.0, but it must be above 0"),
        ({"T": "# none"}, "line 11: T has no value"),
        ({"T": "1\nnbatch 4"}, "line 12: expected 'key = value'"),
        ({"activation": "gelu"}, "line 12: activation = gelu, but it must be one of tanh, ReLu"),
        ({"nchannels": 1}, "line 9: nchannels = 1, but it must be at least nfeatures = 2"),
        ({"network_type": "convolutional"}, "by default: nfeatures = 2, but a convolutional"),
        ({"ls_factor": 1}, "line 16: ls_factor = 1.0, but it must be below 1"),
        ({"datafolder": "gone"}, "line 1: datafolder = gone, but there is no folder"),
        ({"ftrain_ex": "gone"}, "line 2: ftrain_ex = gone, but there is no file"),
        ({"ftrain_ex": "none"}, "line 2: ftrain_ex = NONE, but it must name a file"),
        ({"ntraining": "1e30"}, "line 6: ntraining = 1000000000000000019884624838656, but it must"),
        ({"ntraining": 7}, "line 6: ntraining = 7, but the data end after 6 rows"),
    ],
)
def test_mistake_in_a_config_is_placed(tmp_path, changes, message):
    with pytest.raises(ValueError, match=re.escape(f"a.cfg, {message}")):
        formats.read_examples(formats.read_config(write_problem(tmp_path, **changes)))


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("x.dat", "1 2\n\n3 nan", ", line 3: value 2 is 'nan', not a finite number"),
        ("x.dat", "NA NA", ", line 1: value 1 is 'NA'"),
        ("x.dat", "#DIV/0!,#N/A", ", line 1: value 1 is '#DIV/0!'"),
        ("x.dat", "-nan(ind) -nan(ind)", ", line 1: value 1 is '-nan(ind)'"),
        ("x.dat", "1.0.0\t2.0.0", ", line 1: value 1 is '1.0.0'"),
        ("x.dat", "1 1.#QNAN", ", line 1: value 2 is '1.#QNAN'"),
        ("x.dat", "0,1\n0.5,2.5", ", line 1: this row may be the columns' numbers"),
        ("x.dat", "1.O 2", ", line 1: value 1 is '1.O'"),
        ("x.dat", "1 2\nx y", ", line 2: value 1 is 'x'"),
        ("x.dat", "0,5 1,5", ", line 1: value 2 is '5 1', not a finite number. Write decimals"),
        ("x.dat", "1 2\n3", ", line 2: expected nfeatures = 2 values, found 1"),
        ("x.dat", "\0", " is not a text file"),
        ("y.dat", "0 1\n1 1", ", line 2: a label must be one-hot"),
    ],
)
def test_mistake_in_data_is_placed(tmp_path, name, start, message):
    config = formats.read_config(write_problem(tmp_path))
    (tmp_path / name).write_text(f"{start}\n{(tmp_path / name).read_text()}")
    with pytest.raises(ValueError, match=re.escape(name + message)):
        formats.read_examples(config)


def test_a_value_changed_in_python_is_not_blamed_on_the_file(tmp_path):
    with pytest.raises(ValueError, match=r"^nlayers = 2"):
        dataclasses.replace(formats.read_config(write_problem(tmp_path)), nlayers=2)


def test_keys_that_are_not_used_may_hold_any_number():
    unused = {
        "braid_cfactor0": 0,
        "braid_cfactor": 1,
        "lbfgs_stages": 0,
        "ls_factor": 1,
        "stepsize": 0,
    }
    settings = {"braid_maxlevels": 1, "hessian_approx": "Identity", "stepsize_type": "oneoverk"}
    assert formats.solvers(formats.Config(**settings, **unused), 5)[0].levels == 1


def test_an_opening_file_that_would_be_ignored_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"weightsopenfile = open\.dat, but it is not read"):
        formats.read_config(
            write_problem(tmp_path, weights_open_init=0, weightsopenfile="open.dat")
        )


def test_an_absurd_network_is_refused():
    with pytest.raises(ValueError, match=r"nchannels = 1000000, but .* weights"):
        formats.initial_weights(formats.Config(nchannels=10**6))


def test_data_beside_the_config_is_found_through_a_dot(tmp_path):
    config = formats.read_config(write_problem(tmp_path, datafolder="./"))
    np.testing.assert_array_equal(formats.read_examples(config), (INPUTS, LABELS))


def test_first_of_a_repeated_key_counts(tmp_path):
    with pytest.warns(UserWarning, match="line 16: nlayers is set again"):
        assert formats.read_config(write_problem(tmp_path, NLAYERS=9)).nlayers == 6


def test_data_folder_is_looked_for_here_and_then_beside_the_config(tmp_path, monkeypatch):
    for folder in "configs/data", "work":
        (tmp_path / folder).mkdir(parents=True)
    path = write_problem(tmp_path / "configs", datafolder="data")
    monkeypatch.chdir(tmp_path / "work")
    assert formats.read_config(path).datafolder == str(tmp_path / "configs" / "data")
    (tmp_path / "work" / "data").mkdir()
    assert formats.read_config(path).datafolder == "data"


def test_weights_follow_glibc_and_zero_factors_use_up_draws():
    draws = np.array([1804289383, 846930886, 1681692777]) / 2147483647
    config = formats.Config(weights_open_init=2, weights_init=1)
    weights = formats.initial_weights(config)
    np.testing.assert_array_equal(weights["opening"]["w"].T.flat[:3], 2 * draws)
    zeroed = formats.initial_weights(dataclasses.replace(config, weights_init=0))
    np.testing.assert_array_equal(zeroed["head"]["w"], weights["head"]["w"])


def test_weights_files_replace_their_layers(tmp_path):
    files = {"weightsopenfile": "open.dat", "weightsclassificationfile": "head.dat"}
    config = formats.read_config(write_problem(tmp_path, **files))
    (tmp_path / "open.dat").write_text("1 2\n3 4\n5 6\n7\n")
    np.savetxt(tmp_path / "head.dat", np.arange(8))
    weights = formats.initial_weights(config)
    np.testing.assert_equal(weights["opening"], {"w": [[1, 3, 5], [2, 4, 6]], "b": 7})
    np.testing.assert_equal(weights["head"], {"w": [[0, 3], [1, 4], [2, 5]], "b": [6, 7]})
    for count in 7, 9:
        np.savetxt(tmp_path / "head.dat", np.arange(count))
        with pytest.raises(ValueError, match=rf"line 17: .* has 8 .*head.dat, line {count}"):
            formats.initial_weights(config)


def test_stochastic_batches_differ_and_repeat_no_row():
    config = formats.Config(ntraining=9, nbatch=4, batch_type="stochastic")
    batches = [frozenset(rows) for rows in islice(formats.batch_rows(config), 20)]
    assert {len(rows) for rows in batches} == {4}
    assert frozenset.union(*batches) == set(range(9))


@needs_reference
@pytest.mark.parametrize("name", ["peaks", "mnist", "indianpines"])
def test_shipped_configs_are_read(name):
    config = formats.read_config(REFERENCE / "configs" / f"{name}.cfg")
    assert config.nfeatures == {"peaks": 2, "mnist": 784, "indianpines": 220}[name]


@needs_reference
@pytest.mark.parametrize("name", ["serial", "mgrit"])
def test_layout_of_optim_dat(name):
    config = formats.read_config(REFERENCE / "histories" / f"{name}.cfg")
    header = formats.optim_header(dataclasses.replace(config, datafolder="./"))
    lines = header.splitlines()
    expected = (REFERENCE / "histories" / f"{name}.optim.dat").read_text().splitlines()
    for line in expected[len(lines) :]:
        values = [float(x.rstrip("%")) for x in line.split()]
        row = formats.Row(*(None if x == -1 else x for x in values))
        lines.append(str(row._replace(iteration=int(row.iteration), ls_iter=int(row.ls_iter))))
    assert lines == expected
