"""`on_failure="raise"`, where there is no CPU device or the host cannot stop the program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import xla_bridge
from jax.sharding import AxisType

import lpjax
from lpjax.solvers._core import raising
from tests.solvers.problems import (
    assert_close,
    gradient,
    layer_mesh,
    network,
    plain_final,
    solved_final,
    tanh_step,
)


def strict(**options):
    return lpjax.MGRIT(levels=2, max_iterations=1, on_failure="raise", **options)


@pytest.fixture
def never_raised(monkeypatch):
    monkeypatch.setattr(raising, "_complain", lambda *leaves, **words: leaves)


def test_it_needs_no_cpu_device(monkeypatch):
    local_devices = xla_bridge.local_devices

    def without_cpu(process_index=None, backend=None, host_id=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices(process_index, backend, host_id)

    monkeypatch.setattr(xla_bridge, "local_devices", without_cpu)
    with pytest.raises(jax.errors.JaxRuntimeError, match="MGRIT did not converge"):
        jax.block_until_ready(solved_final(strict())(tanh_step, *network(32)))


def test_reading_only_the_report_raises():
    converged = jax.jit(lambda *args: lpjax.solve(tanh_step, *args, solver=strict()).converged)
    with pytest.raises(jax.errors.JaxRuntimeError, match="after 1 cycles"):
        jax.block_until_ready(converged(*network(32)))


def test_it_works_beside_a_data_axis():
    mesh = jax.make_mesh((2, 2), ("data", "layers"), (AxisType.Auto,) * 2)
    problem = tanh_step, *network(32, batch=4)
    with pytest.raises(jax.errors.JaxRuntimeError, match="forward residual"):
        jax.block_until_ready(gradient(solved_final(strict(mesh=mesh)), *problem))
    patient = solved_final(lpjax.MGRIT(levels=2, on_failure="raise", mesh=mesh))
    assert_close(gradient(patient, *problem), gradient(plain_final, *problem))


def test_under_vmap_one_failed_member_raises():
    params, u0 = network(32)
    finals = jax.vmap(lambda t: solved_final(strict(rtol=1e-6))(tanh_step, params, u0, t))
    assert np.isfinite(finals(jnp.array([1e-9, 1e-8]))).all()
    with pytest.raises(Exception, match="MGRIT did not converge"):
        jax.block_until_ready(finals(jnp.array([1e-9, 2.0])))


@pytest.mark.parametrize(
    "solver",
    [strict(), strict(mesh=layer_mesh(2)), lpjax.Chunks(4, 1, 1, on_failure="raise")],
    ids=["mgrit", "mesh", "chunks"],
)
def test_a_failure_that_does_not_raise_leaves_nothing_plausible(solver, never_raised):
    def body(u, x):
        u = jnp.nan_to_num(u)  # So a NaN in the states alone would not reach the results.
        return u + jnp.sin(u + x) / 64, (u, (u > 0).astype(jnp.int32))

    (final, (ys, signs)), report = jax.jit(
        lambda xs: lpjax.scan_with_report(body, jnp.ones(3), xs, solver=solver)
    )(jnp.arange(64.0))
    assert np.isnan(final).all() and np.isnan(ys).all() and signs.min() > 10**8
    assert not report.converged and report.iterations == 1 and report.residual > 0


def test_a_failed_adjoint_that_does_not_raise_leaves_no_gradient(never_raised):
    value, grads = gradient(solved_final(lpjax.Serial(), strict()), tanh_step, *network(30))
    assert np.isfinite(value) and all(np.isnan(x).all() for x in jax.tree.leaves(grads))
