"""The caller's own coarse step, and coarsening in space."""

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


def test_the_step_itself_as_the_coarse_step_is_inject():
    problem = (tanh_step, *network(18))
    own, inject = (solved_final(cycles(1, coarse=rule)) for rule in (tanh_step, "inject"))
    assert_close(gradient(own, *problem), gradient(inject, *problem))


def test_an_implicit_coarse_step_converges_where_the_explicit_one_does_not():
    forcing, u0 = jnp.sin(jnp.arange(128.0))[:, None] * jnp.ones(2), jnp.ones(2)

    def run(rates, implicit):
        def loss(rates, solve):
            def step(p, u, dt):
                return u + dt * (p - rates * u)

            def backward_euler(p, u, dt):  # closes over a traced array, as the step does
                return (u + dt * p) / (1 + dt * rates)

            coarse = backward_euler if implicit else step
            solver = lpjax.MGRIT((8,), None, coarse, 8, 1e-4, "ignore", layer_mesh(2))
            return score(solve(step, forcing, u0, solver=solver).final)

        return jax.jit(lpjax.value_and_grad(loss))(rates)

    def exact(rates):
        return score(plain_final(lambda p, u, dt: u + dt * (p - rates * u), forcing, u0, None))

    rates = jnp.array([0.6, 0.9])
    assert not run(rates, False).forward[0].converged
    result = run(rates, True)
    assert result.forward[0].converged and result.adjoint[0].iterations > 0
    assert_close(result.grad, jax.grad(exact)(rates), 1e-3)


def conv_step(p, u, dt):
    layout = ("NHWC", "HWIO", "NHWC")
    return u + dt * jnp.tanh(lax.conv_general_dilated(u, p, (1, 1), "SAME", None, None, layout))


def test_downsampling_is_exact_for_layers_that_keep_blocks_of_pixels_constant():
    rng = np.random.default_rng(0)
    params = rng.normal(size=(16, 1, 1, 2, 2))
    blocky = rng.normal(size=(1, 3, 2, 2)).repeat(2, 1).repeat(2, 2)[:, :5]
    rough = rng.normal(size=blocky.shape)

    def finals(rule):
        final = solved_final(cycles(0, coarse=rule))
        return jax.jit(jax.vmap(lambda u: final(conv_step, params, u)))(np.stack([blocky, rough]))

    small, full = finals(lpjax.Downsample(rule="sum")), finals("sum")
    assert_close(small[0], full[0])
    assert relative_error(small[1], full[1]) > 1e-2


def test_downsampled_levels_reach_the_exact_gradient():
    rng = np.random.default_rng(0)
    problem = conv_step, rng.normal(size=(32, 3, 3, 2, 2)) / 4, rng.normal(size=(1, 7, 6, 2))
    rules = lpjax.Downsample(2, "sum"), lpjax.Downsample(4)
    solver = lpjax.MGRIT((2, 2), coarse=rules, on_failure="raise")
    assert_close(gradient(solved_final(solver), *problem), gradient(plain_final, *problem))


def test_a_mask_in_the_state_shrinks_with_the_images():
    def step(p, u, dt):
        return jnp.where(u[1], conv_step(p, u[0], dt), u[0]), u[1]

    rng = np.random.default_rng(0)
    image = rng.normal(size=(1, 5, 4, 2))
    problem = step, rng.normal(size=(8, 3, 3, 2, 2)) / 4, (image, image > 0)
    solver = lpjax.MGRIT(2, coarse=lpjax.Downsample(), on_failure="raise")
    assert_close(solved_final(solver)(*problem), plain_final(*problem))


@pytest.mark.parametrize(
    ("coarse", "message"),
    [
        (lambda: lambda u: u, "coarse must be a function step"),
        (lambda: lambda p, u, dt: u[0], "does not suit this state: step changes the shape"),
        (lambda: lpjax.Downsample(), "does not suit this state: .* no array with axes"),
        (lambda: lpjax.Downsample(axes=(1,)), "Downsample.* does not suit this state"),
        (lambda: lpjax.Downsample(1), "factor must be at least 2"),
        (lambda: lpjax.Downsample(rule="identity"), "rule must be one of"),
        (lambda: lpjax.Downsample, "write Downsample"),
    ],
)
def test_unsuitable_coarse_steps_are_named(coarse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lpjax.solve(tanh_step, *network(8), t_final=T_FINAL, solver=lpjax.MGRIT(coarse=coarse()))
