import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh
from scipy.integrate import solve_ivp
from scipy.interpolate import BSpline

import lpjax
from lpjax import MGRIT, Serial, layers, models
from lpjax.models._splines import spline_at

FIELD, END = layers.Dense(3, "tanh"), 1.5
X = np.random.default_rng(0).normal(size=(2, 3))


def scipy_spline(coefficients, degree, end=END):
    pieces = len(coefficients) - degree
    return BSpline(np.arange(-degree, pieces + degree + 1) * end / pieces, coefficients, degree)


def random_weights(model):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), (3,)))
    return jax.tree.map(lambda x: 0.7 * rng.normal(size=x.shape), shapes)


def output(model, params, x=X, **options):
    return model.run(params, {}, x, **options)[0]


@pytest.mark.parametrize("degree", [0, 1, 2, 3, 7])
def test_splines_are_scipys_and_stay_constant_outside(degree):
    coefficients = np.random.default_rng(degree).normal(size=(4 + degree, 2))
    times = np.linspace(-0.5, 1.5, 65)
    values = jax.jit(jax.vmap(lambda t: spline_at(coefficients, t, 5, degree)))(times)
    expected = scipy_spline(coefficients, degree, 1.0)(times.clip(0, 1))
    np.testing.assert_allclose(values, expected, atol=1e-14)


@pytest.mark.parametrize(
    ("method", "degree", "order"), [("rk4", 3, 4), ("rk4", 0, 4), ("verlet", 2, 2)]
)
def test_spline_weights_keep_the_order_at_any_number_of_steps(method, degree, order):
    model = models.NeuralODE(FIELD, 1, END, method=method, weights="spline", knots=3, degree=degree)
    params = random_weights(model)
    w, b = (scipy_spline(params["spline"][name], degree) for name in "wb")

    def rate(t, flat):
        u, v = flat.reshape(2, *X.shape)
        slope = np.tanh(u @ w(t) + b(t))
        return np.ravel([v, slope] if method == "verlet" else [slope, v])

    exact = solve_ivp(rate, (0, END), np.ravel([X, 0 * X]), "DOP853", rtol=1e-13, atol=1e-13)
    deeper = [dataclasses.replace(model, steps=steps) for steps in (24, 48)]
    finals = np.array(jax.jit(lambda: [output(model, params).ravel() for model in deeper])())
    coarse, fine = np.linalg.norm(finals - exact.y[: X.size, -1], axis=1)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.15)


def plain_loop(model, params, x):
    """Each stage's weights are a combination of the sets, with shares from SciPy."""
    dt, (sets,) = END / model.steps, params.values()
    times = dt * (np.arange(model.steps)[:, None] + [0, 0.5, 1])
    if model.weights == "spline":
        shares = scipy_spline(np.eye(len(sets["b"])), 3)(times)
    elif model.weights == "shared":
        sets, shares = jax.tree.map(lambda x: x[None], sets), np.ones((model.steps, 3, 1))
    else:
        shares = np.eye(model.steps)[:, None].repeat(3, 1)

    def step(state, shares):
        def f(stage, u):
            w, b = (jnp.tensordot(shares[stage], sets[name], 1) for name in "wb")
            return jnp.tanh(u @ w + b)

        u, v = state
        k1 = f(0, u)
        if model.method == "verlet":
            u = u + dt * v + dt**2 / 2 * k1
            return (u, v + dt / 2 * (k1 + f(2, u))), None
        k2 = f(1, u + dt / 2 * k1)
        k3 = f(1, u + dt / 2 * k2)
        rk4 = (k1 + 2 * k2 + 2 * k3 + f(2, u + dt * k3)) / 6
        return (u + dt * {"euler": k1, "midpoint": k2, "rk4": rk4}[model.method], v), None

    return lax.scan(step, (x, 0 * x), shares)[0][0]


def exact_mgrit(devices=None, **options):
    mesh = devices and Mesh(jax.devices()[:devices], ("layers",))
    return MGRIT(3, levels=2, on_failure="raise", mesh=mesh, **options)


@pytest.mark.parametrize(
    ("weights", "method", "solver"),
    [
        ("shared", "rk4", Serial()),
        ("independent", "euler", Serial()),
        ("spline", "rk4", Serial()),
        ("shared", "verlet", exact_mgrit()),
        ("independent", "midpoint", exact_mgrit()),
        ("spline", "euler", exact_mgrit(devices=2, coarse="mean")),
    ],
)
def test_gradients_are_those_of_a_plain_loop(weights, method, solver):
    model = models.NeuralODE(FIELD, 13, END, method=method, weights=weights)

    def gradient(run):
        both = jax.value_and_grad(lambda *args: jnp.sin(run(*args)).sum(), (0, 1))
        return ravel_pytree(both(random_weights(model), X))[0]

    ours, plain = jax.jit(
        lambda: (
            gradient(lambda params, x: output(model, params, x, solver=solver)),
            gradient(lambda params, x: plain_loop(model, params, x)),
        )
    )()
    np.testing.assert_allclose(ours, plain, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("rule", ["inject", "mean"])
def test_a_coarse_step_is_a_step_of_the_shallower_model(rule):
    model = models.NeuralODE(FIELD, 12, END, method="midpoint", weights="spline")
    first_guess = MGRIT(4, levels=2, coarse=rule, max_iterations=0, rtol=0, on_failure="ignore")
    params, steps = random_weights(model), []

    def capture(*args, **options):
        steps.append(lpjax.solve(*args, **options, save_states=True))
        return steps[-1]

    def states(model, solver):
        output(model, params, solver=solver, solve=capture)
        return steps[-1].states

    shallow = dataclasses.replace(model, steps=3)
    guessed, exact = jax.jit(lambda: (states(model, first_guess), states(shallow, Serial())))()
    np.testing.assert_allclose(guessed[:-1:4], exact[:-1], atol=1e-14)


def test_it_is_a_node_of_a_sequential_and_takes_one_as_its_field():
    field = models.Sequential(layers.Dense(5, "tanh"), layers.Dropout(keep=0.5), layers.Dense(3))
    ode = models.NeuralODE(field, 2, END, method="euler", weights="spline", degree=1)
    model = models.Sequential(layers.Dense(3), ode, layers.Classifier(2))
    assert isinstance(ode, models.Model) and hash(ode) == hash(dataclasses.replace(ode))

    @jax.jit
    def outputs(key):
        params, state = model.init(key, (3,)), model.init_state((3,))
        return [model.run(params, state, X.astype("float32"), train=t, key=key)[0] for t in (0, 1)]

    evaluated, trained = outputs(jax.random.key(0))
    assert (trained.shape, trained.dtype) == ((2, 2), np.float32)
    assert np.isfinite(trained).all() and not np.allclose(evaluated, trained)


@pytest.mark.parametrize(
    ("weights", "dt"), [("shared", None), ("spline", 0.5), ("independent", 0.3)]
)
def test_penalty(weights, dt):
    model = models.NeuralODE(FIELD, 5, END, weights=weights)
    params = random_weights(model)
    expected = sum(
        0.1 * np.sum(x**2) + (np.sum(np.diff(x, axis=0) ** 2) / dt**2 if dt else 0)
        for x in jax.tree.leaves(params)
    )
    penalty = jax.jit(lambda: model.penalty(params, tikhonov=0.2, time_derivative=2.0))()
    assert penalty == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field": "tanh"}, "field: expected a layer"),
        ({"field": layers.DenseStep()}, "not the step"),
        ({"field": layers.Dense(4)}, r"maps \(3,\) to \(4,\)"),
        ({"field": layers.BatchNorm()}, "has statistics"),
        ({"steps": 0}, "steps must be"),
        ({"t_final": -1}, "t_final must be"),
        ({"method": "heun"}, "unknown method"),
        ({"weights": "tied"}, "unknown weights"),
        ({"knots": 1}, "knots must be"),
        ({"knots": 5}, "degree - 1: .* depth 7 needs"),
        ({"knots": 5, "weights": "shared"}, "need weights='spline'"),
        ({"degree": 3, "weights": "shared"}, "need weights='spline'"),
        ({"knots": None, "degree": None, "weights": "shared"}, "entry 'spline', but .* only field"),
    ],
)
def test_misuse_is_named(options, message):
    model = models.NeuralODE(FIELD, 4, END, weights="spline")
    with pytest.raises(ValueError, match=message):
        output(dataclasses.replace(model, **options), random_weights(model))
