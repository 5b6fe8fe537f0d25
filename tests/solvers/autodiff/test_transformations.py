"""`solve` inside JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import lpjax
from tests.solvers.problems import (
    T_FINAL,
    assert_close,
    layer_mesh,
    network,
    plain_final,
    score,
    solved_final,
    tanh_step,
)

PARAMS, U0 = network(14, batch=4)
GRID = Mesh(np.array(jax.devices()[:6]).reshape(2, 3), ("data", "layers"))
MESH_FREE = [lpjax.Serial(), lpjax.MGRIT()]


def loss_with(final):
    def loss(params, gain, u0):
        step = lambda p, u, dt: tanh_step(p, u, gain * dt)  # noqa: E731
        return jnp.sin(final(step, params, u0)).sum()

    return loss


def grad(loss):
    return jax.grad(loss, (0, 1, 2))


def grad_of_vmap(loss):
    return grad(
        lambda p, gain, u0: jax.vmap(loss, (None, 0, 0))(p, gain * jnp.arange(4.0), u0).sum()
    )


def grad_of_scan(loss):
    def total(params, gain, u0):
        return lax.scan(lambda c, u: (c + loss(params, gain, u), None), 0.0, u0)[0]

    return grad(total)


TRANSFORMATIONS = {
    "grad of vmap": grad_of_vmap,
    "scan": grad_of_scan,
    "jacrev": lambda loss: jax.jacrev(lambda *args: loss(*args) * jnp.arange(3.0), (0, 1, 2)),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
@pytest.mark.parametrize("solver", [lpjax.Serial(), lpjax.MGRIT(mesh=layer_mesh(2))])
def test_composes(name, solver):
    def run(final):
        return jax.jit(TRANSFORMATIONS[name](loss_with(final)))(PARAMS, 0.7, U0)

    assert_close(run(solved_final(solver)), run(plain_final))


def test_a_mesh_of_one_device_runs_under_pmap():
    solver = lpjax.MGRIT(mesh=layer_mesh(1))

    def run(final):
        return jax.pmap(grad(loss_with(final)), in_axes=(None, None, 0))(PARAMS, 0.7, U0)

    assert_close(run(solved_final(solver)), run(plain_final))


@pytest.mark.diagonal
@pytest.mark.parametrize(
    ("solver", "checked"),
    [
        (lpjax.Serial(vectorize=False), True),
        (lpjax.MGRIT(), True),
        (lpjax.MGRIT(recompute=True, on_failure="raise"), True),
        (lpjax.MGRIT(mesh=GRID), True),
        (lpjax.MGRIT(mesh=GRID, vectorize=False), False),
    ],
)
@pytest.mark.parametrize("inside", [True, False], ids=["grad inside", "grad outside"])
def test_enclosing_shard_map(solver, checked, inside):
    specs = (P(), P(), P("data"))
    # The halves of the batch need different numbers of cycles.
    u0 = U0 * jnp.array([1, 1, 1e3, 1e3])[:, None]

    def run(final):
        loss = loss_with(final)

        def summed(*args):
            return lax.psum(loss(*args), "data")

        def mapped(function, out_specs):
            return jax.shard_map(
                function, mesh=GRID, in_specs=specs, out_specs=out_specs, check_vma=checked
            )

        function = mapped(grad(summed), specs) if inside else grad(mapped(summed, P()))
        return jax.jit(function)(PARAMS, 0.7, u0)

    assert_close(run(solved_final(solver)), run(plain_final))


def test_a_step_that_communicates_keeps_the_devices_in_step():
    def step(p, u, dt):
        return tanh_step(p, u, dt) - dt * lax.pmean(jnp.tanh(u), "data")

    def run(final):
        mapped = jax.shard_map(
            lambda params, u0: final(step, params, u0),
            mesh=GRID,
            in_specs=(P(), P("data")),
            out_specs=P("data"),
        )
        u0 = U0 * jnp.array([1, 1, 1e6, 1e6])[:, None]
        return jax.jit(jax.grad(lambda params: score(mapped(params, u0))))(PARAMS)

    assert_close(run(solved_final(lpjax.MGRIT(2))), run(plain_final))


@pytest.mark.parametrize("solver", MESH_FREE)
@pytest.mark.parametrize("order", ["jit of grad", "grad of jit"])
def test_a_step_that_averages_over_a_vmapped_axis(solver, order):
    step = lambda p, u, dt: tanh_step(p, u, dt) - dt * lax.pmean(u, "batch")  # noqa: E731

    def run(final):
        def loss(params):
            return score(jax.vmap(lambda u: final(step, params, u), axis_name="batch")(U0))

        return (jax.jit(jax.grad(loss)) if order == "jit of grad" else jax.grad(jax.jit(loss)))(
            PARAMS
        )

    assert_close(run(solved_final(solver)), run(plain_final))


def test_a_derivative_rule_that_closes_over_a_traced_value():
    def run(final):
        def loss(params, slope):
            squash = jax.custom_jvp(lambda x: jnp.tanh(slope * x))
            squash.defjvps(lambda t, y, x: t * slope * (1 - y**2))
            return score(final(lambda p, u, dt: u + dt * squash(u @ p["w"] + p["b"]), params, U0))

        return jax.jit(jax.grad(loss))(PARAMS, 0.7)

    assert_close(run(solved_final(lpjax.Auto())), run(plain_final))


def test_value_and_grad_refuses_a_solve_that_it_cannot_report_on():
    def loss(params, solve, *, u0):
        return jax.vmap(lambda u: solve(tanh_step, params, u).final)(u0).sum()

    with pytest.raises(TypeError, match="Put that transformation around value_and_grad"):
        lpjax.value_and_grad(loss)(PARAMS, u0=U0)


def test_value_and_grad_reports_each_shard_of_a_batch():
    def loss(params, u0, solve):
        return score(solve(tanh_step, params, u0, t_final=T_FINAL, solver=lpjax.MGRIT()).final)

    def adjoint_residual(u0):
        return lpjax.value_and_grad(loss)(PARAMS, u0).adjoint[0].residuals[:1]

    mapped = jax.shard_map(adjoint_residual, mesh=GRID, in_specs=P("data"), out_specs=P("data"))
    alone = jax.jit(adjoint_residual)
    assert_close(jax.jit(mapped)(U0), jnp.concatenate([alone(U0[:2]), alone(U0[2:])]), 1e-8)


def test_a_mesh_under_pmap_is_refused_with_the_way_out():
    final = solved_final(lpjax.MGRIT(mesh=layer_mesh(2)))
    with pytest.raises(ValueError, match="leave out mesh="):
        jax.pmap(lambda u0: final(tanh_step, PARAMS, u0))(U0)
