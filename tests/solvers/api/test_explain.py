"""`explain` and `plan` on shapes, scans, uneven steps and devices that are not there."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lpjax
from lpjax.solvers._api import auto
from lpjax.solvers._planning import calibration, machines
from tests.solvers.problems import T_FINAL, layer_mesh, network, score, tanh_step

AUTO = lpjax.Auto()
MIXING = np.eye(12, dtype=np.float32)[::-1] / 2
CYCLES = {"sum": (2, 3), "inject": None}


def shape(*sizes):
    return jax.ShapeDtypeStruct(sizes, jnp.float32)


def shapes(tree):
    return jax.eval_shape(lambda: tree)


def resnet(depth, width=8, batch=4):
    return {"w": shape(depth, width, width), "b": shape(depth, width)}, shape(batch, width)


def cell(h, x):
    return jnp.tanh(h @ MIXING + x), h.sum()


def layer(u, p):
    return tanh_step(p, u, T_FINAL / 32), None


@pytest.mark.parametrize("devices", [1, 2])
def test_shapes_are_explained_as_arrays_are(devices):
    params, u0 = network(64, width=8, batch=4000)
    params["key"] = jax.random.split(jax.random.key(0), 64)
    explain = lpjax.Auto(layer_mesh(devices)).explain
    expected = explain(tanh_step, params, u0, t_final=2.0)
    assert explain(tanh_step, shapes(params), u0, t_final=shape()) == expected


def test_a_network_too_large_for_the_memory_is_explained():
    text = AUTO.explain(tanh_step, *resnet(2**20, width=2**12))
    assert f"1,048,576 layers of {2 * 4 * 2**24:,} operations each" in text


def test_times_give_the_depth_and_are_checked():
    decay = lambda p, u, dt: u - dt * u  # noqa: E731
    assert "The work: 40 layers" in AUTO.explain(decay, None, shape(3), times=shape(41))
    with pytest.raises(ValueError, match="times needs one entry for each of the 9 states"):
        AUTO.explain(tanh_step, *resnet(8), times=shape(8))


def test_a_scan_is_explained_by_the_plan_that_it_runs():
    init, xs = jnp.ones(12), jnp.ones((8192, 12))
    text = AUTO.explain_scan(cell, *shapes((init, xs)))
    report = lpjax.scan_with_report(cell, init, xs)[1]
    assert text.startswith("Auto chooses Chunks(16).\nThe work: 8,192 steps of 288 operations")
    assert "A probe of the values" in text and text.splitlines()[-1] in report.reason


def test_a_scan_may_have_only_a_length_and_close_over_traced_weights():
    seen = []

    def model(w):
        seen.append(AUTO.explain_scan(lambda h, _: (h @ w, None), shape(5), length=7))

    jax.eval_shape(model, shape(5, 5))
    assert seen[0].startswith("Auto chooses Serial.\nThe work: 7 steps of 50 operations")


def test_a_scan_with_effects_is_left_to_lax_and_not_run():
    calls = []
    text = AUTO.explain_scan(lambda h, x: (h, jax.debug.callback(calls.append, x)), 0, np.ones(4))
    jax.effects_barrier()
    assert text == f"Auto chooses lax.scan.\n{lpjax.Status.EFFECTS.reason}" and not calls


def test_a_wrong_scan_gets_the_error_of_lax():
    with pytest.raises(ValueError, match="different leading axis sizes"):
        AUTO.explain_scan(lambda h, x: (h, None), 0.0, (shape(3), shape(4)))
    with pytest.raises(ValueError, match="different leading axis sizes"):
        lpjax.plan_scan(lambda h, x: (h, None), 0.0, (np.ones(3), np.ones(4)))


def test_a_target_changes_the_answer_for_that_call_alone():
    problem = tanh_step, *resnet(2**16)
    there = AUTO.explain(*problem, target="h100")
    assert not there.startswith("Auto chooses Serial") and "with 1 h100 device." in there
    assert "nominal: 10 microseconds for a tiny step, 67 TFLOP/s and 3,350 GB/s" in there
    assert AUTO.explain(*problem).startswith("Auto chooses Serial")
    assert "1 h100 device" in AUTO.explain_scan(cell, shape(12), shape(64, 12), target="h100")
    with pytest.raises(ValueError, match="target must be one of 'cpu', 'h100', not 'abacus'"):
        AUTO.explain(*problem, target="abacus")


def test_a_jitted_step_does_not_keep_the_target_that_it_was_explained_for():
    seen = []

    @jax.jit
    def step(p, u, dt):
        seen.append(machines.expected_device(None).kind)  # as a scan within the step would ask
        return u

    for target in ("h100", None):
        AUTO.explain(step, *resnet(8), target=target)
    assert seen == ["h100", "cpu"]


def test_measured_figures_are_called_so(monkeypatch):
    monkeypatch.setattr(calibration, "figures", lambda *_: {"step_latency": 4.2e-6})
    assert "measured: 4.2 microseconds" in AUTO.explain(tanh_step, *resnet(8), target="h100")


@pytest.mark.parametrize(
    ("method", "name"),
    [
        (lpjax.Chunks(8, max_iterations=5), "Chunks(8)"),
        (lpjax.Newton(max_iterations=5, interval=4), "Newton(interval=4)"),
        (
            lpjax.MGRIT((4, 2), coarse="mean", max_iterations=5),
            "MGRIT(factor=(4, 2), coarse='mean')",
        ),
    ],
)
def test_whatever_is_chosen_is_described(method, name, monkeypatch):
    monkeypatch.setattr(auto, "choose", lambda *_: method)
    text = AUTO.explain(tanh_step, *resnet(64))
    assert text.startswith(f"Auto chooses {name}.\n") and "After at most 5," in text
    assert "probe" not in text and "cycles expected" not in text


def test_an_obstacle_is_given_as_the_reason():
    def step(p, u, dt):
        return jax.pure_callback(np.sin, shapes(u), u, vmap_method="sequential")

    text = AUTO.explain(step, *resnet(2**16), target="h100")
    assert text.startswith("Auto chooses Serial.") and text.endswith(lpjax.Status.CALLBACK.reason)
    assert "cycles expected" not in text


def test_uneven_steps_and_scans_need_the_cycles_of_the_same_network():
    params, u0 = network(32)
    options = {"gradient_error": 1e-6, "coarse": "sum", "factor": (4,)}
    times = np.linspace(0, T_FINAL, 33)
    timed = lpjax.plan(tanh_step, params, u0, times=times, loss=score, **options)
    backwards = jax.tree.map(lambda x: x[::-1], params)
    scanned = lpjax.plan_scan(layer, u0, backwards, reverse=True, loss=score, **options)
    even = lpjax.plan(tanh_step, params, u0, t_final=T_FINAL, loss=score, target="h100", **options)
    assert timed.cycles == scanned.cycles == even.cycles and min(even.cycles["sum"]) > 1
    assert [x.priced_for for x in (timed, scanned, even)] == [None, None, "h100"]
    assert str(even).startswith("Measured cycles") and "figures for" not in str(timed)


def test_a_plan_from_shapes_is_priced_by_the_figures_of_its_target():
    depth, problem = 4096, resnet(4096)
    plan = lpjax.plan(tanh_step, *problem, cycles=CYCLES, target="h100")
    # So narrow a network only waits: once for each layer in each pass.
    serial = plan.forecasts[0].serial.seconds
    assert serial == pytest.approx(2 * depth * machines.H100.step_latency, rel=1e-3)
    assert plan.cycles == CYCLES and plan.break_even == 1
    for text in (str(plan), plan._repr_html_()):
        assert "Given cycles" in text and "from the figures for h100" in text
    more = lpjax.plan(tanh_step, *problem, cycles={"sum": (6, 6)}, target="h100")
    assert more.forecasts[0].mgrit.seconds > plan.forecasts[0].mgrit.seconds
    here = lpjax.plan(tanh_step, *problem, cycles=CYCLES)
    assert here.priced_for == "cpu" and here.break_even != 1
    scanned = lpjax.plan_scan(layer, *problem[::-1], cycles=CYCLES, target="h100")
    assert dataclasses.astuple(scanned) == dataclasses.astuple(plan)


def test_outputs_that_mix_the_examples_rule_out_a_pipeline():
    def batches(output):
        body = lambda u, p: (layer(u, p)[0], output(u))  # noqa: E731
        plan = lpjax.plan_scan(body, *resnet(64, 256, 64)[::-1], cycles=CYCLES, target="cpu")
        return int(plan.forecasts[3].pipeline.settings)

    assert batches(lambda u: u.sum(0)) == 1 < batches(lambda u: u.sum(1))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, r"params\['b'\] is a ShapeDtypeStruct, but counting cycles needs values"),
        ({"cycles": 3}, TypeError, "cycles must be a mapping"),
        ({"cycles": {}}, TypeError, "cycles must be a mapping"),
        ({"cycles": {"sum": 3}}, TypeError, r"a pair \(forward, adjoint\)"),
        ({"cycles": {"sum": (3, -1)}}, ValueError, "count in cycles must be at least 0"),
        ({"cycles": {"best": (3, 3)}}, ValueError, "rule in cycles must be one of"),
        ({"cycles": CYCLES, "target": "abacus"}, ValueError, "target must be one of"),
        ({"cycles": CYCLES, "t_final": 1, "times": shape(9)}, ValueError, "not both"),
    ],
)
def test_plan_names_what_is_wrong(options, error, message):
    with pytest.raises(error, match=message):
        lpjax.plan(tanh_step, *resnet(8), **options)


def test_a_plan_needs_float_weights_and_no_effects():
    with pytest.raises(ValueError, match="gradient of params, which holds no floats"):
        lpjax.plan(lambda p, u, dt: u * dt, None, np.ones(3), times=np.arange(5.0))
    with pytest.raises(ValueError, match="gradient of xs, which holds no floats"):
        lpjax.plan_scan(lambda u, n: (u * n, None), np.ones(3), np.arange(5))
    with pytest.raises(ValueError, match="a scan with effects"):
        lpjax.plan_scan(lambda u, x: (u, jax.debug.print("{}", x)), np.ones(3), np.ones(5))
