"""`Auto` and `plan`."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

import lpjax
from lpjax.solvers._planning import cost, machines
from lpjax.solvers._planning.layout import lay_out
from lpjax.solvers._programs.workload import Workload
from tests.solvers.problems import (
    T_FINAL,
    assert_close,
    cycles,
    gradient,
    layer_mesh,
    network,
    plain_final,
    score,
    solved_final,
    tanh_step,
)

NARROW = Workload(4096, "gpu", 1, 256, 288, 1024, True, True, 2.0**-23)
WIDE = dataclasses.replace(NARROW, state_bytes=2**24, weight_bytes=2**22, flops=2**33)


@pytest.mark.parametrize(
    ("workload", "rtol", "kind"),
    [
        (NARROW, None, lpjax.MGRIT),
        (dataclasses.replace(NARROW, depth=64), None, lpjax.Serial),
        (dataclasses.replace(NARROW, platform="cpu"), None, lpjax.Serial),
        (WIDE, None, lpjax.Serial),
        (dataclasses.replace(WIDE, devices=8), 1e-2, lpjax.Serial),
        (dataclasses.replace(WIDE, depth=2**16, devices=256), 1e-2, lpjax.MGRIT),
        # However many virtual devices a CPU is split into, it has only its cores.
        (dataclasses.replace(WIDE, depth=2**16, devices=256, platform="cpu"), 1e-2, lpjax.Serial),
    ],
)
def test_auto_takes_mgrit_only_where_depth_is_the_cost(workload, rtol, kind, monkeypatch):
    monkeypatch.setattr(cost, "core_count", lambda: 8)
    assert isinstance(lpjax.Auto(rtol=rtol)._choose(workload), kind)


def test_an_accelerator_batches_only_layers_that_do_not_fill_it():
    narrow, wide = (lay_out(lpjax.Serial(), lpjax.Serial(), w, False) for w in (NARROW, WIDE))
    assert narrow.adjoint.vectorize and not wide.adjoint.vectorize


def test_auto_stakes_at_most_a_tenth_of_the_serial_steps():
    solver = lpjax.Auto()._choose(NARROW)
    assert solver.on_failure == "serial"
    assert cost.mgrit_pass(solver, 4096, 1, solver.max_iterations).dependent <= 4096 / 10


def test_auto_is_exact_and_says_why_on_either_kind_of_machine(monkeypatch):
    problem = (tanh_step, *network(8192, batch=1))
    expected = gradient(plain_final, *problem)
    assert lpjax.Auto().explain(*problem).startswith("Auto chooses Serial.\nThe work: 8,192 layers")
    assert_close(gradient(solved_final(lpjax.Auto(layer_mesh(2))), *problem), expected)

    monkeypatch.setattr(machines, "CPU", machines.ACCELERATOR)
    assert lpjax.Auto().explain(*problem).startswith("Auto chooses MGRIT(factor=")
    solution = lpjax.solve(*problem, t_final=T_FINAL)
    assert solution.converged and solution.iterations > 0
    assert_close(gradient(solved_final(lpjax.Auto()), *problem), expected)


def test_auto_refuses_bad_options():
    with pytest.raises(ValueError, match="rtol above 0"):
        lpjax.Auto(rtol=0)
    with pytest.raises(ValueError, match="not an axis"):
        lpjax.Auto(layer_mesh(2), "depth")


@pytest.fixture(scope="module")
def planned():
    params, u0 = network(256, width=8, batch=512)
    options = {"t_final": T_FINAL, "loss": score, "gradient_error": 1e-4, "coarse": "inject"}
    return params, u0, lpjax.plan(tanh_step, params, u0, **options)


def test_the_planned_cycles_reach_the_error_and_half_as_many_do_not(planned):
    params, u0, plan = planned
    exact = gradient(plain_final, tanh_step, params, u0)[1][0]

    def error(counts):
        final = solved_final(*(cycles(n, coarse="inject") for n in counts))
        actual = gradient(final, tanh_step, params, u0)[1][0]
        a, e = (jnp.concatenate([x.ravel() for x in jax.tree.leaves(t)]) for t in (actual, exact))
        return jnp.linalg.norm(a - e) / jnp.linalg.norm(e)

    counts = plan.cycles["inject"]
    assert error(counts) <= 1e-4 < error([n // 2 for n in counts])


def test_forecasts_cover_the_device_counts_and_print(planned):
    plan = planned[2]
    assert [f.devices for f in plan.forecasts] == [2**n for n in range(11)]
    one, _, _, eight, *_ = plan.forecasts
    assert one.mgrit.seconds > one.serial.seconds and plan.break_even != 1
    assert eight.mgrit.bytes < one.mgrit.bytes / 4 and eight.serial.bytes < one.serial.bytes / 4
    assert eight.pipeline.seconds < eight.serial.seconds
    assert "Modelled" in str(plan)
    assert str(plan).splitlines()[2].split() == ["inject", *map(str, plan.cycles["inject"])]


def test_break_even_is_the_first_count_that_beats_one_serial_device(planned):
    def with_mgrit_seconds(seconds):
        forecasts = [
            f._replace(
                serial=f.serial._replace(seconds=1), mgrit=f.mgrit._replace(seconds=seconds(f))
            )
            for f in planned[2].forecasts
        ]
        return dataclasses.replace(planned[2], forecasts=tuple(forecasts))

    assert with_mgrit_seconds(lambda f: 20 / f.devices).break_even == 32
    assert with_mgrit_seconds(lambda f: 2).break_even is None


def test_a_plan_says_so_when_no_rule_converges():
    step = lambda p, u, dt: jnp.tanh(u @ p["w"]) / 20 - 0.9 * u + p["b"]  # noqa: E731
    plan = lpjax.plan(step, *network(512), coarse="sum")
    assert plan.cycles == {"sum": None} and plan.break_even is None
    assert "not reached" in str(plan) and "does not beat" in str(plan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient_error": 0}, "gradient_error must be above 0"),
        ({"coarse": "best"}, "coarse must be one of"),
        ({"loss": lambda u: 0 * u.sum()}, "exact gradient is zero"),
    ],
)
def test_plan_refuses_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        lpjax.plan(tanh_step, *network(8), **options)


def test_a_network_with_its_own_weights_in_each_layer_is_no_recurrence():
    text = lpjax.Auto().explain(tanh_step, *network(1024, width=64, batch=32, dtype=jnp.float32))
    assert "keeps one state in 4" in text and "sequential work" not in text


@pytest.mark.parametrize("width", [32, 128])
def test_an_elementwise_recurrence_is_not_split(width):
    def drift(u, noise):
        return u + (u - u**3) / 20 + noise, u

    noise = jax.ShapeDtypeStruct((8192, width), "float32")
    assert "chooses lax.scan" in lpjax.Auto().explain_scan(
        drift, jnp.zeros(width, "float32"), noise
    )


def test_a_loop_that_counts_from_a_python_zero_may_run_on_a_guess():
    def body(u, x):
        def is_large(c):
            return (c[1] < 20) & (abs(c[0]).max() > 1)

        return jax.lax.while_loop(is_large, lambda c: (c[0] / 2, c[1] + 1), (u / 2 + x, 0))[0], None

    _, report = lpjax.scan_with_report(
        body, jnp.zeros(2), jnp.ones((512, 2)), solver=lpjax.Chunks(4)
    )
    assert report.status == lpjax.Status.CONVERGED


@pytest.mark.parametrize(("states", "is_left"), [(1, False), (3, True), (16, False)])
def test_a_recurrence_at_the_edge_of_one_kernel_is_left_to_the_scan(states, is_left):
    def gradient(scan):
        def loss(moves):
            def body(chances, seen):
                chances = (chances @ moves) * jnp.exp(-((seen - moves[0]) ** 2))
                return chances / chances.sum(), jnp.log(chances.sum())

            return scan(body, moves[0], jnp.zeros(512, "float32"))[1].sum()

        return jax.make_jaxpr(jax.grad(loss))(jnp.ones((states, states), "float32")).jaxpr

    assert any(x.primitive.name == "scan" for x in gradient(lpjax.scan).eqns) == is_left
