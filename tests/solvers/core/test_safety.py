"""With default arguments no step, however hostile to multigrid, gets a wrong answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lpjax
from tests.solvers.problems import (
    T_FINAL,
    assert_close,
    gradient,
    layer_mesh,
    network,
    plain_final,
    relative_error,
    score,
    solved_final,
    tanh_step,
)

DEPTH = 128


def stiff(p, u, dt):
    # Stable for one step, and wildly unstable for several at once.
    return u - 1.9 * u + jnp.tanh(u @ p["w"] + p["b"]) / 20


def overflowing_when_coarse(p, u, dt):
    return u - u**3 / 4 + jnp.sin(p["b"])[None] / 2


def exploding(p, u, dt):
    return 3 * u + u @ p["w"] / 10


def vanishing(p, u, dt):
    return u / 30 + u @ p["w"] / 100


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (stiff, {}),
        (stiff, {"mesh": layer_mesh(3), "vectorize": False}),
        (overflowing_when_coarse, {}),
        (overflowing_when_coarse, {"mesh": layer_mesh(2), "recompute": True}),
        (exploding, {}),
        (vanishing, {"coarse": "inject"}),
    ],
)
def test_hard_steps_are_finished_exactly(step, options):
    params, u0 = network(DEPTH)
    u0 = u0 / 2
    solver = lpjax.MGRIT(max_iterations=1000, **options)

    def loss(params, solve):
        return score(solve(step, params, u0, t_final=T_FINAL, solver=solver).final)

    result = jax.jit(lpjax.value_and_grad(loss))(params)
    expected = gradient(plain_final, step, params, u0)
    assert_close((result.value, (result.grad, result.adjoint[0].final)), expected)
    for solution in (*result.forward, *result.adjoint):
        assert not solution.converged
        assert 0 < solution.iterations < DEPTH // 4 // 2


def test_overflow_in_later_intervals_does_not_spread():
    params, u0 = network(32)

    def run(count):
        solver = lpjax.MGRIT(levels=2, max_iterations=count, on_failure="ignore")
        return lpjax.solve(overflowing_when_coarse, params, u0, solver=solver)

    early, late = run(1), run(8)
    assert not np.isfinite(early.final).all() and not early.converged
    assert early.residuals[0] == np.inf
    assert_close(late.final, plain_final(overflowing_when_coarse, params, u0, None))


def test_an_adjoint_that_fails_alone_is_finished_exactly():
    # The state rests at zero, which every coarse rule gets right. Its adjoint is stiff.
    params, u0 = network(DEPTH)
    step = lambda p, u, dt: u @ p["w"] / 20 - 0.9 * u  # noqa: E731

    def loss(u0, solve):
        return score(solve(step, params, u0, solver=lpjax.MGRIT()).final)

    result = jax.jit(lpjax.value_and_grad(loss))(0 * u0)
    assert result.forward[0].converged and not result.adjoint[0].converged
    assert_close(result.grad, gradient(plain_final, step, params, 0 * u0)[1][1])


@pytest.mark.parametrize("together", [True, False])
def test_a_large_value_does_not_hide_the_errors_of_a_small_one(together):
    params, small = network(64)
    large = jnp.full_like(small, 1e18)
    join = jnp.stack if together else tuple

    def step(p, u, dt):
        return join([u[0], tanh_step(p, u[1], dt)])

    final = solved_final(lpjax.MGRIT())(step, params, join([large, small]))
    assert_close(final[1], plain_final(tanh_step, params, small))


@pytest.mark.parametrize("rate", [-4.0, -9.0])
def test_an_element_that_decays_beside_one_that_stays_keeps_its_own_precision(rate):
    step = lambda p, u, dt: u + dt * p * u  # noqa: E731
    decay = jnp.tile(jnp.float32([rate, 0]), (256, 1))
    rates, u0 = jnp.concatenate([decay, -decay]), jnp.ones(2, jnp.float32)

    def run(final):
        decayed = final(step, decay, u0)
        there_and_back = jax.grad(lambda u0: jnp.sin(final(step, rates, u0, 4.0)).sum())(u0)
        return decayed, there_and_back

    np.testing.assert_allclose(run(solved_final(lpjax.MGRIT())), run(plain_final), rtol=2e-5)


def test_padding_adds_nothing_for_a_backward_rule_that_is_singular_at_zero():
    normalised = jax.custom_vjp(lambda x: x)
    normalised.defvjp(lambda x: (x, None), lambda _, g: (g / jnp.linalg.norm(g),))
    params, u0 = network(18)

    def loss(final, shift):
        step = lambda p, u, dt: u + dt * jnp.tanh(normalised(u @ p["w"] + shift))  # noqa: E731
        return score(final(step, params, u0))

    actual = jax.grad(lambda shift: loss(solved_final(lpjax.MGRIT()), shift))(0.1)
    assert_close(actual, jax.grad(lambda shift: loss(plain_final, shift))(0.1))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_the_state_does_not_matter(scale):
    params, u0 = network(64, dtype=jnp.float32)
    step = lambda p, u, dt: u + dt * u @ p["w"]  # noqa: E731
    solution = lpjax.solve(step, params, scale * u0, t_final=T_FINAL, solver=lpjax.MGRIT())
    assert solution.iterations > 0
    assert_close(solution.final, plain_final(step, params, scale * u0), 1e-5)


def test_nan_input_gives_what_the_scan_gives_and_is_not_converged():
    params, u0 = network(32)
    u0 = u0.at[0, 0].set(jnp.nan)
    solution = lpjax.solve(tanh_step, params, u0, t_final=T_FINAL, solver=lpjax.MGRIT())
    assert not solution.converged
    np.testing.assert_allclose(solution.final, plain_final(tanh_step, params, u0), rtol=1e-12)


@pytest.mark.parametrize(
    "options", [{"vectorize": True}, {"vectorize": False}, {"recompute": True}]
)
def test_padding_adds_nothing_for_a_step_that_is_singular_at_zero(options):
    params, u0 = network(5)

    def loss(final, gain):
        def step(p, u, dt):
            return u + dt * gain * u @ p["w"] / jnp.linalg.norm(u) / jnp.linalg.norm(p["w"])

        return score(final(step, params, u0))

    solver = lpjax.MGRIT(2, mesh=layer_mesh(8), **options)
    actual = jax.jit(jax.grad(lambda gain: loss(solved_final(solver), gain)))(0.7)
    assert_close(actual, jax.grad(lambda gain: loss(plain_final, gain))(0.7))


def test_ignore_returns_the_iterate_and_says_so():
    params, u0 = network(64)
    solver = lpjax.MGRIT(coarse="inject", max_iterations=1, on_failure="ignore")
    solution = lpjax.solve(tanh_step, params, u0, t_final=T_FINAL, solver=solver)
    assert not solution.converged and solution.iterations == 1
    assert relative_error(solution.final, plain_final(tanh_step, params, u0)) > 1e-4


@pytest.mark.parametrize("devices", [1, 2])
def test_raise_names_the_pass_and_the_way_out(devices):
    problem = (tanh_step, *network(32))
    strict = lpjax.MGRIT(max_iterations=1, on_failure="raise", mesh=layer_mesh(devices))
    with pytest.raises(Exception, match=r"forward residual .* after 1 cycles.*on_failure"):
        jax.block_until_ready(solved_final(strict)(*problem))
    with pytest.raises(Exception, match="adjoint residual"):
        jax.block_until_ready(gradient(solved_final(lpjax.Serial(), strict), *problem))
    patient = lpjax.MGRIT(on_failure="raise", mesh=layer_mesh(devices))
    assert_close(solved_final(patient)(*problem), plain_final(*problem))


def test_under_vmap_each_member_falls_back_on_its_own():
    params, u0 = network(DEPTH)
    ends = jnp.array([1.0, 2000.0])
    step = lambda p, u, dt: u + dt * (jnp.tanh(u @ p["w"]) / 100 - u / 9)  # noqa: E731

    def run(solver, ends):
        return jax.vmap(lambda t: lpjax.solve(step, params, u0, t_final=t, solver=solver))(ends)

    solution = run(lpjax.MGRIT(), ends)
    assert solution.converged.tolist() == [True, False]
    for final, t_final in zip(solution.final, ends, strict=True):
        assert_close(final, plain_final(step, params, u0, t_final))
    assert run(lpjax.MGRIT(on_failure="raise"), jnp.array([1.0, 2.0])).converged.all()


def test_elements_that_stand_still_do_not_dilute_the_residual():
    def residual(still):
        def body(u, x):
            return u.at[0].add(jnp.sin(u[0] + x) / 8), None

        solver = lpjax.MGRIT(max_iterations=1, on_failure="ignore")
        xs = jnp.arange(64.0)
        return lpjax.scan_with_report(body, jnp.ones(1 + still), xs, solver=solver)[1].residual

    assert residual(0) > 1e-6
    assert residual(10_000) == pytest.approx(float(residual(0)), rel=1e-6)


def test_an_infinity_that_stays_is_no_jump():
    def body(logs, x):
        return logs / 4 + x, None

    start, xs = jnp.array([0, -jnp.inf]), jnp.arange(256.0)
    solver = lpjax.Chunks(4, on_failure="ignore")
    (final, _), solution = lpjax.scan_with_report(body, start, xs, solver=solver)
    assert solution.converged
    np.testing.assert_allclose(final, jax.lax.scan(body, start, xs)[0], rtol=1e-14)
