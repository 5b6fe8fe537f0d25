"""Iterations converge on steps whose products are rounded, as accelerators round them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import lpjax
from tests.solvers.problems import network, relative_error, score

PRODUCTS = {
    "TF32": lambda a, b: lax.reduce_precision(a, 8, 10) @ lax.reduce_precision(b, 8, 10),
    "bfloat16": lambda a, b: (a.astype("bfloat16") @ b.astype("bfloat16")).astype("float32"),
}


def resnet(product):
    params, u0 = network(512, width=8, dtype=jnp.float32)
    return lambda u, p: (u + jnp.tanh(product(u, p["w"]) + p["b"]) / 128, None), u0, params


def rnn(product):
    rng = np.random.default_rng(0)
    w = jnp.asarray(rng.normal(size=(32, 32)) / 6, jnp.float32)
    xs = jnp.asarray(rng.normal(size=(1024, 32)) / 4, jnp.float32)
    return lambda h, x: (jnp.tanh(product(h, w) + x),) * 2, jnp.zeros(32, jnp.float32), xs


@pytest.mark.diagonal
@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize(
    ("problem", "solver"),
    [
        (resnet, lpjax.MGRIT(on_failure="ignore")),
        (resnet, lpjax.MGRIT(on_failure="ignore", check="during")),
        (resnet, lpjax.Newton(on_failure="ignore")),
        (rnn, lpjax.Chunks(8, on_failure="ignore")),
        (rnn, lpjax.Newton(on_failure="ignore", interval=8)),
    ],
    ids=["MGRIT", "MGRIT during", "Newton", "Chunks", "Newton on intervals"],
)
def test_the_error_is_no_more_than_the_rounding_itself_causes(problem, solver, product):
    def loss(arguments, scan, product=PRODUCTS[product]):
        return score(scan(problem(product)[0], *arguments))

    arguments = problem(None)[1:]
    ours = lambda x, scan: loss(x, functools.partial(scan, solver=solver))  # noqa: E731
    found = jax.jit(lpjax.value_and_grad(ours))(arguments)
    for report in (*found.forward, *found.adjoint):
        assert report.converged and 0 < report.iterations <= 7
    rounded, exact = (
        jax.grad(loss)(arguments, lax.scan, x) for x in (PRODUCTS[product], jnp.matmul)
    )
    assert relative_error(found.grad, rounded) <= 1.5 * relative_error(rounded, exact)


@pytest.mark.parametrize("product", PRODUCTS)
def test_noise_excuses_no_iteration_that_stalls_above_it(product):
    chunks = lpjax.Chunks(32, max_iterations=8, on_failure="ignore")
    assert not lpjax.scan_with_report(*resnet(PRODUCTS[product]), solver=chunks)[1].converged


def test_noise_that_is_as_large_as_the_steps_excuses_nothing():
    body, u0, params = resnet(jnp.matmul)
    rounded = lambda u, p: (lax.reduce_precision(body(u, p)[0], 8, 7), None)  # noqa: E731
    (final, _), _ = lpjax.scan_with_report(rounded, u0, params, solver=lpjax.MGRIT())
    assert relative_error(final, lax.scan(rounded, u0, params)[0]) <= 2**-7


@pytest.mark.parametrize("rate", [0.02, 0.1])
@pytest.mark.parametrize("solver", [lpjax.Chunks(16), lpjax.Newton(interval=16)])
def test_a_threshold_is_not_taken_for_noise(solver, rate):
    rng = np.random.default_rng(2)
    w, xs = (jnp.asarray(rng.normal(size=(n, 8)) * 0.3, jnp.float32) for n in (8, 8192))

    def spiking(v, x):
        spikes = (v > 1).astype(v.dtype)
        v = (1 - rate) * v + rate * (1 + x + PRODUCTS["TF32"](spikes, w)) - 0.2 * spikes
        return v, v

    start = jnp.zeros(8, jnp.float32)
    ys = lpjax.scan(spiking, start, xs, solver=solver)[1]
    assert relative_error(ys, lax.scan(spiking, start, xs)[1]) <= 1e-5
