"""What each device holds, and the kinds of mesh that work."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import lpjax
from tests.solvers.problems import (
    assert_close,
    gradient,
    layer_mesh,
    network,
    plain_final,
    score,
    solved_final,
    tanh_step,
)


def compiled_gradient(devices, rule, depth):
    mesh = layer_mesh(devices)
    params, u0 = network(depth, width=16, batch=16)
    params = jax.device_put(params, NamedSharding(mesh, P("layers")))
    final = solved_final(lpjax.MGRIT(coarse=rule, mesh=mesh))
    return jax.jit(jax.grad(lambda p: score(final(tanh_step, p, u0)))).lower(params).compile()


@pytest.mark.parametrize(("rule", "depth"), [("sum", 384), ("inject", 376)])
def test_memory_per_device_falls_and_nothing_is_gathered(rule, depth):
    sizes = []
    for devices in (1, 2, 8):
        program = compiled_gradient(devices, rule, depth)
        memory = program.memory_analysis()
        sizes.append(
            memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
        )
    assert sizes[1] < 0.6 * sizes[0] and sizes[2] < sizes[0] / 6
    text = program.as_text()
    assert "collective-permute" in text and not re.search("all-gather|all-to-all", text)
    assert all(s.spec == P("layers") for s in jax.tree.leaves(program.output_shardings))


def test_a_batch_sharded_over_another_axis_under_plain_jit():
    mesh = Mesh(np.array(jax.devices()).reshape(2, 4), ("data", "depth"))
    params, u0 = network(30, batch=4)
    expected = gradient(plain_final, tanh_step, params, u0)
    u0 = jax.device_put(u0, NamedSharding(mesh, P("data")))
    final = solved_final(lpjax.MGRIT(mesh=mesh, axis="depth"))
    assert_close(gradient(final, tanh_step, params, u0), expected)


def test_a_mesh_with_explicit_axes_takes_weights_from_its_automatic_twin():
    params, u0 = network(16)
    placed = jax.device_put(params, NamedSharding(layer_mesh(2), P("layers")))
    final = solved_final(lpjax.Serial(mesh=jax.make_mesh((2,), ("layers",))))
    assert_close(
        gradient(final, tanh_step, placed, u0), gradient(plain_final, tanh_step, params, u0)
    )


@pytest.mark.diagonal
@pytest.mark.parametrize("as_context", [False, True])
@pytest.mark.parametrize(("depth", "placed"), [(16, True), (14, True), (13, False)])
def test_meshes_with_explicit_axes(as_context, depth, placed):
    mesh = jax.make_mesh((2,), ("layers",))
    params, u0 = network(depth)

    def run(final, params):
        def loss(params, gain):
            step = lambda p, u, dt: tanh_step(p, u, dt * gain)  # noqa: E731
            return jnp.sin(final(step, params, u0)).sum()

        return jax.jit(jax.grad(loss, (0, 1)))(params, 0.7)

    def last_state(step, params, u0):
        solver = lpjax.MGRIT(mesh=mesh)
        return lpjax.solve(step, params, u0, t_final=2.0, solver=solver, save_states=True).states[
            -1
        ]

    expected = run(plain_final, params)
    if placed:
        params = jax.device_put(params, NamedSharding(mesh, P("layers")))
    with jax.set_mesh(mesh) if as_context else contextlib.nullcontext():
        actual = run(last_state, params)
    assert_close(actual, expected)


@pytest.mark.diagonal
@pytest.mark.filterwarnings("error:Pipeline does not split")
@pytest.mark.parametrize("as_context", [False, True])
@pytest.mark.parametrize(
    "solver_on",
    [
        lambda mesh: lpjax.Pipeline(2, mesh),
        lambda mesh: lpjax.Chunks(4, mesh=mesh),
        lambda mesh: lpjax.Newton(mesh=mesh),
        lambda mesh: lpjax.MGRIT(levels=2, on_failure="raise", mesh=mesh),
        lpjax.Auto,
    ],
    ids=["pipeline", "chunks", "newton", "raise", "auto"],
)
def test_every_solver_takes_the_default_of_make_mesh(solver_on, as_context):
    mesh = jax.make_mesh((2,), ("layers",))
    params, u0 = network(16, batch=4)
    expected = gradient(plain_final, tanh_step, params, u0)
    params = jax.device_put(params, NamedSharding(mesh, P("layers")))
    with jax.set_mesh(mesh) if as_context else contextlib.nullcontext():
        actual = gradient(solved_final(solver_on(mesh)), tanh_step, params, u0)
    assert_close(actual, expected)
