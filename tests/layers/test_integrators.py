from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import lpjax
from lpjax import layers

ORDERS = {layers.euler: 1, layers.midpoint: 2, layers.rk4: 4, layers.verlet: 2}
START, END = (1.0, 0.3), 2.0


def acceleration(stiffness, q, t=0.0):
    """A driven pendulum."""
    return -stiffness * jnp.sin(q) + 3 * t * (1 - t)


def first_order(stiffness, u, t=0.0):
    return u[1], acceleration(stiffness, u[0], t)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("integrator", ORDERS)
def test_order_of_convergence(integrator, timed):
    def rate(t, u):
        return u[1], -2 * np.sin(u[0]) + timed * 3 * t * (1 - t)

    exact = solve_ivp(rate, (0, END), START, "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    field = acceleration if integrator is layers.verlet else first_order
    step = integrator(field, time_dependent=timed)

    def final(steps):
        params = jnp.full(steps, 2.0)
        params = (params, jnp.arange(steps) * END / steps) if timed else params
        return jnp.stack(lpjax.solve(step, params, START, t_final=END).final)

    coarse, fine = np.linalg.norm(
        np.array(jax.jit(lambda: (final(64), final(128)))()) - exact, axis=1
    )
    assert np.log2(coarse / fine) == pytest.approx(ORDERS[integrator], abs=0.1)


def test_verlet_keeps_the_energy_where_midpoint_lets_it_drift():
    def errors(step):
        solution = lpjax.solve(step, jnp.ones(4000), START, t_final=800.0, save_states=True)
        q, v = solution.states
        energy = v**2 / 2 - jnp.cos(q)
        return abs(energy - energy[0])

    steps = layers.verlet(acceleration), layers.midpoint(first_order)
    verlet, midpoint = map(np.asarray, jax.jit(lambda: [errors(step) for step in steps])())
    assert verlet.max() < 1.01 * verlet[:100].max() < 0.01
    assert midpoint.max() > 10 * midpoint[:100].max()


class Phase(NamedTuple):
    q: dict
    v: dict


@pytest.mark.parametrize("integrator", ORDERS)
def test_a_step_keeps_the_structure_and_the_dtypes(integrator):
    def wide(p, u):
        return jax.tree.map(lambda x: p * x, u)

    half = {"a": np.ones(2, np.float32), "b": np.ones((1, 3), jnp.bfloat16)}
    u = Phase(half, half)
    after = jax.eval_shape(integrator(wide), np.ones(()), u, np.ones(()))
    assert after == jax.eval_shape(lambda u: u, u)
    assert isinstance(after, Phase)


def test_steps_are_values():
    steps = [integrator(first_order) for integrator in [*ORDERS, *ORDERS]]
    assert (
        len({*steps, layers.rk4(acceleration), layers.rk4(first_order, time_dependent=True)}) == 6
    )


@pytest.mark.parametrize(
    ("step", "u", "message"),
    [
        (layers.verlet(acceleration), np.ones(2), r"a pair \(q, v\)"),
        (layers.rk4(acceleration, time_dependent=True), np.ones(2), r"a pair \(p, t\)"),
        (layers.euler(lambda p, u: u[:1]), np.ones(2), r"shape \(2,\).* got \(1,\)"),
        (layers.euler(lambda p, u: u), np.ones(2, int), "floating-point state"),
        (layers.euler(lambda p, u: 1j * u), np.ones(2), "field is complex"),
    ],
)
def test_misuse_is_named(step, u, message):
    with pytest.raises(ValueError, match=message):
        step(1.0, u, 0.1)


def test_a_layer_is_not_a_field():
    with pytest.raises(ValueError, match="such as a layer's apply"):
        layers.rk4(layers.Dense(2))
