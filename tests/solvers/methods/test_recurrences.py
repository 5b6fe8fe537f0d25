"""Long scans with shared weights: `Chunks`, `Newton`, and what `Auto` makes of them."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import lpjax
from lpjax import Chunks, Newton, Status
from lpjax.benchmark._recurrences import RECURRENCES
from tests.solvers.problems import assert_close, layer_mesh, relative_error, score

ALONE = {"on_failure": "ignore"}
NORMAL = np.random.default_rng(0).normal
MIXING = NORMAL(size=(12, 12)) / 8


def compared(loss, params, solver=lpjax.Auto(), tolerance=1e-10, **options):  # noqa: B008
    """The `Gradient` of `loss(params, scan)`, after a check against `lax.scan`."""

    def ours(params, scan):
        return loss(params, functools.partial(scan, solver=solver))

    result = jax.jit(lpjax.value_and_grad(ours))(params, **options)
    expected = jax.jit(jax.value_and_grad(lambda p: loss(p, lax.scan)))(params)
    assert_close((result.value, result.grad), expected, tolerance)
    return result


def statuses(result):
    return [Status(int(x.status)) for x in (*result.forward, *result.adjoint)]


def gated(keep, reverse=False):
    """The loss of a recurrence that keeps the share `keep[t]` of its state in step `t`."""
    drive = np.random.default_rng(1).normal(size=(len(keep), 12))

    def loss(w, scan):
        def body(h, x):
            h = x[0] * h + (1 - x[0]) * jnp.tanh(h @ w + x[1])
            return h, jnp.sin(h).sum()

        return score(scan(body, jnp.ones(12), (keep, drive), reverse=reverse))

    return loss


@functools.cache
def series_and_weights(name):
    recurrence = dataclasses.replace(RECURRENCES[name], training_steps=100)
    series = recurrence.series()
    with jax.enable_x64(False):
        return series, recurrence.trained_weights(series)


def trained(name, steps):
    recurrence, (series, params) = RECURRENCES[name], series_and_weights(name)
    return lambda p, scan: recurrence.loss(scan, p, series.values[: steps + 1]), params


@pytest.mark.parametrize(("steps", "reverse"), [(2048, False), (1999, True), (1793, False)])
def test_one_repair_mends_every_seam_of_a_scan_that_forgets(steps, reverse):
    result = compared(gated(np.full(steps, 0.3), reverse), MIXING, Chunks(8, **ALONE))
    assert result.forward[0].iterations == result.adjoint[0].iterations == 1


@pytest.mark.parametrize(("overlap", "repairs"), [(2, 1), (200, 0)])
def test_an_overlap_saves_the_repair_and_a_short_one_does_no_harm(overlap, repairs):
    result = compared(gated(np.full(2048, 0.3)), MIXING, Chunks(8, overlap, **ALONE))
    assert result.forward[0].iterations == repairs


def test_unrepaired_chunks_are_wrong_and_say_so():
    loss, solver = gated(np.full(2048, 0.9)), Chunks(8, 2, max_iterations=0, **ALONE)
    ours = lambda w, scan: loss(w, functools.partial(scan, solver=solver))  # noqa: E731
    result = lpjax.value_and_grad(ours)(MIXING)
    assert relative_error(result.grad, jax.grad(loss)(MIXING, lax.scan)) > 1e-3
    assert statuses(result) == [Status.OUT_OF_ITERATIONS] * 2
    assert result.forward[0].reason.endswith("may be wrong.")


@pytest.mark.parametrize("mesh", [None, layer_mesh(4)])
def test_a_stretch_that_remembers_costs_a_round_for_each_chunk_that_it_covers(mesh):
    keep = np.full(2048, 0.3)
    keep[700:1400] = 1 - 1e-4
    result = compared(gated(keep), MIXING, Chunks(8, mesh=mesh, **ALONE))
    assert statuses(result) == [Status.CONVERGED] * 2
    assert result.forward[0].iterations == result.adjoint[0].iterations == 3


def test_a_scan_that_never_forgets_is_exact_after_a_round_for_each_chunk():
    loss = gated(np.full(512, 1 - 1e-4))
    assert compared(loss, MIXING, Chunks(8, **ALONE)).forward[0].iterations == 8
    assert set(statuses(compared(loss, MIXING, Chunks(64)))) == {Status.STALLED}


def test_a_warm_start_carries_the_seams():
    loss, solver = gated(np.full(2048, 0.999)), Chunks(8, **ALONE)
    cold = compared(loss, MIXING, solver)
    assert cold.forward[0].iterations == cold.adjoint[0].iterations == 8
    warm = compared(loss, MIXING, solver, guess=cold)
    assert warm.forward[0].iterations == warm.adjoint[0].iterations == 0
    compared(loss, 2 * MIXING, solver, guess=cold)


@pytest.mark.parametrize("solver", [Chunks(8, **ALONE), lpjax.MGRIT(128, 2, "constant", **ALONE)])
def test_counters_keys_and_sums_do_not_keep_a_scan_from_forgetting(solver):
    def loss(w, scan):
        def body(carry, _):
            h, count, key, total, peak, moment = carry
            key, draw = jax.random.split(key)
            h = jnp.tanh(h @ w + jax.random.normal(draw, (12,)) + jnp.sin(count))
            sums = total + h @ h, jnp.maximum(peak, h[0]), moment + jnp.outer(h, h)
            return (h, count + 1, key, *sums), total

        start = jnp.ones(12), 0, jax.random.key(0), 0.0, 0.0, jnp.zeros((12, 12))
        carry, totals = scan(body, start, length=1024)
        return score((carry[0], carry[3:], totals)) + carry[1] + jax.random.normal(carry[2])

    result = compared(loss, MIXING, solver)
    assert max(result.forward[0].iterations, result.adjoint[0].iterations) <= 2


def test_chunks_on_a_mesh_run_in_each_device_at_once():
    loss = gated(np.full(2048, 0.3))
    result = compared(loss, MIXING, Chunks(16, mesh=layer_mesh(8), **ALONE))
    assert result.forward[0].iterations == result.adjoint[0].iterations == 1


@pytest.mark.parametrize("name", ["kalman", "gru8", "lstm64", "hmm"])
def test_auto_takes_chunks_for_the_benchmarks_recurrences(name):
    loss, params = trained(name, 4096)
    with jax.enable_x64(False):
        result = compared(loss, params, tolerance=1e-4)
    assert statuses(result) == [Status.CONVERGED] * 2
    assert result.forward[0].reason.startswith("Auto planned 8 chunks of 512 steps, because")


def test_auto_needs_no_more_memory_than_the_scan():
    loss, params = trained("gru8", 32768)
    with jax.enable_x64(False):
        ours, plain = (
            temporary_bytes(jax.grad(functools.partial(loss, scan=scan)), params)
            for scan in (lpjax.scan, lax.scan)
        )
    assert ours < plain


def test_auto_probes_whether_the_scan_forgets():
    result = compared(gated(np.full(8192, 1 - 1e-4)), MIXING)
    assert statuses(result) == [Status.REMEMBERS] * 2 and result.forward[0].iterations == 0
    assert "forget too slowly" in result.forward[0].reason


def test_the_probe_finds_one_slow_unit_among_fast_ones():
    keep = np.full((8192, 12), 0.3)
    keep[:, 5] = 1 - 1e-5
    assert statuses(compared(gated(keep), MIXING)) == [Status.REMEMBERS] * 2


def test_auto_gives_up_soon_where_the_probe_is_misled():
    def loss(w, scan):  # One kick sends each unit to the other of two wells for good.
        return score(scan(lambda h, x: (h + (h - h**3 + h @ w / 9) / 20 + x, h), start, noise))

    start, noise = jnp.ones(12), np.random.default_rng(0).normal(size=(8200, 12)) / 99
    noise[300] = -2
    (forward,) = compared(loss, MIXING).forward
    assert forward.status == Status.STALLED and forward.iterations <= 2
    assert forward.reason.endswith("The exact sweep then finished the solve.")


def drifting(scan):
    """One unit of 64 moves by an epsilon in each step."""
    rng = np.random.default_rng(0)
    w, xs = (rng.normal(size=(n, 64)).astype("f4") for n in (64, 16384))
    rates = jnp.ones(64).at[0].set(1.2e-7)
    body = lambda h, x: (h + rates * (jnp.tanh(h @ w / 16 + x) - h), 1 - h[0])  # noqa: E731
    return scan(body, jnp.ones(64), xs)[1]


def offset(scan):
    """A signal of some twenty units in the last place."""
    readings = (101325 + np.random.default_rng(0).normal(size=(16384, 16))).astype("f4")
    return scan(lambda m, y: (m + (y - m) / 20, m - 101325), jnp.full(16, 101325.0), readings)[1]


@pytest.mark.parametrize("solver", [Chunks(**ALONE), Newton(**ALONE)])
@pytest.mark.parametrize("run", [drifting, offset])
def test_a_small_motion_is_not_taken_for_rounding(run, solver):
    with jax.enable_x64(False):
        ours, plain = run(functools.partial(lpjax.scan, solver=solver)), run(lax.scan)
    assert relative_error(ours, plain) < 0.2


def seldom_decomposing(h, x):
    values = lambda: jnp.linalg.svd(MIXING * h, compute_uv=False)  # noqa: E731
    return jnp.tanh(h @ MIXING + x), lax.cond(x[0] > 3, values, lambda: h)


def delaying(buffer, x):
    place = x.argmax()
    return buffer.at[place].set(jnp.tanh(buffer[place - 1] @ MIXING + x)), buffer[place]


@pytest.mark.parametrize(("body", "shape"), [(seldom_decomposing, 12), (delaying, (100, 12))])
def test_auto_leaves_alone_a_body_that_skips_most_of_its_work(body, shape):
    _, solution = lpjax.scan_with_report(body, jnp.ones(shape), NORMAL(size=(4096, 12)))
    assert solution.reason == Status.NOT_FASTER.reason


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("steps", [3001, 50_021])
def test_an_awkward_length_copies_no_inputs_or_outputs(steps):
    body, xs = lambda h, x: (jnp.tanh(h @ MIXING + x),) * 2, jnp.ones((steps, 12))
    assert temporary_bytes(lambda xs: lpjax.scan(body, xs[0], xs), xs) < xs.nbytes / 2


def test_the_gradient_of_a_large_table_is_not_kept_for_each_segment():
    def loss(table):
        body = lambda h, n: (jnp.tanh(h @ MIXING + table[n]), h.sum())  # noqa: E731
        return lpjax.scan(body, table[0], jnp.arange(4096))[1].sum()

    table = jnp.ones((50_000, 12))
    assert temporary_bytes(jax.grad(loss), table) < 4 * table.nbytes


@pytest.mark.parametrize(("batch", "status"), [(2, Status.CONVERGED), (16, Status.NOT_FASTER)])
def test_auto_sees_the_batch_under_vmap(batch, status):
    loss, weights = gated(np.full(4096, 0.3)), MIXING + NORMAL(size=(batch, 12, 12)) / 20
    expected = jax.vmap(jax.grad(loss), (0, None))(weights, lax.scan)

    def reported(w):
        solutions = []

        def scan(*arguments, **options):
            results, solution = lpjax.scan_with_report(*arguments, **options)
            solutions.append(solution)
            return results

        return loss(w, scan), solutions[0].status

    def total(weights):
        losses, statuses = jax.vmap(reported)(weights)
        return losses.sum(), statuses

    for function in (jax.grad(total, has_aux=True), jax.vmap(jax.grad(reported, has_aux=True))):
        gradients, found = jax.jit(function)(weights)
        assert_close(gradients, expected)
        assert found.tolist() == [status] * batch


def test_explain_names_the_chunks():
    step = lambda x, h, dt: jnp.tanh(h @ MIXING + x)  # noqa: E731
    text = lpjax.Auto().explain(step, jnp.ones((8192, 12)), jnp.ones(12))
    assert text.startswith("Auto chooses Chunks(16).") and "16 chunks of 512 steps" in text


def test_newton_solves_an_affine_scan_in_one_iteration():
    def loss(p, scan):
        turn = jnp.array([[jnp.cos(p), -jnp.sin(p)], [jnp.sin(p), jnp.cos(p)]])
        return score(scan(lambda u, x: (turn @ u + x, u), jnp.ones(2), pushes))

    pushes = NORMAL(size=(5000, 2))
    result = compared(loss, 1.0, Newton(**ALONE))
    assert statuses(result) == [Status.CONVERGED] * 2
    assert result.forward[0].iterations == result.adjoint[0].iterations == 1


@pytest.mark.diagonal
@pytest.mark.parametrize("jacobian", ["dense", "diagonal"])
@pytest.mark.parametrize("name", ["gru8", "gru32"])
def test_newton_converges_on_a_trained_gru(name, jacobian):
    loss, params = trained(name, 1024)
    with jax.enable_x64(False):
        result = compared(loss, params, Newton(jacobian, **ALONE), 1e-4)
    assert statuses(result) == [Status.CONVERGED] * 2


@pytest.mark.parametrize(("mixed", "status"), [(0, Status.CONVERGED), (1, Status.NO_JACOBIAN)])
def test_newton_takes_a_jacobian_for_each_example_only_if_they_are_independent(mixed, status):
    def loss(w, scan):
        def body(h, x):
            return jnp.tanh((h - h.mean(0) if mixed else h) @ w + x), None

        return score(scan(body, start, drive))

    start, drive = NORMAL(size=(100, 12)), NORMAL(size=(16, 100, 12))
    assert statuses(compared(loss, MIXING, Newton(**ALONE))) == [status] * 2


def test_newton_holds_only_a_block_of_jacobians():
    def final(w, xs):
        body = lambda h, x: (jnp.tanh(h @ w + x), None)  # noqa: E731
        return lpjax.scan(body, jnp.ones(64), xs, solver=Newton())[0]

    program = jax.jit(final).lower(jnp.ones((64, 64)), jnp.ones((2**16, 64))).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**16 * 64 * 64 * 8 / 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Chunks(0), "count"),
        (lambda: Chunks(overlap=-1), "overlap"),
        (lambda: Newton("sparse"), "jacobian must be one of"),
        (lambda: lpjax.Serial(split="yes"), "split"),
        (lambda: lpjax.Serial(split=True, recompute=True), "cannot have recompute"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
