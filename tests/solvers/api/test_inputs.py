"""The kinds of parameters, states and steps that `solve` takes, and the ones it refuses."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh

import lpjax
from tests.solvers.problems import (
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

each_solver = pytest.mark.parametrize(
    "solver",
    [
        lpjax.Serial(vectorize=False),
        lpjax.MGRIT(coarse="mean", on_failure="ignore"),
        lpjax.MGRIT(mesh=layer_mesh(3), recompute=True, on_failure="ignore"),
    ],
    ids=["serial", "mgrit", "sharded"],
)


@each_solver
def test_pytree_states_with_integer_and_key_leaves_in_params(solver):
    params, u0 = network(22)
    extras = {"key": jax.random.split(jax.random.key(0), 22), "index": jnp.arange(22)}

    def step(p, u, dt):
        mask = jax.random.bernoulli(p["key"], 0.8, u["x"].shape)
        force = jnp.where(mask, jnp.tanh(u["x"] @ p["w"] + p["b"]), 0) / (1 + p["index"] % 3)
        return {"x": u["x"] + dt * u["v"][0], "v": (u["v"][0] + dt * force, None)}

    def run(final):
        def loss(params, u0):
            return score(final(step, params, {"x": u0, "v": (u0 / 2, None)}))

        grads, at_input = jax.jit(jax.grad(loss, (0, 1), allow_int=True))(params | extras, u0)
        return grads["w"], grads["b"], at_input

    assert_close(run(solved_final(solver)), run(plain_final))


@each_solver
def test_gradients_reach_closures_and_t_final(solver):
    params, u0 = network(18)

    def run(final):
        def loss(shared, t_final, shift, key):
            def step(p, u, dt):
                noise = jax.random.normal(key, u.shape)
                return tanh_step(p, u, dt) + dt * jnp.roll(jnp.sin(u @ shared), shift, 1) * noise

            return score(final(step, params, u0, t_final))

        # Integers and keys that an inner jit traces are the ones that tend to leak.
        return jax.grad(jax.jit(loss), (0, 1))(params["w"][0], 1.5, 1, jax.random.key(0))

    assert_close(run(solved_final(solver)), run(plain_final))


@each_solver
def test_steps_with_their_own_loops_and_derivative_rules(solver):
    @jax.custom_vjp
    def halves_the_gradient(x):
        return jnp.sin(x)

    halves_the_gradient.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x) / 2,))

    def step(p, u, dt):
        inner = lax.fori_loop(0, 2, lambda _, z: jnp.tanh((z + u) @ p["w"]), jnp.zeros(u.shape))
        return u + dt * halves_the_gradient(lax.cond(p["b"][0] > 0, jnp.cos, jnp.abs, inner))

    params, u0 = network(12)

    def run(final):
        value, (grads, at_input) = gradient(final, step, params, u0)
        return value, grads["w"], at_input

    assert_close(run(solved_final(solver)), run(plain_final))


def test_dt_is_one_without_t_final_and_numbers_take_the_type_of_the_step():
    rates = np.arange(1, 6, dtype=np.float32)
    solution = lpjax.solve(lambda p, u, dt: u + dt * p, rates, 0, save_states=True)
    assert_close(solution.states, np.float32([0, 1, 3, 6, 10, 15]), 0)


def test_only_the_saved_states_need_a_cotangent():
    params, u0 = network(9)

    def middle(params):
        solution = lpjax.solve(tanh_step, params, u0, solver=lpjax.MGRIT(2), save_states=True)
        return score(solution.states[4])

    expected = jax.grad(lambda params: score(plain_states(tanh_step, params, u0, None)[4]))(params)
    assert_close(jax.grad(middle)(params), expected)


def test_a_step_sees_the_present_value_of_what_it_closes_over():
    rate = [1.0]
    step = lambda p, u, dt: u + rate[0]  # noqa: E731
    first = lpjax.solve(step, jnp.arange(3), 0.0).final
    rate[0] = 2.0
    assert (first, lpjax.solve(step, jnp.arange(3), 0.0).final) == (3, 6)


PARAMS, U0 = network(8, dtype=jnp.float32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"params": PARAMS | {"w": PARAMS["w"][:7]}}, ValueError, r"\['b'\] has 8.*\['w'\] has 7"),
        ({"params": PARAMS | {"gain": 1.0}}, ValueError, r"params\['gain'\] is a scalar"),
        ({"params": PARAMS | {"name": "tanh"}}, TypeError, r"params\['name'\] must be an array"),
        ({"params": {}}, ValueError, "params holds no arrays"),
        ({"params": {"w": jnp.zeros((0, 4, 4))}}, ValueError, "has no layers"),
        ({"u0": None}, ValueError, "u0 holds no arrays"),
        ({"u0": [U0], "step": lambda p, u, dt: [u[0][:2]]}, ValueError, r"shape of u0\[0\] from"),
        ({"u0": U0.astype(jnp.bfloat16)}, TypeError, "dtype of u0 from bfloat16 to float32"),
        ({"step": lambda p, u, dt: (u, None)}, TypeError, "structure of u0"),
        ({"step": lambda u, p: u}, TypeError, r"step\(p, u, dt\).*in that order"),
        ({"step": None}, TypeError, "step must be a function"),
        ({"t_final": jnp.ones(2)}, ValueError, "t_final must be a scalar"),
        ({"solver": "mgrit"}, TypeError, "solver must be a solver"),
        ({"adjoint": lpjax.MGRIT}, TypeError, "adjoint must be a solver"),
        ({"guess": U0}, TypeError, "guess must be an earlier Solution"),
        (
            {"solver": lpjax.MGRIT(mesh=layer_mesh(2)), "adjoint": lpjax.Auto(layer_mesh(3))},
            ValueError,
            "different meshes",
        ),
        (
            {"solver": lpjax.MGRIT(2, recompute=True), "adjoint": lpjax.MGRIT(4)},
            ValueError,
            "same finest factor",
        ),
    ],
)
def test_misuse_is_named_while_tracing(change, error, message):
    arguments = {"step": tanh_step, "params": PARAMS, "u0": U0} | change
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: lpjax.solve(**arguments))


def test_a_guess_from_another_problem_is_refused():
    guess = lpjax.solve(tanh_step, PARAMS, U0)
    with pytest.raises(ValueError, match="guess comes from 8 layers, but params has 9"):
        lpjax.solve(tanh_step, *network(9), guess=guess)
    with pytest.raises(ValueError, match="guess holds states of shapes"):
        lpjax.solve(tanh_step, PARAMS, U0[:2], guess=guess)


def test_a_loss_without_a_solve_argument_is_refused():
    with pytest.raises(TypeError, match="keyword argument named solve"):
        lpjax.value_and_grad(lambda params: params)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor": 1}, "factor must be at least 2"),
        ({"factor": (4, 1)}, "factor must be at least 2"),
        ({"factor": 2.5}, "factor must be an integer"),
        ({"factor": ()}, "factor is empty"),
        ({"levels": 0}, "levels must be at least 1"),
        ({"coarse": "average"}, "coarse must be one of .*'mean'"),
        ({"relaxation": "C"}, "relaxation must be one of"),
        ({"max_iterations": -1}, "max_iterations must be at least 0"),
        ({"rtol": -1e-3}, "rtol must be finite and not negative"),
        ({"rtol": float("nan")}, "rtol must be finite"),
        ({"on_failure": "warn"}, "on_failure must be one of"),
        ({"recompute": 4}, "recompute must be True, False or None"),
        ({"mesh": 2}, "mesh must be a jax.sharding.Mesh"),
        ({"mesh": Mesh(jax.devices(), ("x",))}, r"axis='layers' is not an axis .*\('x',\)"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lpjax.MGRIT(**options)


def test_solvers_are_frozen_values():
    assert len({lpjax.MGRIT([4, 2]), lpjax.MGRIT((4, 2)), lpjax.Serial(), lpjax.Auto()}) == 3
    with pytest.raises(dataclasses.FrozenInstanceError):
        lpjax.MGRIT().factor = 2


def test_a_step_that_writes_to_a_ref_does_so_once_for_each_layer():
    total = jax.new_ref(jnp.zeros(()))

    def step(p, u, dt):
        total[...] += u
        return u + p

    solution = lpjax.solve(step, jnp.ones(40), 0.0, solver=lpjax.MGRIT())
    assert (solution.final, total[...], solution.status) == (40, 780, lpjax.Status.EFFECTS)
