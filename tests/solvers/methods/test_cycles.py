"""The iterates themselves, before they have converged."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lpjax
from tests.solvers.problems import (
    T_FINAL,
    assert_close,
    cycles,
    gradient,
    layer_mesh,
    network,
    plain_final,
    plain_states,
    relative_error,
    score,
    solved_final,
    tanh_step,
)


def solve(params, u0, solver, **options):
    return lpjax.solve(tanh_step, params, u0, t_final=T_FINAL, solver=solver, **options)


def textbook_mgrit(params, u0, factors, rule, c_relaxations, count):
    """FAS V-cycles in NumPy, on lists of every point of every level."""
    w, b = np.asarray(params["w"]), np.asarray(params["b"])
    dt, spans = T_FINAL / len(w), np.cumprod([1, *factors])

    def step(level, i, u):
        span = spans[level]
        ws, bs = w[i * span : (i + 1) * span], b[i * span : (i + 1) * span]
        if level == 0 or rule == "sum":
            return u + dt * sum(np.tanh(u @ x + y) for x, y in zip(ws, bs, strict=True))
        if rule == "identity":
            return u
        x, y = (ws[0], bs[0]) if rule == "inject" else (ws.mean(0), bs.mean(0))
        return u + span * dt * np.tanh(u @ x + y)

    def f_relax(level, u, g):
        for i in range(1, len(u)):
            if level == len(factors) or i % factors[level]:
                u[i] = step(level, i - 1, u[i - 1]) + g[i]

    def v_cycle(level, u, g, guessing):
        if level < len(factors):
            c = factors[level]
            ends = lambda: [step(level, i - 1, u[i - 1]) + g[i] for i in range(c, len(u), c)]  # noqa: E731
            f_relax(level, u, g)
            for _ in range(c_relaxations):
                u[c::c] = ends()
                f_relax(level, u, g)
            v = u[::c]
            forcing = [end - step(level + 1, j, v[j]) for j, end in enumerate(ends())]
            v_cycle(level + 1, v, [0] * len(v) if guessing else [0, *forcing], guessing)
            u[::c] = v
        f_relax(level, u, g)

    u = [np.asarray(u0)] * (len(w) + 1)
    for k in range(count + 1):
        v_cycle(0, u, [0] * len(u), guessing=k == 0)
    return np.stack(u)


@pytest.mark.parametrize(
    ("depth", "factors", "rule", "relaxation", "count", "vectorize"),
    [
        (32, (4,), "sum", "F", 0, True),
        (48, (2, 3), "sum", "F", 2, False),
        (53, (3, 2, 2), "inject", "F", 2, True),
        (47, (4, 2), "mean", "FCF", 1, False),
        (40, (2, 2), "identity", "FCF", 2, True),
    ],
)
def test_iterates_equal_the_textbook_ones(depth, factors, rule, relaxation, count, vectorize):
    params, u0 = network(depth)
    solver = cycles(count, factor=factors, coarse=rule, relaxation=relaxation, vectorize=vectorize)
    expected = textbook_mgrit(params, u0, factors, rule, relaxation == "FCF", count)
    assert relative_error(expected, plain_states(tanh_step, params, u0)) > 1e-8
    assert_close(solve(params, u0, solver, save_states=True).states, expected, 1e-13)


@pytest.mark.parametrize("rule", ["sum", "mean", "inject"])
def test_two_levels_are_exact_after_one_cycle_per_interval_and_not_after_one(rule):
    problem = (tanh_step, *network(20), 12.0)
    expected = gradient(plain_final, *problem)

    def after(count):
        return gradient(solved_final(cycles(count, factor=4, levels=2, coarse=rule)), *problem)

    assert_close(after(5), expected)
    assert relative_error(after(1), expected) > 1e-3


def test_the_adjoint_runs_its_own_cycles():
    problem = (tanh_step, *network(32))
    value, exact = gradient(plain_final, *problem)
    errors = []
    for count in (1, 3):
        result = gradient(solved_final(lpjax.Serial(), cycles(count, coarse="inject")), *problem)
        assert_close(result[0], value)
        errors.append(relative_error(result[1], exact))
    assert errors[0] > 1e-3 and 1e-10 < errors[1] < errors[0] / 10


@functools.cache
def after_one_cycle(depth, rule, devices):
    params, u0 = network(depth)
    solver = cycles(1, factor=2, levels=3, coarse=rule, mesh=layer_mesh(devices))

    def loss(params, solve):
        return score(solve(tanh_step, params, u0, t_final=T_FINAL, solver=solver).final)

    result = jax.jit(lpjax.value_and_grad(loss))(params)
    return result.value, result.grad, result.forward[0].residuals, result.adjoint[0].residuals


@pytest.mark.diagonal
@pytest.mark.parametrize("devices", [2, 3, 8])
@pytest.mark.parametrize(("depth", "rule"), [(43, "inject"), (64, "sum")])
def test_the_device_count_does_not_change_the_iterates(depth, rule, devices):
    alone = after_one_cycle(depth, rule, 1)
    assert alone[2][0] > 1e-7 and alone[3][0] > 1e-7
    assert_close(after_one_cycle(depth, rule, devices), alone)


def test_residuals_fall_until_the_tolerance_and_are_nan_after():
    params, u0 = network(128)
    solution = solve(params, u0, lpjax.MGRIT(coarse="inject", rtol=1e-5, max_iterations=20))
    count, residuals = int(solution.iterations), np.asarray(solution.residuals)
    assert solution.converged and residuals.shape == (20,) and 2 < count < 20
    assert np.all(np.diff(residuals[:count]) < 0) and np.all(np.isnan(residuals[count:]))
    assert residuals[count - 2] > 1e-5 >= residuals[count - 1] == solution.residual
    assert 1e-10 < relative_error(solution.final, plain_final(tanh_step, params, u0)) < 1e-4

    fixed = solve(params, u0, cycles(count, coarse="inject"))
    assert fixed.iterations == count and not fixed.converged
    np.testing.assert_allclose(fixed.residuals, residuals[:count], rtol=1e-6)


def test_cycles_do_not_grow_with_depth():
    counts = [solve(*network(n), lpjax.MGRIT(rtol=1e-8)).iterations for n in (128, 2048)]
    assert 0 < counts[1] <= counts[0]


def test_a_serial_solve_reports_no_cycles():
    solution = solve(*network(8), lpjax.Serial())
    assert solution.converged and solution.iterations == 0 and solution.states is None
    assert solution.residuals.shape == (0,)


class TestWarmStarts:
    solver = lpjax.MGRIT(coarse="inject", rtol=1e-8)

    @pytest.mark.parametrize(
        ("source", "save_states"),
        [
            (lpjax.MGRIT(), False),
            (lpjax.MGRIT(2, mesh=layer_mesh(3)), False),
            (lpjax.Serial(), True),
        ],
    )
    def test_an_exact_guess_needs_no_cycle(self, source, save_states):
        params, u0 = network(50)
        guess = jax.device_get(solve(params, u0, source, save_states=save_states))
        warm = solve(params, u0, self.solver, guess=guess)
        assert warm.converged and warm.iterations == 0
        assert_close(warm.final, plain_final(tanh_step, params, u0))

    def test_a_guess_from_another_input_gives_the_right_answer(self):
        params, u0 = network(50)
        warm = solve(params, u0, lpjax.MGRIT(), guess=solve(params, -u0, self.solver))
        assert warm.iterations > 0
        assert_close(warm.final, plain_final(tanh_step, params, u0))

    def test_a_guess_without_states_starts_cold(self):
        params, u0 = network(16)
        warm = solve(params, u0, cycles(1), guess=solve(params, u0, lpjax.Serial()))
        assert_close(warm.final, solve(params, u0, cycles(1)).final, 0)

    @pytest.mark.parametrize("devices", [1, 3])
    def test_one_shot_cycles_add_up_in_both_passes(self, devices):
        params, u0 = network(30)
        solver = cycles(1, coarse="inject", mesh=layer_mesh(devices))

        def loss(params, solve):
            return score(solve(tanh_step, params, u0, t_final=T_FINAL, solver=solver).final)

        evaluate = jax.jit(lpjax.value_and_grad(loss))
        exact = gradient(plain_final, tanh_step, params, u0)[1][0]
        result = evaluate(params)
        assert relative_error(result.grad, exact) > 1e-3
        for _ in range(14):
            result = evaluate(params, guess=result)
        assert_close(result.grad, exact)


def test_value_and_grad_reports_on_every_solve():
    (first, u0), (second, _) = network(16), network(24, seed=1)

    def loss(params, scale, final):
        u = final(params[0], scale * u0, lpjax.Serial())
        return score(final(params[1], jnp.sin(u), lpjax.MGRIT())), u

    def with_solve(params, scale, solve):
        def final(p, u, solver):
            return solve(tanh_step, p, u, t_final=T_FINAL, solver=solver).final

        return loss(params, scale, final)

    result = jax.jit(lpjax.value_and_grad(with_solve, has_aux=True))((first, second), 0.5)
    expected = jax.value_and_grad(loss, has_aux=True)(
        (first, second), 0.5, lambda p, u, _: plain_final(tanh_step, p, u)
    )
    assert_close(((result.value, result.aux), result.grad), expected)
    for passes in (result.forward, result.adjoint):
        assert [int(s.iterations) > 0 for s in passes] == [False, True]
