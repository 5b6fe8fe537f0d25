"""`lpjax bench`, on small networks. Nothing here asserts a time."""

import dataclasses
import importlib.util
import json
import subprocess
import sys

import jax
import pytest

from lpjax import MGRIT, Serial, layers
from lpjax.benchmark import _cases, _layer_suite, _recurrence_suite, _series
from lpjax.benchmark._accelerator import checks, counting, suite, tasks
from lpjax.benchmark._layers._case import LayerCase
from lpjax.benchmark._measure import Case
from lpjax.benchmark._networks import Network, loss
from lpjax.benchmark._recurrence_suite import Setting
from lpjax.benchmark._recurrences import RECURRENCES
from lpjax.cli import _bench, main

SMALL = Network(32, (4, 8), "float64")


def test_the_table_and_the_json(monkeypatch, tmp_path, capsys):
    solvers = {
        "Serial": Serial(),
        "rough": _cases.fixed_cycles(1, coarse="inject"),
        "hurried": MGRIT(max_iterations=1),
    }
    monkeypatch.setattr(_cases, "cases", lambda: [Case("small", SMALL, solvers, (1, 2))])
    assert main(["bench", "--seconds", "0", "--json", str(tmp_path / "out.json")]) == 0
    assert "small: 32 layers, state 4 x 8, float64" in capsys.readouterr().out

    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [row["weights"] for row in rows] == ["fresh"] * 4 + ["trained"] * 4
    for scan, serial, rough, hurried in (rows[:4], rows[4:]):
        assert scan["method"].startswith("scan") and scan["ratio"] == 1
        assert serial["ratio"] == pytest.approx(serial["seconds"] / scan["seconds"])
        assert serial["gradient_error"] < 1e-12 and serial["cycles"] is None
        assert rough["gradient_error"] > 1e-2 and not rough["finished_serially"]
        assert hurried["gradient_error"] < 1e-12 and hurried["finished_serially"]
        assert hurried["cycles"] == [1, 1] and hurried["temporary_bytes"] > 0


def test_the_layers_suite_shows_a_wrong_rule(monkeypatch, tmp_path, capsys):
    right = LayerCase(layers.tanh, jax.numpy.tanh, (), ((4, 8),))
    cases = {"right": right, "wrong": right._replace(function=layers.softsign), "other": right}
    monkeypatch.setattr(_layer_suite, "all_cases", lambda: cases)
    chosen = ["--case", "right", "--case", "wrong", "--json", str(tmp_path / "out.json")]
    assert main(["bench", "--suite", "layers", "--seconds", "0", *chosen]) == 0
    first, second = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert (first["case"], first["shapes"], second["case"]) == ("right", [[4, 8]], "wrong")
    assert first["gradient_error"] < 1e-6 and second["gradient_error"] > 0.1
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("right"))
    assert line.split()[3] == f"{first['ratio']:.2f}" and line.endswith("4 x 8")


def test_every_layer_traces_at_its_timed_size():
    for name, case in _layer_suite.timed_cases().items():
        args = [jax.ShapeDtypeStruct(shape, "float32") for shape in case.timed]
        ours, plain = (jax.eval_shape(f, *args) for f in (case.function, case.plain))
        assert (ours.shape, ours.dtype) == (plain.shape, plain.dtype), name


def test_trained_weights_are_trained():
    score = jax.jit(loss(SMALL.scanned(1)))
    u0 = SMALL.inputs(64, seed=2)
    assert score(SMALL.trained_weights(), u0) < score(SMALL.fresh_weights(), u0) / 2


def test_every_case_traces_as_it_would_on_an_accelerator():
    for case in _cases.accelerator_cases():
        network = case.network
        shapes = jax.eval_shape(lambda n=network: (n.fresh_weights(), n.inputs()))
        solver = dataclasses.replace(case.solvers["MGRIT, factor 16"], vectorize=True)
        gradient = jax.eval_shape(jax.grad(loss(network.solved(solver))), *shapes)
        assert gradient["w"].shape == shapes[0]["w"].shape


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--case", "tall"], "Unknown case 'tall'"),
        (["--suite", "layers", "--case", "peaks"], "Unknown case 'peaks'"),
        (["--target", "h100", "--suite", "layers"], "do not go with --suite layers"),
        (["--json", "no/such/out.json"], "a folder that exists"),
    ],
)
def test_mistakes_end_before_any_timing(arguments, message, capsys):
    assert main(["bench", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_it_needs_jax_alone():
    code = (
        "import sys, lpjax.cli._bench; "
        "print({'hydra', 'matplotlib', 'optax', 'orbax', 'tqdm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_recurrences_suite(monkeypatch, tmp_path, capsys):
    settings = Setting(4096), Setting(300, 3, gradient=False)
    cases = {"hmm": _recurrence_suite.Case(RECURRENCES["hmm"], settings)}
    monkeypatch.setattr(_bench, "recurrence_cases", lambda: cases)
    monkeypatch.setattr(_series, "_GENOME", tmp_path / "absent")
    out = tmp_path / "out.json"
    with jax.enable_x64(False):
        assert main(["bench", "--suite", "recurrences", "--seconds", "0", "--json", str(out)]) == 0
    text, rows = capsys.readouterr().out, json.loads(out.read_text())["rows"]
    assert "on generated data, for want of apt: bowtie2-examples" in text
    assert "Auto planned 8 chunks" in text and "forward, 3 x 300" in text
    methods = ["scan", "hand-split scan", "split Serial", "Auto"]
    assert [row["method"].split(",")[0] for row in rows] == methods * 2
    assert rows[3]["speedup"] == pytest.approx(rows[0]["seconds"] / rows[3]["seconds"])
    assert 0 < max(row["error"] for row in rows) < 1e-3


def test_the_accelerator_suite_checks_times_and_writes_tables(monkeypatch, tmp_path):
    small = tasks.of_network(Network(32, (4, 8)), is_trained=False)
    wanted = {
        "right": checks.Check("small", MGRIT(on_failure="ignore")),
        "hurried": checks.Check("small", MGRIT(max_iterations=1, on_failure="ignore")),
    }
    monkeypatch.setattr(checks, "small_tasks", lambda: {"small": small})
    monkeypatch.setattr(checks, "checks", lambda: wanted)
    monkeypatch.setattr(suite, "SCANS", {"scan": 1})
    monkeypatch.setattr(_bench, "tasks", lambda: {"small": small})
    out = tmp_path / "out.md"
    assert main(["bench", "--suite", "accelerator", "--seconds", "0", "--markdown", str(out)]) == 1
    rows = [line.strip("| ").split(" | ") for line in out.read_text().splitlines()]
    verdicts = {row[0]: row[-1] for row in rows if row[0] in wanted}
    assert verdicts == {"right": "passed", "hurried": "FAILED"}
    timed = [row for row in rows if row[0] == "small"]
    assert [row[1] for row in timed] == ["scan", "Serial", "Auto"] and timed[0][3] == "1"
    assert all(0 < float(row[-1]) < 1e-5 for row in timed)

    monkeypatch.setattr(checks, "checks", dict)
    monkeypatch.setattr(suite, "_MOST_SECONDS", 0)
    assert main(["bench", "--markdown", str(out)]) == 0
    assert out.read_text().endswith("No time was left for: --case small\n")


def test_counts_are_weighted_by_the_trips_of_each_loop():
    program = """\
%sum (a: f32[100]) -> f32[100] {
  %a = f32[100]{0} parameter(0)
  ROOT %b = f32[100]{0} add(%a, %a)
}
ENTRY %main (x: f32[100]) -> f32[100] {
  %x = f32[100]{0} parameter(0)
  %kernel = f32[100]{0} fusion(%x), kind=kLoop, calls=%sum
  %inner = f32[100]{0} while(%x), backend_config={"known_trip_count":{"n":"5"}}
  %outer = f32[100]{0} while(%x), metadata={op_name="lpjax_forward_iterations/while"}
}"""
    sequence = """\
1: kWhile
condition:
  2: kKernel
body:
  3: kWhile
condition:
    4: kKernel
body:
    5: kCommandBuffer
      6: kKernel
      7: kKernel"""
    names = {"outer": 1, "inner": 3, "kernel": 6}
    metadata = "".join(f'profile_annotation: "{x}" thunk_id: {n}\n' for x, n in names.items())
    counts = counting.tally(program, sequence, metadata, {"lpjax_forward_iterations": 3})
    assert (counts.operations, counts.submits, counts.waits) == (4 + 30, 4 + 15, 4)
    assert (counts.flops, counts.bytes) == (15 * 100, 15 * 800)


@pytest.mark.skipif(not importlib.util.find_spec("jax_cuda12_plugin"), reason="no h100 extra")
def test_auto_meets_its_counts_on_an_h100(tmp_path):
    command = ["bench", "--target", "h100", "--case", "narrow", "--json", tmp_path / "out.json"]
    subprocess.run([sys.executable, "-m", "lpjax", *command], check=True)
    *scans, serial, auto = json.loads((tmp_path / "out.json").read_text())["rows"]
    operations, submits = (min(row[key] for row in scans) for key in ("operations", "submits"))
    assert serial["operations"] <= 1.1 * operations and serial["submits"] <= 1.1 * submits
    assert auto["operations"] <= operations / 10 and auto["submits"] <= submits
    assert auto["waits"] <= 25 and auto["gradient_error"] <= 1e-4
