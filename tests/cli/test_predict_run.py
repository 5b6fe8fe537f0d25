"""`lpjax train` on a user's data, and `lpjax predict` from its folder."""

import csv
import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lpjax import training
from lpjax.cli import main
from tests.data.test_own_arrays import idx

QUICK = ["solver=serial", "model.depth=2", "model.width=4", "train.progress=false"]
POINTS = np.random.default_rng(0).normal(size=(40, 2)) + np.repeat([[-3, 0], [3, 0]], 20, axis=0)
ROWS = POINTS * [1, 50] + [1.7e9, 0]
KINDS = ["=left"] * 20 + ["Rechts, grün"] * 20


def write(path, *rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def train(folder, *keys, steps=1):
    assert main(["train", f"out={folder}", *keys, *QUICK, f"train.steps={steps}"]) == 0
    return folder


def predict(capsys, folder, file):
    capsys.readouterr()
    assert main(["predict", str(folder), str(file)]) == 0
    return list(csv.reader(capsys.readouterr().out.splitlines()))


def refusal(capsys, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 1
    out, error = capsys.readouterr()
    assert not out
    return error.splitlines()[-1]


def plain_forward(folder, x):
    params = training.load_params(folder)
    u = np.tanh(x @ params["opening"]["w"] + params["opening"]["b"])
    for w, b in zip(params["layers"]["w"], params["layers"]["b"], strict=True):
        u = u + 5.0 / 2 * np.tanh(u @ w + b)
    return u @ params["head"]["w"] + params["head"]["b"]


def outputs(rows):
    return np.array(rows)[1:, 1:].astype(float)


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    rows = ([*row, kind] for row, kind in zip(ROWS, KINDS, strict=True))
    path = write(folder / "my data.csv", ["time", "size (cm)", "The kind"], *rows)
    train(folder / "run", "data=table", f"data.path={path}", "data.label=the KIND", steps=60)
    path.rename(folder / "moved.csv")
    return folder / "run"


def test_a_small_table_is_learnt_and_predicted_without_its_file(kinds, tmp_path, capsys):
    rows = predict(capsys, kinds, kinds.parent / "moved.csv")
    assert rows[0] == ["label", "'=left", "Rechts, grün"]
    assert [row[0] for row in rows[1:]] == ["'=left"] * 20 + KINDS[20:]
    stored = json.loads((kinds / "data.json").read_text())
    expected = plain_forward(kinds, (ROWS - stored["mean"]) / stored["spread"])
    assert_allclose(outputs(rows), expected, atol=1e-4)

    mixed = ([size, "", time] for time, size in ROWS)
    np.save(tmp_path / "rows.npy", ROWS)
    for file in (
        write(tmp_path / "mixed.csv", ["SIZE (CM)", "note", "Time"], *mixed),
        write(tmp_path / "bare.csv", *ROWS),
        write(tmp_path / "labelled.csv", *([*row, "x"] for row in ROWS)),
        tmp_path / "rows.npy",
    ):
        assert predict(capsys, kinds, file) == rows
    many = predict(capsys, kinds, write(tmp_path / "many.csv", *np.tile(ROWS, (13, 1))))
    assert_allclose(outputs(many), np.tile(expected, (13, 1)), atol=1e-4)


def test_what_cannot_be_predicted_is_refused(kinds, tmp_path, capsys):
    file = write(tmp_path / "t.csv", ["time", "size"], [1, 2])
    assert "no column is called 'size (cm)'" in refusal(capsys, "predict", kinds, file)
    assert "no run of lpjax train" in refusal(capsys, "predict", tmp_path, file)
    np.save(tmp_path / "x.npy", np.ones((4, 3)))
    assert "takes (examples, 2)" in refusal(capsys, "predict", kinds, tmp_path / "x.npy")
    run = shutil.copytree(kinds, tmp_path / "run")
    stored = json.loads((run / "data.json").read_text())
    for change, message in [
        ({"outputs": ["a", "b", "c"]}, "do not fit"),
        ({"task": "tokens"}, "token sequences"),
        ({"format_version": 9}, "format version 9"),
    ]:
        (run / "data.json").write_text(json.dumps(stored | change))
        assert message in refusal(capsys, "predict", run, file)
    (run / "data.json").unlink()
    assert "lost its data.json" in refusal(capsys, "predict", run, file)


def test_inputs_far_from_the_training_range_get_a_warning(kinds, tmp_path, capsys):
    def notice(*rows):
        assert main(["predict", str(kinds), str(write(tmp_path / "t.csv", *rows))]) == 0
        return capsys.readouterr().err.partition("\n")[2]  # Below the account of the file.

    assert not notice(*ROWS)
    assert "row 2 has 1e+30 for 'size (cm)'" in notice(ROWS[0], [1.7e9, 1e30])
    assert "All inputs lie from 0 to 1" in notice([0.2, 0.5])
    assert "network comes first" in refusal(capsys, "predict", tmp_path / "t.csv", kinds)


def test_code_named_by_a_run_is_not_run_unasked(kinds, tmp_path, capsys):
    config = shutil.copytree(kinds, tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace("optax.adam", "mine.optimizer"))
    command = ["predict", str(config.parent), str(kinds.parent / "moved.csv")]
    assert "--allow-code" in refusal(capsys, *command)
    assert main([*command, "--allow-code"]) == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("=left", "z", "classes"), ("time,", "date,", "columns"), ("\n17", "\n18", "scaling")],
)
def test_resuming_on_other_data_is_refused(kinds, tmp_path, capsys, old, new, message):
    text = (kinds.parent / "moved.csv").read_text("utf-8")
    (path := tmp_path / "t.csv").write_text(text.replace(old, new), "utf-8")
    assert message in refusal(capsys, "resume", kinds, f"data.path={path}")


def test_resuming_finds_moved_data_and_says_if_there_is_nothing_to_do(kinds, tmp_path, capsys):
    run = shutil.copytree(kinds, tmp_path / "run")
    assert main(["resume", str(run), f"data.path={kinds.parent / 'moved.csv'}"]) == 0
    error = capsys.readouterr().err
    assert "already finished, so nothing was changed" in error and "train.steps above 60" in error
    assert (run / "config.yaml").read_text() == (kinds / "config.yaml").read_text()


def test_the_runs_decimal_mark_holds_where_the_file_shows_none(kinds, tmp_path, capsys):
    config = shutil.copytree(kinds, tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace("decimal: null", "decimal: comma"))
    (tmp_path / "t.tsv").write_text("1700000000\t1.125")
    assert "decimals or thousands" in refusal(capsys, "predict", config.parent, tmp_path / "t.tsv")
    for row, size in ("1700000000\t1,200", 1.2), ("1700000000.0\t1.200", 1.2):
        (tmp_path / "t.tsv").write_text(row)
        stored = json.loads((kinds / "data.json").read_text())
        scaled = (np.array([[1.7e9, size]]) - stored["mean"]) / stored["spread"]
        rows = predict(capsys, config.parent, tmp_path / "t.tsv")
        assert_allclose(outputs(rows), plain_forward(kinds, scaled), atol=1e-4)


def test_so_does_a_mark_that_training_found(kinds, tmp_path, capsys):
    run, file = shutil.copytree(kinds, tmp_path / "run"), tmp_path / "t.tsv"
    stored = json.loads((run / "data.json").read_text()) | {"decimal": ","}
    (run / "data.json").write_text(json.dumps(stored))
    file.write_text("1700000000\t1.125")
    assert "decimals or thousands" in refusal(capsys, "predict", run, file)
    file.write_text("1700000000\t1,200")
    scaled = (np.array([[1.7e9, 1.2]]) - stored["mean"]) / stored["spread"]
    assert_allclose(outputs(predict(capsys, run, file)), plain_forward(kinds, scaled), atol=1e-4)


def test_regression_answers_in_the_targets_units(tmp_path, capsys):
    targets = np.stack([1e6 + 10 * POINTS[:, 0], -1e-3 * POINTS[:, 0]], axis=1)
    path = write(tmp_path / "t.csv", ["a", "b", "u", "v"], *np.hstack([ROWS, targets]))
    run = train(tmp_path / "run", "data=table", f"data.path={path}", "data.label=u,v", steps=150)
    error = capsys.readouterr().err
    assert "data.task=values" in error
    assert error.count(f"{path}: 40 rows, header on line 1, decimal point\n") == 1
    header, *rows = predict(capsys, run, path)
    assert header == ["u", "v"]
    assert (np.abs(np.array(rows, float) - targets).mean(axis=0) < targets.std(axis=0) / 4).all()


def test_a_run_of_version_1_predicts_and_resumes(kinds, tmp_path, capsys):
    run, file = shutil.copytree(kinds, tmp_path / "run"), kinds.parent / "moved.csv"
    stored = json.loads((run / "data.json").read_text()) | {"format_version": 1}
    del stored["column_encodings"], stored["decimal"]
    (run / "data.json").write_text(json.dumps(stored))
    assert predict(capsys, run, file) == predict(capsys, kinds, file)
    assert main(["resume", str(run), f"data.path={file}"]) == 0
    gap = write(tmp_path / "t.csv", ["time", "size (cm)"], [1.7e9, ""])
    assert "the cell is empty" in refusal(capsys, "predict", run, gap)


def test_a_table_of_many_kinds_is_described_once_and_predicted(tmp_path, capsys):
    rows = [[f"A{i}", "np"[i % 2], f"{i}%" * (i % 3 > 0), "ab"[i % 2]] for i in range(30)]
    path = write(tmp_path / "t.csv", ["id", "sign", "share", "y"], *rows)
    run = train(tmp_path / "run", "data=table", f"data.path={path}", "data.label=y")
    error = capsys.readouterr().err
    assert error.count("'sign': 2 categories, one input each ('n', 'p')\n") == 1
    assert error.count("'share': percentage") == error.count("'id' is left out") == 1
    stored = json.loads((run / "data.json").read_text())
    share = (0.1 - stored["mean"][2]) / stored["spread"][2]
    write(path, ["share", "sign"], ["10%", "P"], ["", "zero"])
    expected = plain_forward(run, np.array([[0, 1, share, 0], [0, 0, 0, 1]]))
    assert_allclose(outputs(predict(capsys, run, path)), expected, atol=1e-4)


def test_a_run_from_before_the_description_is_rebuilt(tmp_path, capsys):
    run = train(tmp_path / "run", "data.train_size=20", "data.validation_size=5")
    (run / "data.json").unlink()
    for header, points in (["p", "q"], POINTS), (["Y", "X"], POINTS[:, ::-1]):
        rows = predict(capsys, run, write(tmp_path / "t.csv", header, *points))
        assert rows[0] == ["label", *"01234"]
        assert_allclose(outputs(rows), plain_forward(run, POINTS), atol=1e-4)
    file = write(tmp_path / "t.csv", ["Y", "X1"], *POINTS)
    assert "no column is called 'x'" in refusal(capsys, "predict", run, file)


@pytest.mark.filterwarnings("ignore:No pixel is above 1")
def test_pictures_come_as_idx_arrays_or_rows(tmp_path, capsys):
    images = np.random.default_rng(0).integers(0, 256, (6, 3, 2), np.uint8)
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(idx(images))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(idx(np.arange(6, dtype=np.uint8)))
    run = train(tmp_path / "run", "data=fashion_mnist", f"data.path={tmp_path}")
    flat = images.reshape(6, -1)
    np.savez(tmp_path / "unit.npz", images[..., None] / 255)
    table = write(tmp_path / "t.csv", ["label", *"abcdef"], *([9, *row] for row in flat))
    for file in tmp_path / "t10k-images-idx3-ubyte", tmp_path / "unit.npz", table:
        rows = predict(capsys, run, file)
        assert_allclose(outputs(rows), plain_forward(run, flat / 255), atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("model.depth=1000000000", "the limit is 1,048,576"),
        ("model.width=1000000", "GiB of memory"),
        ("model.width=1048576 model.depth=1048576", "GiB of memory"),
        ("model.depth=1000000 data.train_size=200000 train.batch_size=null", "GiB of memory"),
        ("data.train_size=1000000000000", "the limit is"),
    ],
)
def test_a_run_that_is_too_large_is_refused(tmp_path, capsys, keys, message):
    assert message in refusal(capsys, "train", f"out={tmp_path / 'run'}", *keys.split())
    assert not (tmp_path / "run").exists()
