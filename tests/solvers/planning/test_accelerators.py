"""What is planned and compiled for an accelerator. A CPU runs it here."""

import contextlib
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import lpjax
from lpjax import Status
from lpjax.solvers._planning import machines
from lpjax.solvers.internal import counting_trips, planning_for
from tests.solvers.problems import assert_close, layer_mesh, network, score, tanh_step


def resnet(depth, width=4, batch=1, dtype=jnp.float64):
    params, u0 = network(depth, width=width, batch=batch, dtype=dtype)
    return lambda u, p: (tanh_step(p, u, 2 / depth), u[0, 0]), u0, params


def rnn(steps, width=4, dtype=jnp.float64):
    rng = np.random.default_rng(0)
    w, v = jnp.asarray(rng.normal(size=(2, width, width)) / (2 * width**0.5), dtype)

    def body(h, x):
        h = jnp.tanh(h @ w + x @ v)
        return h, (h**2).sum()

    return body, jnp.zeros(width, dtype), jnp.asarray(rng.normal(size=(steps, width)), dtype)


def check(problem, solver=lpjax.Auto(), **options):  # noqa: B008
    """Compares a gradient with the scan's, and returns the reports of its two passes."""
    body, *arguments = problem

    def loss(arguments, scan):
        return score(scan(body, *arguments, **options))

    ours = lambda x, scan: loss(x, functools.partial(scan, solver=solver))  # noqa: E731
    found = jax.jit(lpjax.value_and_grad(ours))(arguments)
    expected = jax.jit(jax.value_and_grad(lambda x: loss(x, lax.scan)))(arguments)
    assert_close((found.value, found.grad), expected)
    return found.forward[0], found.adjoint[0]


def lowered(platform, problem, solver=lpjax.Auto()):  # noqa: B008
    body, *arguments = problem
    gradient = jax.grad(lambda x: score(lpjax.scan(body, *x, solver=solver)))
    traced = jax.jit(gradient).trace(arguments)
    return traced.lower(lowering_platforms=(platform,)).as_text(debug_info=True)


@pytest.mark.parametrize(
    ("problem", "choice"),
    [
        (lambda: resnet(4096), "Newton(interval=1)"),
        (lambda: resnet(4096, 32, 32, jnp.float32), "MGRIT"),
        (lambda: resnet(64), "Serial"),
        (lambda: rnn(32768), "Newton(interval=16)"),
        (lambda: rnn(32768, 128), "Chunks(256)"),
        (lambda: rnn(2048, 128), "Chunks(64)"),
        (lambda: resnet(4096, dtype=jnp.bfloat16), "Serial"),
        (lambda: resnet(4096, 32, 32, jnp.bfloat16), "Serial"),
    ],
)
def test_what_auto_chooses_for_an_h100(problem, choice):
    assert lpjax.Auto().explain_scan(*problem(), target="h100").startswith(f"Auto chooses {choice}")


def test_auto_takes_no_jacobian_of_a_body_without_forward_mode():
    clipped = jax.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (g.clip(-1, 1),))
    body, start, xs = rnn(32768)
    text = lpjax.Auto().explain_scan(lambda h, x: body(clipped(h), x), start, xs, target="h100")
    assert text.startswith("Auto chooses Chunks")


@pytest.mark.usefixtures("accelerator")
class TestOnAnAccelerator:
    @pytest.mark.parametrize("is_named", [True, False], ids=["planned", "traced for a CPU"])
    @pytest.mark.parametrize(
        ("problem", "reverse"),
        [
            (lambda: resnet(2500), False),
            (lambda: resnet(16388, 16, 16), True),  # A CPU keeps only one of its states in four.
            (lambda: rnn(9001, 8), True),  # A CPU would leave a narrower one to `lax.scan`.
            (lambda: rnn(4100, 64), False),
        ],
        ids=["Newton", "MGRIT", "Newton on intervals", "Chunks"],
    )
    def test_auto_iterates_to_the_scans_gradient(self, problem, reverse, is_named, monkeypatch):
        monkeypatch.setattr(machines, "ACCELERATOR", machines.H100)
        planning = planning_for("h100") if is_named else contextlib.nullcontext()
        with planning, counting_trips() as trips:
            reports = check(problem(), reverse=reverse)
        assert [x.status for x in reports] == [Status.CONVERGED] * 2
        assert trips["lpjax_forward_iterations"] == reports[0].iterations > 0
        assert sum(trips.values()) + len(trips) <= 25  # The host waits for each test of a loop.

    @pytest.mark.parametrize("depth", [1024, 1030])
    def test_states_that_a_cpu_would_recompute_are_found_at_once(self, depth):
        body, u0, params = resnet(depth, 16, 512)
        problem = lambda u, p: (body(u, p)[0], None), u0, params
        assert "one state in" in lpjax.Auto().explain_scan(*problem)
        check(problem, lpjax.Serial())
        check(problem, lpjax.Serial(), reverse=True)

    def test_a_batch_that_fills_the_device_runs_in_order(self):
        body, u0, params = resnet(4096)
        solve = lambda u: lpjax.scan_with_report(body, u, params)[1].status  # noqa: E731
        with planning_for("h100"):
            few, many = (jax.jit(jax.vmap(solve))(u0[None].repeat(n, 0)) for n in (2, 2048))
        assert (few == Status.CONVERGED).all() and (many == Status.NOT_FASTER).all()

    def test_chunks_do_not_pass_a_slow_drift(self):
        body, start, xs = rnn(4096, 64, jnp.float32)
        drifting = lambda u, x: ((body(u[0], x)[0], 0.99999 * u[1] + 1e-6 * u[0][0] ** 2), u[1])  # noqa: E731
        with planning_for("h100"):
            (_, ys), report = lpjax.scan_with_report(drifting, (start, jnp.float32(1)), xs)
        assert not report.converged
        assert_close(ys, lax.scan(drifting, (start, jnp.float32(1)), xs)[1], 1e-6)

    def test_chunks_in_one_block_on_each_of_several_devices(self):
        with planning_for("h100"):
            reports = check(rnn(1001), lpjax.Chunks(12, on_failure="ignore", mesh=layer_mesh(3)))
        assert all(x.converged for x in reports)


def test_a_plan_for_an_accelerator_gives_way_on_a_cpu(monkeypatch):
    monkeypatch.setattr("lpjax.solvers._api.posing.expected_device", lambda _: ("gpu", ""))
    assert [x.status for x in check(resnet(2500))] == [Status.NOT_FASTER] * 2


def test_the_platform_of_the_lowering_decides():
    problem = resnet(4096)
    assert "lpjax_forward_iterations" in lowered("cuda", problem)
    assert "lpjax_forward_iterations" not in lowered("cpu", problem)


@pytest.mark.parametrize("solver", [lpjax.MGRIT(), lpjax.Chunks(4), lpjax.Serial(split=True)])
def test_products_are_computed_in_full_unless_they_name_a_precision(solver):
    def precisions():
        text = lowered("cuda", rnn(256, 16, jnp.float32), solver)
        return set(re.findall(r"dot_general.*precision = \[(\w+)", text))

    with planning_for("h100"):
        assert precisions() == {"HIGHEST"}
        with jax.default_matmul_precision("high"):
            assert precisions() == {"HIGH"}


def test_newton_mends_the_rounding_of_a_long_solve():
    """Its Jacobians differ from the identity by less than the root of the epsilon."""
    depth, rates = 2**16, jnp.linspace(-4, 4, 4, dtype=jnp.float32)
    factors = 1 + rates / depth * jnp.linspace(0.5, 1.5, depth, dtype=jnp.float32)[:, None]
    body, start = lambda u, a: (a * u, None), jnp.ones(4, jnp.float32)
    solver = lpjax.Newton(on_failure="ignore")
    (final, _), report = lpjax.scan_with_report(body, start, factors, solver=solver)
    assert report.converged and report.iterations == 1
    np.testing.assert_allclose(final, np.prod(np.asarray(factors, float), 0), rtol=2e-5)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("solver", [lpjax.Auto(), lpjax.MGRIT(), lpjax.Chunks(4)])
def test_a_mapped_gradient_exports_with_a_symbolic_batch(solver, platform):
    body, start, xs = rnn(300)
    gradient = jax.grad(lambda h: score(lpjax.scan(body, h, xs, solver=solver)))
    starts = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), start.dtype)
    exported = jax.export.export(jax.jit(jax.vmap(gradient)), platforms=[platform])(starts)
    assert exported.out_avals[0].shape == starts.shape
    if platform == "cpu":
        expected = jax.grad(lambda h: score(lax.scan(body, h, xs)))(start + 1)
        assert_close(exported.call(jnp.ones((3, 4)))[2], expected)


def test_plan_prices_the_layers_of_a_narrow_network_as_batched():
    problem = tanh_step, *network(4096, width=8, batch=1, dtype=jnp.float32)
    one = lpjax.plan(*problem, t_final=2.0, cycles={"sum": (4, 4)}, target="h100").forecasts[0]
    assert one.mgrit.seconds < one.serial.seconds / 5
