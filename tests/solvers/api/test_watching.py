"""A host's solver reaches every solve, and each is reported, whatever lies around it."""

import copy
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lpjax
from lpjax import MGRIT, Auto, Serial
from lpjax.solvers.internal import AUTO, hosting, stacked_leaves, watched_gradient

WEIGHTS = np.random.default_rng(0).normal(size=(16, 2, 2))
STARTS = np.array([[0.3, -1.0], [2.0, 0.5]])
FORWARD, ADJOINT = (MGRIT(levels=2, max_iterations=n, rtol=0, on_failure="ignore") for n in (1, 2))


def final(weights, u0, solve=lpjax.solve, **solvers):
    def step(w, u, dt):
        return u + dt * jnp.tanh(u @ w)

    solution = solve(step, weights, u0, t_final=2.0, **solvers)
    return solution.final if solution.states is None else solution.states[0]


def once(f, scan, **options):
    return lambda w, u: scan(lambda u, _: (f(w, u), None), u, length=1, **options)[0]


AROUND = {
    "jit, by a saved state": lambda f: jax.jit(functools.partial(f, save_layers=[-1])),
    "checkpoint in a loop": lambda f: once(jax.checkpoint(f), jax.lax.scan),
    "vmap": lambda f: jax.vmap(f, (None, 0)),
    "another solve": lambda f: once(f, lpjax.scan, solver=Serial()),
}


def watched(f):
    def loss(weights):
        return jnp.square(f(weights, STARTS)).sum(), None

    return jax.jit(lambda w: watched_gradient(loss, w, (FORWARD, ADJOINT), None)[:3])(WEIGHTS)


@pytest.fixture(scope="module")
def named():
    def loss(weights, solve):
        return jnp.square(final(weights, STARTS, solve, solver=FORWARD, adjoint=ADJOINT)).sum()

    return jax.jit(lpjax.value_and_grad(loss))(WEIGHTS)


@pytest.mark.parametrize("around", AROUND)
def test_a_solve_inside_a_transformation_is_solved_and_reported_as_a_named_one(around, named):
    gradient, forward, adjoint = watched(AROUND[around](final))
    np.testing.assert_allclose(gradient.grad, named.grad, atol=1e-12)
    assert (forward.cycles, adjoint.cycles) == (1, 2)
    assert not forward.converged and not adjoint.converged
    expected = named.forward[0].residual, named.adjoint[0].residual
    # Under `vmap` each example has a residual of its own.
    np.testing.assert_allclose(
        (forward.residual, adjoint.residual), expected, 1 if around == "vmap" else 1e-5
    )
    assert forward.residual > 0 < adjoint.residual


def test_a_solve_that_no_gradient_reaches_warns():
    opaque = jax.custom_vjp(lambda w, u: final(w, u))
    opaque.defvjp(lambda w, u: (u, None), lambda _, g: (jnp.ones_like(WEIGHTS), g))
    with pytest.warns(UserWarning, match="not reported"):
        gradient, *_ = watched(opaque)
    np.testing.assert_array_equal(gradient.grad, 1)


def test_a_solver_that_the_body_rules_out_warns():
    def noisy(w, u):
        return lpjax.scan(lambda u, w: (u @ w, jax.debug.callback(lambda: None)), u, w)[0]

    with pytest.warns(UserWarning, match="MGRIT is not used .* effects"):
        watched(noisy)


@pytest.mark.parametrize(
    ("clock", "dt"),
    [
        (lambda: {}, 1),
        (lambda: {"t_final": np.float32(4)}, 0.25),
        (lambda: {"times": np.linspace(0, 4, 17)}, 0.25),
        (lambda: {"times": np.linspace(0, 4, 17) ** 2}, np.nan),
        (lambda: {"t_final": jnp.exp(1.0)}, np.nan),
    ],
)
def test_stacks_are_followed_into_their_solve(clock, dt):
    def run(tree):
        stack, gain, u0 = tree
        skew = gain * (stack - stack.swapaxes(1, 2))
        return lpjax.solve(lambda w, u, dt: u @ w, skew, u0, **clock()).final

    assert stacked_leaves(run, (WEIGHTS, STARTS, STARTS)) == [
        pytest.approx(dt, nan_ok=True),
        None,
        None,
    ]


def test_only_the_default_gives_way_even_in_a_copy():
    def used(solver):
        with hosting(FORWARD) as host:
            jax.eval_shape(lambda: final(WEIGHTS, STARTS, solver=solver))
        return host.used[0][0]

    assert used(copy.deepcopy(AUTO)) == used(pickle.loads(pickle.dumps(AUTO))) == FORWARD
    assert used(Auto()) == used(copy.deepcopy(Auto())) == Auto()
