"""A split body gives the scan's results, whatever its shared weights go through."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import lpjax
from tests.solvers.problems import assert_close, score

WIDTH = 6
# Each takes a shared matrix, a state, and a token below `WIDTH`.
USES = {
    "products on both sides": lambda w, h, n: w @ h + h @ w.T @ w,
    "embedding": lambda w, h, n: w[n] * h,
    "window": lambda w, h, n: lax.dynamic_slice(w.ravel(), (n,), (WIDTH,)) + h,
    "gates": lambda w, h, n: jnp.multiply(*jnp.split(jnp.tile(h @ w, 2) + w[:2].ravel(), 2)),
    "convolution": lambda w, h, n: jnp.convolve(h, w[0, :3], "same"),
    "quotient": lambda w, h, n: h / (2 + jnp.cos(w[1])) - w[2] / 3,
    "singular at zero": lambda w, h, n: h * w[0] + w[1] / (n + 0.5) + jnp.log(h @ h),
    "no state": lambda w, h, n: w.sum(0) * n,
    "branches": lambda w, h, n: lax.cond(n > 2, lambda: h @ w, lambda: h - w[0]),
}


@pytest.mark.diagonal
@pytest.mark.parametrize("solver", [lpjax.Serial(split=True), lpjax.Chunks(4, on_failure="ignore")])
@pytest.mark.parametrize("name", USES)
def test_results_equal_the_scans(name, solver):
    rng = np.random.default_rng(0)
    w, tokens = rng.normal(size=(WIDTH, WIDTH)) / 4, rng.integers(WIDTH, size=101)

    def loss(w, start, scan):
        def body(h, token):
            h = jnp.tanh(USES[name](w, h, token) + 1)
            return h, (jnp.sin(USES[name](w, h, token)), token + 1)

        results = scan(body, start, tokens)
        return score(results), results

    ours, plain = (
        jax.jit(jax.value_and_grad(functools.partial(loss, scan=x), (0, 1), True))(w, w[0])
        for x in (functools.partial(lpjax.scan, solver=solver), lax.scan)
    )
    assert_close(ours, plain)


def test_only_the_sequential_product_is_left_in_the_loop():
    def outputs(xs):
        def body(h, x):
            h = jnp.tanh(h @ jnp.ones((70, 70)) + x @ jnp.ones((80, 70)))
            return h, h @ jnp.ones((70, 90))

        return lpjax.scan(body, jnp.ones(70), xs, solver=lpjax.Serial(split=True))[1]

    text = jax.jit(outputs).lower(jnp.ones((1024, 80))).as_text()
    results = {line.split("-> ")[-1] for line in text.splitlines() if "dot_general" in line}
    assert results == {"tensor<70xf64>", "tensor<64x70xf64>", "tensor<64x90xf64>"}


def test_outputs_that_nothing_reads_are_not_computed():
    def second_output(xs):
        body = lambda h, x: (jnp.tanh(h + x), (jnp.sinh(h), h))  # noqa: E731
        return lpjax.scan(body, xs[0], xs, solver=lpjax.Chunks(4))[1][1]

    assert "sinh" not in jax.jit(second_output).lower(jnp.ones((64, 3))).as_text()
