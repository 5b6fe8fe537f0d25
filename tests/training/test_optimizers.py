import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import rosen_der

from lpjax import training


def rosenbrock(p):
    return 100 * (p["y"] - p["x"] ** 2) ** 2 + (1 - p["x"]) ** 2


def minimise(optimizer, f, params, steps):
    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(f)(params)
        change, state = optimizer.update(grad, state, params, value=value, grad=grad, value_fn=f)
        params = optax.apply_updates(params, change)
        return (params, state), params

    params = jax.tree.map(np.asarray, params)
    return jax.lax.scan(step, (params, optimizer.init(params)), length=steps)[1]


@pytest.mark.parametrize("method", [training.bfgs, training.lbfgs])
def test_quasi_newton_solves_rosenbrock(method):
    path = minimise(method(), rosenbrock, {"x": -0.5, "y": 1.0}, 100)
    np.testing.assert_allclose(rosen_der(np.array([path["x"][-1], path["y"][-1]])), 0, atol=1e-8)


def test_lbfgs_is_bfgs_for_two_steps_and_optax_lbfgs_on_a_convex_function():
    def f(x):
        return jnp.sum(jnp.cosh(x) * jnp.arange(1, 5)) / 4

    start = np.array([0.3, -0.2, 0.1, 0.4])  # Optax shortens a first gradient above 1.
    ours = minimise(training.lbfgs(0.5, memory=3), f, start, 8)
    theirs = minimise(optax.lbfgs(0.5, memory_size=3, linesearch=None), f, start, 8)
    np.testing.assert_allclose(ours, theirs, rtol=1e-10)
    np.testing.assert_allclose(ours[:2], minimise(training.bfgs(0.5), f, start, 2), rtol=1e-12)


@pytest.mark.parametrize(
    ("optimizer", "descends"),
    [
        (training.lbfgs(0.5), True),
        (training.bfgs(0.5), True),
        (training.lbfgs(0.5, keep_negative_curvature=True), False),
    ],
)
def test_negative_curvature_leads_uphill_only_on_request(optimizer, descends):
    first, second = np.cos(minimise(optimizer, jnp.cos, 0.3, 2))
    assert (second < first) == descends


def test_one_over_k():
    path = minimise(training.steepest_descent(training.one_over_k), lambda x: -x, 0.0, 3)
    np.testing.assert_allclose(path, [1, 1 + 1 / 2, 1 + 1 / 2 + 1 / 3], rtol=1e-15)


@pytest.mark.parametrize(("trials", "size"), [(5, 0.25), (2, 1.0)])
def test_backtracking_starts_afresh_and_keeps_its_last_trial(trials, size):
    optimizer = training.steepest_descent(training.backtracking(4.0, 0.25, trials))
    path = minimise(optimizer, lambda x: 1.5 * x**2, 1.0, 2)
    np.testing.assert_array_equal(path, [1 - 3 * size, (1 - 3 * size) ** 2])


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="memory"):
        training.lbfgs(memory=0)
    with pytest.raises(ValueError, match="factor"):
        training.backtracking(factor=2)
