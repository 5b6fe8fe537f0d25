"""Converged solves equal a plain loop, over seeded draws of every option."""

import chex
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
    plain_states,
    score,
    solved_final,
    tanh_step,
)

DEPTHS = (1, 2, 3, 5, 7, 12, 16, 23, 31, 36, 48, 61)
RULES = ("sum", "mean", "inject", "identity")
DEVICES = (1, 2, 3, 8)


def draw(seed):
    """Depths, rules and device counts take turns, so that each is sure to come up."""
    rng = np.random.default_rng(seed)
    options = {
        "factor": int(rng.integers(2, 6)),
        "levels": [None, 2, 3, 4][rng.integers(4)],
        "coarse": RULES[seed % 4],
        "relaxation": ["F", "FCF", ("F", "FCF")][rng.integers(3)],
        "vectorize": bool(rng.integers(2)),
        "recompute": seed % 3 == 1,
    }
    return DEPTHS[seed * 5 % len(DEPTHS)], DEVICES[(seed + seed // 4) % 4], options


@pytest.mark.parametrize(
    ("seed", "is_jitted"),
    [
        pytest.param(seed, seed < 16, marks=[pytest.mark.exhaustive] * (7 < seed < 18))
        for seed in range(20)
    ],
)
def test_converged_solves(seed, is_jitted):
    depth, devices, options = draw(seed)
    # Nothing falls back here, so the cycles themselves must be right.
    solver = lpjax.MGRIT(mesh=layer_mesh(devices), on_failure="ignore", **options)
    save_states = not options["recompute"]
    params, u0 = network(depth, seed)

    def loss(params, u0, solve):
        solution = solve(
            tanh_step, params, u0, t_final=T_FINAL, solver=solver, save_states=save_states
        )
        return score(solution.states if save_states else solution.final)

    def plain_loss(params, u0):
        return score((plain_states if save_states else plain_final)(tanh_step, params, u0))

    result = (jax.jit if is_jitted else lambda f: f)(lpjax.value_and_grad(loss))(params, u0)
    (forward,), (adjoint,) = result.forward, result.adjoint

    states = [np.asarray(u0)]
    for w, b in zip(np.asarray(params["w"]), np.asarray(params["b"]), strict=True):
        states.append(states[-1] + T_FINAL / depth * np.tanh(states[-1] @ w + b))
    assert forward.converged and adjoint.converged
    assert_close(forward.final, states[-1])
    if save_states:
        assert_close(forward.states, np.stack(states))
    assert_close((result.grad, adjoint.final), jax.grad(plain_loss, (0, 1))(params, u0))


@pytest.mark.parametrize(
    ("depth", "devices", "options"),
    [
        (1, 1, {}),
        (13, 1, {"vectorize": True}),
        (13, 1, {"vectorize": False}),
        (13, 1, {"recompute": True}),
        (150, 1, {"recompute": True}),
        (13, 3, {"vectorize": False}),
        (37, 2, {"recompute": True}),
        (5, 8, {}),
    ],
)
def test_serial(depth, devices, options):
    problem = (tanh_step, *network(depth))
    solver = lpjax.Serial(mesh=layer_mesh(devices), **options)
    assert_close(gradient(solved_final(solver), *problem), gradient(plain_final, *problem))


@pytest.mark.parametrize(
    ("solver", "adjoint"),
    [
        (lpjax.Serial(), lpjax.MGRIT(on_failure="ignore", mesh=layer_mesh(2))),
        (lpjax.MGRIT(on_failure="ignore", mesh=layer_mesh(3), recompute=True), lpjax.Serial()),
        (lpjax.MGRIT(3, on_failure="ignore"), lpjax.MGRIT((2, 2), on_failure="ignore")),
        (lpjax.MGRIT(levels=1, mesh=layer_mesh(2)), lpjax.Auto()),
    ],
)
def test_each_pass_has_its_own_solver(solver, adjoint):
    problem = (tanh_step, *network(26))
    actual = gradient(solved_final(solver, adjoint), *problem)
    assert_close(actual, gradient(plain_final, *problem))


@pytest.mark.parametrize("solver", [lpjax.Serial(), lpjax.MGRIT(), lpjax.MGRIT(coarse="inject")])
def test_float32_is_right_to_working_precision(solver):
    params, u0 = network(256, dtype=jnp.float32)
    exact = gradient(plain_final, tanh_step, *jax.tree.map(jnp.float64, (params, u0)))
    _, actual = gradient(solved_final(solver), tanh_step, params, u0)
    assert_close(actual, jax.tree.map(jnp.float32, exact[1]), 1e-5)


@pytest.mark.parametrize("solver", [lpjax.Serial(), lpjax.MGRIT(mesh=layer_mesh(2))])
def test_bfloat16_is_as_accurate_as_the_scan(solver):
    params, u0 = network(24, dtype=jnp.bfloat16)
    _, exact = gradient(plain_final, tanh_step, *jax.tree.map(jnp.float64, (params, u0)))

    def error(final):
        _, actual = gradient(final, tanh_step, params, u0)
        chex.assert_trees_all_equal_dtypes(actual, (params, u0))
        pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(exact), strict=True)
        return max(np.linalg.norm(np.float64(a) - e) / np.linalg.norm(e) for a, e in pairs)

    assert error(solved_final(solver)) <= 2 * error(plain_final)
