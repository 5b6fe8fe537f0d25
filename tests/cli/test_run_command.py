import subprocess
import sys

import numpy as np
import pytest

from lpjax.cli import _run, main
from tests.formats.tiny import write_problem


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(path):
    return np.loadtxt(path.read_text().replace("%", "").splitlines())


def test_run_on_two_devices_in_float64_without_hydra(tmp_path):
    levels = {"braid_cfactor0": 2, "braid_mincoarse": 2}
    write_problem(tmp_path, gtol=0.01, optim_maxiter=50, validationlevel=0, NLAYERS=9, **levels)
    (tmp_path / "optim.dat").write_text("earlier")
    code = "import sys; sys.modules['hydra'] = None; import lpjax.cli; sys.exit(lpjax.cli.main())"
    command = [sys.executable, "-c", code, "run", "a.cfg", "--devices", "2"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "lpjax: warning: a.cfg, line 18: nlayers is set again" in result.stderr
    assert "Reached gtol" in result.stdout and "Validation accuracy 100.00%" in result.stdout
    table = rows(tmp_path / "optim.dat")
    assert table[-1, 5] < 0.01 <= table[-2, 5]
    assert 0 < table[0, 3] - table[0, 4] < 1e-6  # The penalty would be mere rounding in float32.
    assert abs(table[:, 3] - table[:, 3].astype(np.float32)).max() > 1e-12
    assert (tmp_path / "classprediction.dat").read_text() == "0   1\n1   1\n0   1\n1   1\n"
    assert (tmp_path / "optim.dat.1").read_text() == "earlier"


def test_interrupt_keeps_the_rows_so_far(tmp_path, monkeypatch):
    def interrupt(line, flush):
        if line.startswith("002"):
            assert len(rows(tmp_path / "optim.dat")) == 3  # On disk already, in case of a kill.
            raise KeyboardInterrupt

    monkeypatch.setattr(_run, "print", interrupt, raising=False)
    write_problem(tmp_path, stepsize_type="fixed", stepsize=0.25, validationlevel=-1)
    assert main(["run", "a.cfg"]) == 130
    assert rows(tmp_path / "optim.dat")[:, [0, 6]].tolist() == [[0, 0.25], [1, 0.25], [2, 0.25]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: FILE.cfg"),
        (["b.cfg"], "no config file b.cfg"),
        (["a.cfg", "--devices", "0"], "--devices must be from 1"),
        (["a.cfg"], "a.cfg, line 7: nvalidation = 7, but the data end after 6 rows"),
    ],
)
def test_mistake_gives_one_message_and_touches_no_file(tmp_path, capsys, arguments, message):
    write_problem(tmp_path, nvalidation=7)
    (tmp_path / "optim.dat").write_text("earlier")
    assert main(["run", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "optim.dat").read_text() == "earlier"
