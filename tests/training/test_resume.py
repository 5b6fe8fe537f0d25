"""A resumed run ends as the uninterrupted one does."""

import json
import shutil
import signal
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

from lpjax import MGRIT, Auto, Serial
from lpjax.data import peaks
from lpjax.layers import Classifier, Dense, DenseStep
from lpjax.models import ResNet
from lpjax.training import Run, evaluate, load_params, load_state, train
from lpjax.training._placement import Placement
from lpjax.training._state import State
from lpjax.training._storage._checkpoints import newest_checkpoint, save_checkpoint
from lpjax.training._storage._stored_trees import filled
from tests.training.resumable import DATASET, MODEL, assert_same, go, one_cycle, rows

HERE = Path(__file__).parent
# The run in both stored folders: two steps of Adam at 0.01 on two devices.
TINY = ResNet(Dense(3, "tanh"), DenseStep("tanh"), Classifier(5), depth=2, t_final=1.0)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_resuming_is_exact_after_a_torn_line(killed, uninterrupted):
    metrics = killed / "metrics.csv"
    metrics.write_bytes(metrics.read_bytes()[:-30])
    trained = go(killed)
    assert_same(trained, killed, *uninterrupted)
    assert [record.step for record in trained.history] == list(range(1, 13))
    assert all(np.diff([record.seconds for record in trained.history]) > 0)
    assert sorted(path.name for path in killed.glob("config*")) == ["config.yaml"]


def test_other_devices_agree_to_rounding(killed, uninterrupted):
    mesh = Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("data", "layers"))
    trained, expected = go(killed, solver=one_cycle(mesh)), uninterrupted[0]
    losses = [[record.loss for record in t.history[8:]] for t in (trained, expected)]
    np.testing.assert_allclose(*losses, rtol=1e-5)
    # Its checkpoint from four devices passes the checksums on the host.
    chex.assert_trees_all_equal(load_params(killed), jax.device_get(trained.params))


def test_run_without_a_checkpoint_starts_again(killed, uninterrupted):
    shutil.rmtree(killed / "checkpoints")
    assert_same(go(killed), killed, *uninterrupted)


def test_finished_run_is_left_alone_or_extended(killed, uninterrupted):
    go(killed, steps=8)
    assert json.loads((killed / "summary.json").read_text())["steps"] == len(rows(killed)) - 1 == 8
    before = contents(killed)
    assert go(killed, steps=8).history[-1][2:] == uninterrupted[0].history[7][2:]
    assert contents(killed) == before
    assert_same(go(killed, run=Run(killed, "a: change\n", resume=True)), killed, *uninterrupted)
    assert (killed / "config.yaml.1").read_text() == "a: config\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_waits_for_a_checkpoint(killed, uninterrupted, number):
    class Signalled(Run):
        def log(self, record):
            if record.step == 10:
                signal.raise_signal(number)
            super().log(record)

    def handler(*_):
        raise InterruptedError(sorted(path.name for path in killed.glob("checkpoints/*")))

    earlier = signal.signal(number, handler)
    try:
        with pytest.raises(InterruptedError, match=r"\['10', '8'\]"):
            go(killed, run=Signalled(killed, resume=True))
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, earlier)
    assert_same(go(killed), killed, *uninterrupted)


def test_what_does_not_fit_is_refused_and_changes_nothing(finished):
    before = contents(finished)
    with pytest.raises(ValueError, match="started with seed=0, not 1"):
        go(finished, seed=1)
    with pytest.raises(ValueError, match="has made 12 steps"):
        go(finished, steps=11)
    options = {"steps": 13, "batch_size": 8, "run": Run(finished, resume=True)}
    with pytest.raises(ValueError, match=r"opt_state/0/count has shape \(\) there, but is absent"):
        train(MODEL, DATASET, optax.sgd(0.1), **options)
    with pytest.raises(ValueError, match=r"params/head/b is absent there, but has shape \(5,\)"):
        train(TINY, DATASET, optax.adam(0.1), **options)
    assert contents(finished) == before


def test_changes_that_lose_something_say_so(finished):
    with pytest.warns(UserWarning) as caught:
        go(finished, steps=13, batch_size=4, solver=Serial())
    assert "order of the examples changes" in str(caught[0].message)
    assert "warm starts do not fit" in str(caught[1].message)


def test_live_run_cannot_be_resumed(tmp_path, uninterrupted):
    live = Run(tmp_path)
    live.log(uninterrupted[0].history[0])
    with pytest.raises(FileExistsError, match="still going"):
        go(tmp_path)


def test_pacer_goes_on_with_its_rest(tmp_path, monkeypatch):
    hopeless = MGRIT(coarse="identity", levels=2, max_iterations=1)
    monkeypatch.setattr(Auto, "_choose", lambda self, workload: hopeless)
    model = ResNet(Dense(2), DenseStep(), Classifier(5), 16, 2.0)
    for steps in (5, 8):
        options = {"steps": steps, "adjoint": Serial(), "run": Run(tmp_path, resume=True)}
        _, history = train(model, DATASET, optax.sgd(0.1), progress=False, **options)
    assert [record.forward_cycles for record in history] == [1] * 3 + [0] * 5


@pytest.mark.parametrize("version", [1, 2])
def test_stored_runs_open_and_resume(version, tmp_path):
    folder, dataset = shutil.copytree(HERE / f"run_v{version}", tmp_path / "run"), peaks(20, 20)
    stored, summary = load_params(folder), json.loads((folder / "summary.json").read_text())
    assert summary["format_version"] == version and load_state(folder) == {}
    score = evaluate(TINY, stored, dataset.validation)
    assert score.loss == pytest.approx(summary["validation_loss"], rel=1e-5)

    # Adam's first step from fresh moments would move every weight by the whole rate.
    options = {"steps": 3, "run": Run(folder, resume=True), "progress": False}
    params, history = train(TINY, dataset, optax.adam(0.01), **options)
    moves = np.abs(params["head"]["w"] - stored["head"]["w"])
    assert 0 < moves.min() < 0.00999
    assert history[2].loss == pytest.approx(evaluate(TINY, stored, dataset.train).loss, rel=1e-5)
    assert rows(folder)[:3] == rows(HERE / f"run_v{version}")
    chex.assert_trees_all_equal(load_params(folder, 2), stored)


def test_tuples_keys_and_odd_dtypes_come_back(tmp_path):
    params = {"w": (jnp.ones(3, jnp.bfloat16), jnp.arange(2.0)), "none": {}, "list": [jnp.ones(1)]}
    opt_state = jax.random.key(3), jnp.zeros(0), jnp.array([True, False]), jnp.array(1j)
    state = State(params, opt_state, jnp.int32(1), {}, jax.random.key(1))
    save_checkpoint(tmp_path, 1, state, {})
    chex.assert_trees_all_equal(load_params(tmp_path), params, strict=True)
    stored = newest_checkpoint(tmp_path, Placement()).arrays["opt_state"]
    restored = filled(opt_state, stored, Placement())
    assert all(
        x.dtype == y.dtype and (x == y).all() for x, y in zip(restored, opt_state, strict=True)
    )
    with jax.enable_x64(False), pytest.raises(ValueError, match="needs jax_enable_x64"):
        newest_checkpoint(tmp_path, Placement())
