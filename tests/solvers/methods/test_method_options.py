"""The options for studying multigrid itself, and uneven steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import lpjax
from tests.solvers.problems import (
    T_FINAL,
    assert_close,
    cycles,
    gradient,
    layer_mesh,
    network,
    plain_final,
    relative_error,
    score,
    solved_final,
    tanh_step,
)

PARAMS, U0 = network(35)


def solve(solver, **options):
    return lpjax.solve(tanh_step, PARAMS, U0, t_final=T_FINAL, solver=solver, **options)


def interval_ends(states, factor=4):
    """Where a plain loop takes each C-point in one interval."""
    ends = []
    for first in range(0, 35 - factor + 1, factor):
        u = np.asarray(states[first])
        for n in range(first, first + factor):
            u = u + T_FINAL / 35 * np.tanh(
                u @ np.asarray(PARAMS["w"][n]) + np.asarray(PARAMS["b"][n])
            )
        ends.append(u)
    return np.stack(ends)


@pytest.mark.parametrize(
    "options",
    [
        {"relaxation": "FCFCF", "c_weight": (1.3, 0.7), "levels": 3},
        {"cycle": "F", "levels": 4, "mesh": layer_mesh(3)},
        {"coarsest": "relax", "levels": 2, "mesh": layer_mesh(2), "final_relaxation": True},
        {"first_guess": "zero", "check": "during", "atol": 1e-13, "vectorize": True},
    ],
)
def test_every_option_converges_to_the_plain_loop(options):
    problem = (tanh_step, PARAMS, U0)
    solver = lpjax.MGRIT(2, on_failure="ignore", **options)
    assert_close(gradient(solved_final(solver), *problem), gradient(plain_final, *problem))


@pytest.mark.parametrize("norm", ["l1", "l2", "max", "relative"])
def test_norms_equal_their_definitions(norm):
    solution = solve(cycles(1, coarse="inject", norm=norm, mesh=layer_mesh(2)), save_states=True)
    points, ends = np.asarray(solution.states[4::4]), interval_ends(solution.states)
    jumps = np.linalg.norm(ends - points, axis=(1, 2))
    sizes = np.linalg.norm(np.maximum(abs(ends), abs(points)), axis=(1, 2))
    expected = {
        "l1": jumps.sum(),
        "l2": np.linalg.norm(jumps),
        "max": jumps.max(),
        "relative": np.linalg.norm(jumps / sizes),
    }
    np.testing.assert_allclose(solution.residual, expected[norm], rtol=1e-10)


def test_absolute_tolerances_and_ones_relative_to_the_first_residual():
    first = solve(cycles(0, coarse="inject", norm="l2")).residual
    by_atol = solve(lpjax.MGRIT(coarse="inject", atol=float(first) / 1000))
    by_rtol = solve(lpjax.MGRIT(coarse="inject", rtol=1e-3, norm="l2"))
    count = int(by_atol.iterations)
    assert by_atol.converged and count == by_rtol.iterations
    assert by_atol.residuals[count - 2] > first / 1000 >= by_atol.residual


def test_a_final_relaxation_moves_each_point_to_the_end_of_its_interval():
    before = solve(cycles(1, coarse="inject"), save_states=True).states
    after = solve(cycles(1, coarse="inject", final_relaxation=True), save_states=True).states
    assert relative_error(after, before) > 1e-4
    assert_close(after[4::4], interval_ends(before), 1e-13)


def test_a_weighted_c_relaxation_goes_that_share_of_the_way():
    before = np.array(solve(cycles(0, coarse="inject"), save_states=True).states)
    before[4::4] += 0.6 * (interval_ends(before) - before[4::4])
    options = {"relaxation": "FCF", "c_weight": 0.6, "check": "during", "norm": "l2"}
    measured = solve(cycles(1, coarse="inject", **options)).residuals[0]
    np.testing.assert_allclose(measured, np.linalg.norm(interval_ends(before) - before[4::4]))


def test_a_relaxed_coarsest_level_carries_news_only_so_far():
    def last_state(**options):
        solver = cycles(1, factor=2, levels=2, first_guess="zero", **options)
        return lambda u0: lpjax.solve(tanh_step, PARAMS, u0, t_final=T_FINAL, solver=solver).final

    relaxed, solved = last_state(coarsest="relax"), last_state()
    assert relative_error(relaxed(U0), relaxed(-U0)) == 0
    assert relative_error(solved(U0), solved(-U0)) > 0.1


def test_an_f_cycle_gains_more_than_a_v_cycle():
    v, f = (solve(cycles(2, factor=2, levels=4, cycle=cycle)).residual for cycle in "VF")
    assert f < v / 2


def test_min_coarse_limits_the_levels():
    three = solve(cycles(1, factor=2, levels=3)).final
    assert_close(solve(cycles(1, factor=2, min_coarse=8)).final, three, 0)
    assert relative_error(solve(cycles(1, factor=2, min_coarse=9)).final, three) > 1e-8
    assert solve(cycles(1, factor=2, min_coarse=18)).iterations == 0


@pytest.mark.parametrize(
    "solver",
    [lpjax.Serial(), lpjax.MGRIT(coarse="inject", on_failure="ignore", mesh=layer_mesh(2))],
)
def test_uneven_steps_and_their_gradient(solver):
    def plain(params, times):
        layers = (params, jnp.diff(times))
        return score(lax.scan(lambda u, x: (tanh_step(x[0], u, x[1]), None), U0, layers)[0])

    def ours(params, times):
        return score(lpjax.solve(tanh_step, params, U0, times=times, solver=solver).final)

    arguments = (PARAMS, 2 * jnp.linspace(0, 1, 36) ** 2)
    actual, expected = (jax.jit(jax.value_and_grad(f, (0, 1)))(*arguments) for f in (ours, plain))
    assert_close(actual, expected)


def test_a_narrow_leaf_does_not_round_the_step_sizes():
    step = lambda p, u, dt: (u[0] + dt, u[1])  # noqa: E731
    u0 = (jnp.zeros(()), jnp.zeros((), jnp.bfloat16))
    clock, _ = lpjax.solve(step, jnp.arange(30), u0, times=np.linspace(0, 2, 31)).final
    np.testing.assert_allclose(clock, 2.0, rtol=1e-14)


@pytest.mark.parametrize("rule", ["inject", "mean"])
def test_a_coarse_step_covers_the_time_of_its_uneven_interval(rule):
    times = np.linspace(0, 1, 17) ** 3
    solver = cycles(0, coarse=rule)
    clock = lpjax.solve(lambda p, u, dt: u + dt, jnp.arange(16), 0.0, times=times, solver=solver)
    np.testing.assert_allclose(clock.final, 1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lpjax.MGRIT(cycle="W"), "cycle must be one of"),
        (lambda: lpjax.MGRIT(c_weight=2), "c_weight must be above 0 and below 2"),
        (lambda: lpjax.MGRIT(min_coarse=0), "min_coarse must be at least 1"),
        (lambda: lpjax.MGRIT(norm="l3"), "norm must be one of"),
        (lambda: lpjax.MGRIT(norm="relative", atol=1), "atol needs an absolute norm"),
        (lambda: lpjax.MGRIT(norm="max"), "needs an atol or an rtol"),
        (lambda: lpjax.MGRIT(lagged_gradient=True), "lagged_gradient needs check='during'"),
        (lambda: solve(lpjax.Serial(), times=np.arange(36.0)), "not both"),
        (
            lambda: lpjax.solve(tanh_step, PARAMS, U0, times=np.arange(35.0)),
            "each of the 36 states",
        ),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
