"""The cost model, against steps counted in the programs that the solver really builds."""

import collections

import jax
import jax.numpy as jnp
import pytest
from jax.extend import core

import lpjax
from lpjax.solvers._methods.run import run_as_planned
from lpjax.solvers._planning import cost
from tests.solvers.problems import cycles, layer_mesh, network, score, tanh_step


def count(jaxpr, times=1):
    """How often one device runs each primitive, with loops multiplied out."""
    total = collections.Counter()
    for equation in jaxpr.eqns:
        assert equation.primitive.name != "while"
        if call := equation.params.get("call"):
            ring = call.loop.ring
            program = jax.make_jaxpr(call.by(run_as_planned), axis_env=[(ring.axis, ring.size)])
            with equation.ctx.manager:
                total += count(program(*(x.aval for x in equation.invars)).jaxpr, times)
            continue
        total[equation.primitive.name] += times
        trips = equation.params["length"] if equation.primitive.name == "scan" else 1
        for inner in core.jaxprs_in_params(equation.params):
            total += count(inner, times * trips)
    return total


@pytest.mark.parametrize("devices", [1, 2, 8])
@pytest.mark.parametrize(
    "options",
    [
        {"factor": (8,), "coarse": "inject"},
        {"factor": (4, 4), "coarse": "sum"},
        {"factor": (4, 2, 2), "coarse": ("sum", "inject"), "relaxation": ("F", "FCF")},
    ],
)
def test_the_model_counts_the_steps_of_the_real_program(devices, options):
    params, u0 = network(384)

    def counted(vectorize):
        solver = cycles(3, mesh=layer_mesh(devices), vectorize=vectorize, **options)
        run = lambda: lpjax.solve(tanh_step, params, u0, solver=solver, save_states=True)  # noqa: E731
        return count(jax.make_jaxpr(run)().jaxpr)

    modelled = cost.mgrit_pass(cycles(3, **options), 384, devices, 3)
    looped, batched = counted(False), counted(True)
    assert modelled == cost.Tally(batched["tanh"], looped["tanh"], looped["ppermute"])


def test_the_program_grows_with_the_levels_and_not_with_the_depth():
    def size(depth, levels):
        params, u0 = network(depth)
        solver = lpjax.MGRIT(levels=levels, recompute=False)
        loss = lambda p: score(lpjax.solve(tanh_step, p, u0, solver=solver).final)  # noqa: E731
        return len(jax.jit(jax.grad(loss)).lower(params).as_text().splitlines())

    shallow = size(256, 3)
    assert size(16384, 3) < 1.01 * shallow and size(256, 2) < 0.9 * shallow


@pytest.mark.parametrize(
    "solver", [lpjax.Serial(recompute=True), lpjax.MGRIT(16, recompute=True)], ids=repr
)
def test_recomputing_needs_a_quarter_of_the_scans_memory(solver):
    params, u0 = network(1024, width=16, batch=64, dtype=jnp.float32)

    def temporary_bytes(final):
        program = jax.jit(jax.grad(lambda p: final(p).sum())).lower(params).compile()
        return program.memory_analysis().temp_size_in_bytes

    scan = temporary_bytes(
        lambda p: jax.lax.scan(lambda u, p: (tanh_step(p, u, 1.0), None), u0, p)[0]
    )
    assert temporary_bytes(lambda p: lpjax.solve(tanh_step, p, u0, solver=solver).final) < scan / 4
