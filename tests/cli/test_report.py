import csv
import io
import struct
import sys

import pytest
from matplotlib.image import imread

from lpjax.cli import main
from lpjax.cli._config._compose import compose
from lpjax.cli._folder import CommandRun
from lpjax.training import Record, Run

# As the first release wrote it.
CONFIG = """\
experiment: {experiment}
out: {out}
data: {{name: peaks}}
model: {{name: dense, depth: 8}}
solver: {{name: mgrit, rtol: {rtol}}}
adjoint: {{name: mgrit, rtol: {rtol}}}
"""
HISTORY = [
    Record(1, 1.0, 2.0, 0.1, 2, 0.1, True, 1, 0.1, True),
    Record(2, 2.0, 1.0, 0.2, 4, 0.1, True, 1, 0.1, True, 0.75, 0.5),
    Record(3, 3.5, 0.5, 0.3, 6, 0.1, False, 4, 0.1, True),
]


@pytest.fixture(autouse=True)
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for job, experiment, rtol, steps in (("2", "peaks", 0.1, 2), ("10", "=1+$_$", 0.5, 3)):
        run = Run(f"sweep/{job}", CONFIG.format(experiment=experiment, out=job, rtol=rtol))
        for record in HISTORY[:steps]:
            run.log(record)
        if steps == 2:
            run.finish()


def test_table_and_figure(capsys):
    assert main(["report", "sweep", "sweep/2"]) == 0
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "run experiment solver.rtol accuracy loss steps forward_cycles adjoint_cycles seconds "
        "status",
        "sweep/2 peaks 0.1 50.00% 0.75 2 3.0 1.0 2.0 finished",
        "sweep/10 =1+$_$ 0.5 50.00% 0.75 3 4.0 2.0 3.5 unfinished",
        "The figure is in report.png",
    ]
    assert imread("report.png").std() > 0.05


def test_csv_holds_no_formula_and_takes_runs_without_a_config(tmp_path, capsys):
    Run("plain").log(HISTORY[0])
    assert main(["report", "sweep", "--csv", "plain"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["experiment"] for row in rows] == ["peaks", "'=1+$_$", ""]
    assert [row["accuracy"] for row in rows] == ["0.5", "0.5", ""]
    assert not (tmp_path / "report.png").exists()


@pytest.mark.parametrize(("folder", "cause"), [("nowhere", "not a folder"), ("empty", "no run")])
def test_folder_without_runs(folder, cause, tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    assert main(["report", "sweep", folder]) == 1
    assert cause in capsys.readouterr().err


def test_tensorboard_follows_the_metrics_through_a_resume(tmp_path):
    event = pytest.importorskip("tensorboardX.proto.event_pb2").Event
    config = compose(["tensorboard=true"])
    for kept, new in ((0, HISTORY), (1, [HISTORY[1]._replace(loss=9.0)])):
        run = CommandRun("board", config, [], {}, resume=True)
        if kept:
            run._lock()
        run.history = HISTORY[:kept]
        for record in new:
            run.log(record)
        run._close()
    (path,) = (tmp_path / "board" / "tensorboard").iterdir()
    stream, losses = io.BytesIO(path.read_bytes()), []
    while header := stream.read(12):  # A length and its checksum, then an event and its own.
        found = event.FromString(stream.read(struct.unpack("<QI", header)[0] + 4)[:-4])
        losses += [
            (found.step, v.simple_value) for v in found.summary.value if v.tag == "train/loss"
        ]
    assert losses == [(1, 2.0), (2, 9.0)]


def test_missing_tensorboard_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert main(["train", "tensorboard=true"]) == 1
    assert "lpjax[tensorboard]" in capsys.readouterr().err
