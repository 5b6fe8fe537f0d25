"""Rewritten products and convolutions give the gradients of the ordinary ones."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import lpjax
from lpjax.solvers._tuning.cpu import with_cpu_kernels
from tests.solvers.problems import assert_close, gradient, plain_final, score, solved_final


def convolution(layout, **options):
    def apply(u, w):
        strides = (1,) * (u.ndim - 2)
        return lax.conv_general_dilated(u, w, strides, "SAME", dimension_numbers=layout, **options)

    return apply


def down_and_up(u, w):
    layout = ("NHWC", "HWIO", "NHWC")
    small = lax.conv_general_dilated(u, w, (2, 2), "SAME", dimension_numbers=layout)
    return lax.conv_transpose(jnp.tanh(small), w, (2, 2), "SAME", dimension_numbers=layout)


OPERATIONS = {
    "channels first": ((2, 3, 5, 4), (3, 3, 2, 3), convolution(("NCHW", "OIHW", "NCHW"))),
    "grouped": (
        (2, 5, 4, 6),
        (3, 3, 2, 6),
        convolution(("NHWC", "HWIO", "NHWC"), feature_group_count=3),
    ),
    "dilated, 1-d": ((2, 7, 3), (3, 3, 3), convolution(("NWC", "OIW", "NWC"), rhs_dilation=(2,))),
    "strided and transposed": ((2, 6, 4, 3), (3, 3, 3, 3), down_and_up),
    "vector": ((5,), (5, 5), lambda u, w: w @ u),
    "outer": ((3, 3), (3,), lambda u, w: jnp.einsum("i,j->ij", u @ w, w)),
    "batched": ((2, 3, 4, 5), (3, 5, 4, 4, 5), lambda u, w: jnp.einsum("bhij,hjikl->bhkl", u, w)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_gradients_equal_the_scans(name):
    state, weight, operation = OPERATIONS[name]
    rng = np.random.default_rng(0)
    step = lambda w, u, dt: u + dt * jnp.tanh(operation(u, w))  # noqa: E731
    problem = (step, rng.normal(size=(6, *weight)) / 3, rng.normal(size=state))
    assert_close(gradient(solved_final(lpjax.Serial()), *problem), gradient(plain_final, *problem))


@pytest.mark.parametrize("vectorize", [False, True])
def test_convolutions_under_mgrit(vectorize):
    state, weight, operation = OPERATIONS["channels first"]
    rng = np.random.default_rng(0)
    step = lambda w, u, dt: u + dt * jnp.tanh(operation(u, w))  # noqa: E731
    problem = (step, rng.normal(size=(8, *weight)) / 3, rng.normal(size=state))
    solver = lpjax.MGRIT(2, coarse="inject", vectorize=vectorize, on_failure="ignore")
    assert_close(gradient(solved_final(solver), *problem), gradient(plain_final, *problem))


def lowered(step, u0, weights, wrap=lambda f: f):
    loss = lambda w, u0: score(lpjax.solve(step, w, u0, solver=lpjax.MGRIT()).final)  # noqa: E731
    return jax.jit(wrap(jax.grad(loss))).lower(weights, u0).as_text()


def test_every_convolution_is_channels_last_and_none_is_grouped():
    state, weight, operation = OPERATIONS["channels first"]
    text = lowered(lambda w, u, dt: operation(u, w), jnp.ones(state), jnp.ones((16, *weight)))
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert convolutions
    for line in convolutions:
        assert "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]" in line
        assert "feature_group_count = 1 " in line


def test_a_vmap_from_outside_gets_real_products_back():
    step, weights = (lambda w, u, dt: u @ w), jnp.ones((16, 8, 8))
    assert "dot_general" not in lowered(step, jnp.ones(8), weights)
    assert "dot_general" in lowered(
        step, jnp.ones((99, 8)), weights, lambda f: jax.vmap(f, (None, 0))
    )


def both_ways(function, *arguments):
    rewritten = jax.jit(functools.partial(with_cpu_kernels, function))
    return rewritten(*arguments), function(*arguments), rewritten.lower(*arguments).as_text()


@pytest.mark.parametrize("size", [1, 2, 3])
def test_small_systems_equal_those_of_lapack(size):
    rng = np.random.default_rng(size)
    a, b = rng.normal(size=(9, size, size)), rng.normal(size=(9, size, 2))
    singular = np.stack([np.zeros((size, size)), np.ones((size, size)), np.eye(size)[::-1]])

    def solved(a, b):
        names = "left_side", "lower", "transpose_a", "unit_diagonal"
        results = [*lax.linalg.lu(a), *lax.linalg.lu(singular), *lax.linalg.lu(a[0])]
        for flags in itertools.product((True, False), repeat=4):
            options = dict(zip(names, flags, strict=True))
            results.append(lax.linalg.triangular_solve(a, b if flags[0] else b.mT, **options))
        return results

    ours, expected, text = both_ways(solved, a, b)
    assert_close(ours, expected)
    assert "lapack" not in text


def test_short_reductions_are_written_out():
    x = np.random.default_rng(0).normal(size=(600, 4, 3))
    x[0, 1, 2], x[1] = np.nan, -np.inf
    ours, _, text = both_ways(lambda x: [x.sum(1), x.max(2)], jnp.asarray(x))
    expected = [x.sum(1), x.max(2)]
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-14), ours, expected)
    assert "stablehlo.reduce" not in text
