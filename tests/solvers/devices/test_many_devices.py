"""The spread coarse rule, rounded borders, and steps with mesh axes of their own."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import lpjax
from lpjax.solvers._planning import cost
from tests.solvers.planning.test_cost import count
from tests.solvers.problems import (
    T_FINAL,
    assert_close,
    cycles,
    gradient,
    layer_mesh,
    network,
    plain_final,
    relative_error,
    solved_final,
    tanh_step,
)


@pytest.mark.parametrize(
    ("depth", "devices", "options"),
    [
        (32, 4, {"factor": (8,)}),
        (41, 4, {"factor": (3, 2), "vectorize": True}),
        (30, 8, {"factor": (3,), "recompute": True}),
    ],
)
def test_spread_has_the_iterates_of_sum(depth, devices, options):
    problem = (tanh_step, *network(depth))
    summed = gradient(solved_final(cycles(1, **options)), *problem)
    spread = cycles(1, coarse="spread", mesh=layer_mesh(devices), **options)
    assert_close(gradient(solved_final(spread), *problem), summed)
    assert relative_error(summed, gradient(plain_final, *problem)) > 1e-7


def test_spread_converges_with_keys_and_integers_inside_a_manual_map():
    params, x = network(16)
    params["key"] = jax.random.split(jax.random.key(0), 16)
    mesh = layer_mesh(2)

    def step(p, u, dt):
        return tanh_step(p, u[0], dt * jax.random.bernoulli(p["key"], 0.8, (4,))), u[1] + 1

    def run(params):
        solver = lpjax.MGRIT(coarse="spread", mesh=mesh, on_failure="ignore")
        solution = lpjax.solve(step, params, (x, jnp.int32(0)), t_final=T_FINAL, solver=solver)
        return solution.final, solution.converged

    final, converged = jax.jit(jax.shard_map(run, mesh=mesh, in_specs=P(), out_specs=P()))(params)
    assert converged
    assert_close(final, plain_final(step, params, (x, jnp.int32(0))))


@pytest.mark.parametrize("factor", [(8,), (2, 2)])
def test_the_model_counts_the_steps_of_the_spread_rule(factor):
    solver = cycles(3, factor=factor, coarse="spread", mesh=layer_mesh(8), vectorize=False)
    run = lambda: lpjax.solve(tanh_step, *network(64), solver=solver, save_states=True)  # noqa: E731
    counted = count(jax.make_jaxpr(run)().jaxpr)
    modelled = cost.mgrit_pass(solver, 64, 8, 3)
    assert modelled.evaluations == counted["tanh"]
    assert counted["all_to_all"] == 2 and modelled.dealt == 8  # once for each leaf of the weights


def test_the_default_levels_of_spread_leave_no_device_without_layers():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("layers",))
    assert lpjax.MGRIT(2, min_coarse=1, coarse="spread", mesh=mesh)._factors(64) == (2, 2, 2)


def border_solution(border, rtol):
    solver = lpjax.MGRIT(rtol=rtol, border=border, mesh=layer_mesh(4))
    run = jax.jit(lambda *a: lpjax.solve(tanh_step, *a, t_final=T_FINAL, solver=solver))
    program = run.lower(*network(32)).compile()
    sent = set(re.findall(r"= \(?(\w+)\[3,4\]\S* collective-permute", program.as_text()))
    return program(*network(32)), sent


@pytest.mark.parametrize(
    ("border", "wire", "floor"), [("bfloat16", "u16", 2.0**-9), ("int8", "s8", 2.0**-7)]
)
def test_the_residual_shows_the_rounding_of_borders(border, wire, floor):
    exact = plain_final(tanh_step, *network(32))
    loose, sent = border_solution(border, 4 * floor)
    assert wire in sent and loose.converged and floor / 4 < loose.residual
    assert floor / 100 < relative_error(loose.final, exact) < 4 * floor
    tight, _ = border_solution(border, floor / 100)
    assert not tight.converged
    assert_close(tight.final, exact)


def test_borders_need_a_tolerance_and_a_known_format():
    with pytest.raises(ValueError, match="Give an rtol"):
        lpjax.MGRIT(border="int8")
    with pytest.raises(ValueError, match="border must be one of"):
        lpjax.MGRIT(border="int4", rtol=0.1)


@pytest.mark.parametrize("manual", [False, True])
def test_a_step_may_split_its_own_work_over_another_axis(manual):
    mesh = Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("layers", "model"))
    rng = np.random.default_rng(0)
    params = {"up": rng.normal(size=(8, 4, 6)) / 2, "down": rng.normal(size=(8, 6, 4)) / 2}
    u0 = rng.normal(size=(3, 4))
    specs = {"up": P(None, "model"), "down": P("model")}

    def block(p, u):
        return jnp.tanh(u @ p["up"]) @ p["down"]

    def plain_step(p, u, dt):
        return u + dt * block(p, u)

    def manual_step(p, u, dt):
        summed = lambda p, u: lax.psum(block(p, u), "model")  # noqa: E731
        split = jax.shard_map(summed, in_specs=(specs, P()), out_specs=P(), axis_names={"model"})
        return u + dt * split(p, u)

    expected = gradient(plain_final, plain_step, params, u0)
    layout = {name: NamedSharding(mesh, P("layers", *spec)) for name, spec in specs.items()}
    final = solved_final(lpjax.MGRIT(2, mesh=mesh))
    with jax.set_mesh(mesh):
        step = manual_step if manual else plain_step
        actual = gradient(final, step, jax.device_put(params, layout), u0)
    assert_close(actual, expected)
    assert actual[1][0]["up"].sharding.is_equivalent_to(layout["up"], 3)
