"""The micro-batch pipeline."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import lpjax
import lpjax.layers
from lpjax.solvers._planning import cost
from lpjax.solvers._programs.workload import Workload
from tests.solvers.planning.test_cost import count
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

pytestmark = pytest.mark.filterwarnings("error:Pipeline does not split")


@pytest.mark.parametrize(
    ("depth", "batch", "devices", "microbatches", "options"),
    [
        (8, 8, 2, 4, {}),
        (13, 7, 3, 3, {"vectorize": True}),
        (22, 5, 2, 9, {"recompute": True}),
        (3, 4, 8, 2, {}),
    ],
)
def test_is_exact(depth, batch, devices, microbatches, options):
    problem = (tanh_step, *network(depth, batch=batch))
    final = solved_final(lpjax.Pipeline(microbatches, layer_mesh(devices), **options))
    assert_close(gradient(final, *problem), gradient(plain_final, *problem))


def test_states_closures_and_leaves_with_no_batch_axis():
    params, x = network(7, batch=5)

    def run(states):
        def loss(params, x, clock, gain):
            def step(p, u, dt):
                return {
                    "x": tanh_step(p, u["x"], dt * gain * u["clock"]),
                    "clock": u["clock"] + dt * p["b"][0],
                    "count": u["count"] + 1,
                }

            found = states(step, params, {"x": x, "clock": clock, "count": jnp.arange(5)})
            return score(found), found

        return jax.jit(jax.grad(loss, (0, 1, 2, 3), has_aux=True))(params, x, jnp.ones(()), 0.7)

    # The serial adjoint has to read the pipeline's micro-batches.
    options = {"solver": lpjax.Pipeline(2, layer_mesh(2)), "adjoint": lpjax.Serial()}
    piped = run(lambda *a: lpjax.solve(*a, t_final=T_FINAL, save_states=True, **options).states)
    assert_close(piped, run(plain_states))


def test_an_idle_devices_nans_reach_nothing():
    # The second device would take the root of a negative input, were the first not there.
    def step(p, u, dt):
        return jnp.sqrt(u + p)

    params, u0 = jnp.array([9.0, 0.1, 0.0, -0.5]), -jnp.linspace(1.0, 2.0, 4)[:, None]
    final = solved_final(lpjax.Pipeline(2, layer_mesh(2)))
    assert_close(gradient(final, step, params, u0), gradient(plain_final, step, params, u0))


def test_with_a_sharded_batch_nothing_is_gathered():
    mesh = Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("layers", "data"))
    params, u0 = network(8, batch=8)
    expected = gradient(plain_final, tanh_step, params, u0)[1][0]
    params = jax.device_put(params, NamedSharding(mesh, P("layers")))
    u0 = jax.device_put(u0, NamedSharding(mesh, P("data")))
    final = solved_final(lpjax.Pipeline(2, mesh))
    program = jax.jit(jax.grad(lambda p, u: score(final(tanh_step, p, u)))).lower(params, u0)
    program = program.compile()
    assert_close(program(params, u0), expected)
    assert not re.search("all-gather|all-to-all", program.as_text())


@pytest.mark.parametrize(
    "solver", [lambda m: lpjax.Pipeline(2, m), lambda m: lpjax.MGRIT(2, coarse="spread", mesh=m)]
)
def test_with_a_batch_on_an_explicit_axis(solver):
    mesh = jax.make_mesh((2, 2), ("layers", "data"))
    params, u0 = network(8, batch=6)

    def run(final, u0):
        return jax.jit(jax.grad(lambda *a: jnp.sin(final(tanh_step, *a)).sum(), (0, 1)))(params, u0)

    expected = run(plain_final, u0)
    with jax.set_mesh(mesh):
        actual = run(solved_final(solver(mesh)), jax.device_put(u0, P("data")))
    assert_close(actual, expected)


@pytest.mark.parametrize("check_vma", [True, False])
def test_inside_a_manual_map_and_under_vmap(check_vma):
    mesh = Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("layers", "data"))
    params, u0 = network(5, batch=8)
    u0 = u0.reshape(2, 4, 4)

    def batched(final):
        return lambda p, u: jax.vmap(lambda u: final(tanh_step, p, u))(u)

    piped = jax.shard_map(
        batched(solved_final(lpjax.Pipeline(2, mesh))),
        mesh=mesh,
        in_specs=(P(), P("data")),
        out_specs=P("data"),
        check_vma=check_vma,
    )
    actual, expected = (
        jax.jit(jax.grad(lambda p, u, f=f: score(f(p, u)), (0, 1)))(params, u0)
        for f in (piped, batched(plain_final))
    )
    assert_close(actual, expected)


def test_each_device_takes_the_modelled_number_of_steps():
    solver = lpjax.Pipeline(6, layer_mesh(4))
    run = lambda: lpjax.solve(tanh_step, *network(32, batch=12), solver=solver).final  # noqa: E731
    counted = count(jax.make_jaxpr(run)().jaxpr)
    assert cost.pipeline_pass(32, 4, 6) == cost.Tally(72, counted["tanh"], counted["ppermute"])


def test_a_step_that_couples_the_examples_stays_exact_and_warns():
    def step(p, u, dt):
        return tanh_step(p, u - u.sum(0) / 4, dt)

    problem = (step, *network(6, batch=4))
    with pytest.warns(UserWarning, match="may mix the examples.*'reduce_sum'"):
        actual = gradient(solved_final(lpjax.Pipeline(2, layer_mesh(2))), *problem)
    assert_close(actual, gradient(plain_final, *problem))


def test_beside_mgrit_the_batch_stays_whole():
    final = solved_final(lpjax.Pipeline(2, layer_mesh(2)), lpjax.MGRIT())
    with pytest.warns(UserWarning, match="other pass is solved by MGRIT"):
        jax.eval_shape(lambda: gradient(final, tanh_step, *network(8)))


def test_auto_pipelines_large_batches_on_devices_that_exist(monkeypatch):
    monkeypatch.setattr(cost, "core_count", lambda: 2)
    work = Workload(256, "cpu", 2, 320_000, 576, 640_000, True, True, 2.0**-52, examples=5000)
    assert isinstance(lpjax.Auto()._choose(work), lpjax.Pipeline)
    for change in ({"examples": 1}, {"state_bytes": 64, "flops": 128}, {"weight_bytes": 2**24}):
        assert isinstance(lpjax.Auto()._choose(dataclasses.replace(work, **change)), lpjax.Serial)
    with monkeypatch.context() as patch:
        patch.setattr(cost, "core_count", lambda: 1)
        assert isinstance(lpjax.Auto()._choose(work), lpjax.Serial)

    problem = (tanh_step, *network(64, width=8, batch=4000))
    auto = lpjax.Auto(layer_mesh(2))
    assert auto.explain(*problem).startswith("Auto chooses Pipeline(microbatches=")
    coupled = auto.explain(lambda p, u, dt: tanh_step(p, u - u.sum(0), dt), *problem[1:])
    assert coupled.startswith("Auto chooses Serial") and "may mix the examples" in coupled
    assert_close(gradient(solved_final(auto), *problem), gradient(plain_final, *problem))


def test_bad_options():
    with pytest.raises(ValueError, match="microbatches must be at least 1"):
        lpjax.Pipeline(0)
    with pytest.raises(TypeError, match="microbatches must be an integer"):
        lpjax.Pipeline(layer_mesh(2))
    with pytest.raises(ValueError, match="not an axis"):
        lpjax.Pipeline(2, layer_mesh(2), "depth")
