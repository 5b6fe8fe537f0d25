import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import lpjax
import lpjax.plot
from lpjax import MGRIT, Chunks, Newton, Pipeline, Serial
from tests.solvers.problems import (
    T_FINAL,
    assert_close,
    cycles,
    layer_mesh,
    network,
    plain_states,
    score,
    tanh_step,
)

PARAMS, U0 = network(11)
LAYERS = np.array([7, 0, -1, 10, 7, 4])
UNAIDED = {"on_failure": "ignore"}
solve = functools.partial(lpjax.solve, tanh_step, t_final=T_FINAL)


def counting_step(p, state, dt):
    u, count, gain = state
    return tanh_step(p, u, dt * gain), count + 1, gain


def with_gradient(states):
    def loss(params, u0, gain):
        chosen = states(params, (u0, jnp.int32(5), gain))
        return score(chosen), chosen

    return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(PARAMS, U0, jnp.float64(0.7))


@functools.cache
def expected():
    return with_gradient(
        lambda *x: jax.tree.map(lambda x: x[LAYERS], plain_states(counting_step, *x))
    )


@pytest.mark.parametrize(
    ("solver", "adjoint"),
    [
        (Serial(recompute=True, mesh=layer_mesh(2)), None),
        (Pipeline(2, mesh=layer_mesh(3)), None),
        (MGRIT(2, levels=2, vectorize=True, mesh=layer_mesh(2), **UNAIDED), Serial()),
        (MGRIT(4, levels=2, recompute=True, **UNAIDED), None),
        (Chunks(3, **UNAIDED), Serial(split=True)),
        (Chunks(3, max_iterations=0), Serial(split=True)),
        (Newton(**UNAIDED), Serial()),
    ],
)
def test_chosen_states_and_their_gradients(solver, adjoint):
    options = {"t_final": T_FINAL, "solver": solver, "adjoint": adjoint, "save_layers": LAYERS}
    found = with_gradient(lambda *x: lpjax.solve(counting_step, *x, **options).states)
    assert_close(found, expected())


def test_under_vmap_and_forward_mode_with_uneven_times():
    times = np.cumsum(np.linspace(0.05, 0.3, 12)) - 1

    def ours(u0):
        return solve(PARAMS, u0, t_final=None, times=times, save_times=times[[9, 2]]).states

    def plain(u0):
        step = lambda u, x: (tanh_step(x[0], u, x[1]), u)  # noqa: E731
        return lax.scan(step, u0, (PARAMS, np.diff(times)))[1][np.array([9, 2])]

    def derivatives(f):
        us = jnp.stack([U0, -2 * U0])
        return jax.jvp(jax.vmap(f), (us,), (us,)), jax.vmap(jax.grad(lambda u: score(f(u))))(us)

    assert_close(*jax.jit(lambda: (derivatives(ours), derivatives(plain)))())


def test_a_pipeline_saves_states_of_an_explicitly_sharded_batch():
    devices, (params, u0) = np.reshape(jax.devices()[:4], (2, 2)), network(4, batch=4)
    mesh = Mesh(devices, ("data", "layers"), axis_types=(AxisType.Explicit,) * 2)
    run = functools.partial(solve, params, solver=Pipeline(2, mesh=mesh))
    states = plain_states(tanh_step, params, u0)
    both = jax.jit(lambda u: (run(u, save_states=True).states, run(u, save_layers=[3]).states))
    found = both(jax.device_put(u0, NamedSharding(mesh, PartitionSpec("data"))))
    assert_close(found, (states, states[3:4]))


def test_the_iterations_are_the_same_and_chosen_states_are_no_warm_start():
    @jax.jit
    def solutions():
        run = functools.partial(solve, PARAMS, U0, solver=cycles(2, factor=2, levels=2))
        # As many rows as there are states, so that only their meaning differs.
        backwards = solve(PARAMS, U0, solver=Serial(), save_layers=slice(None, None, -1))
        return run(save_states=True), run(save_layers=LAYERS, guess=backwards)

    cold, chosen = solutions()
    assert cold.residual > 1e-8
    assert_close((chosen.residuals, chosen.states), (cold.residuals, cold.states[LAYERS]))
    assert (cold.saved_layers, chosen.saved_layers) == (None, (7, 0, 11, 10, 7, 4))
    with pytest.raises(ValueError, match="only chosen states"):
        lpjax.plot.trajectories(chosen)


@pytest.mark.parametrize(
    ("solver", "gradient", "most_states"),
    [
        (Serial(split=False), False, 12),
        (Serial(split=True), False, 4096 // 16 + 12),
        (Serial(recompute=True), True, 4 * 64),
        (MGRIT(64, levels=2), False, 10 * 64),
        (MGRIT(64, levels=2, vectorize=True), False, 10 * 64),
        (MGRIT(64, levels=2, recompute=True), True, 10 * 64),
    ],
)
def test_memory_is_far_less_than_all_states(solver, gradient, most_states):
    params, u0 = np.ones((4096, 16)), np.ones((64, 16))

    def states(u0):
        step = lambda p, u, dt: u + dt * jnp.tanh(p * u)  # noqa: E731
        return lpjax.solve(step, params, u0, solver=solver, save_layers=[1, 100, 3001]).states

    function = jax.grad(lambda u0: (states(u0) ** 2).sum()) if gradient else states
    memory = jax.jit(function).lower(u0).compile().memory_analysis()
    assert memory.temp_size_in_bytes < most_states * u0.nbytes


def saved_layers(**options):
    return jax.eval_shape(lambda: lpjax.solve(tanh_step, *network(10), **options)).saved_layers


@pytest.mark.parametrize(
    ("options", "layers"),
    [
        ({"save_layers": slice(None, None, 4)}, (0, 4, 8)),
        ({"save_layers": [-1]}, (10,)),
        ({"save_times": [3, 10]}, (3, 10)),
        ({"save_times": np.float32([0.3, 0, 1]), "t_final": 1}, (3, 0, 10)),
        ({"save_times": [-0.7], "t_final": -1.0}, (7,)),
        ({"save_times": [1e-8, 1], "times": np.logspace(-10, 0, 11, dtype="f")}, (2, 10)),
    ],
)
def test_ways_to_choose(options, layers):
    assert saved_layers(**options) == layers


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"save_layers": [11]}, "holds 11, but .* from 0 to 10"),
        ({"save_layers": [-12]}, "holds -12"),
        ({"save_layers": [0.5]}, "For times, use save_times"),
        ({"save_layers": [True, False]}, "sequence of numbers"),
        ({"save_layers": []}, "one or more"),
        ({"save_layers": 3}, "flat sequence"),
        ({"save_layers": [1], "save_states": True}, "only one of"),
        ({"save_times": [0.25], "t_final": 1.0}, "nearest are 0.2 and 0.3"),
        ({"save_times": [11]}, "time of no state"),
        ({"save_times": [np.nan]}, "time of no state"),
        ({"save_times": [2e-8], "times": np.logspace(-10, 0, 11, dtype="f")}, "time of no state"),
        ({"save_times": [1], "times": np.arange(11) % 2}, "only rise or only fall"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        saved_layers(**options)


def test_a_traced_grid_needs_layers():
    with pytest.raises(TypeError, match=r"t_final is traced.*choose by save_layers"):
        jax.eval_shape(lambda end: solve(PARAMS, U0, t_final=end, save_times=[0]), 1.0)
