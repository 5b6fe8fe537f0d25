"""Stacks against plain Python loops."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lpjax
from lpjax.layers import BatchNorm, Dense, DenseStep, Dropout
from lpjax.models import Cost, Graph, Input, Model, Node, Sequential, Stack
from tests.models.networks import KEY, X, assert_same, layer_of, random_like, stacked
from tests.solvers.problems import layer_mesh, score

fold = jax.random.fold_in
BLOCK = Sequential(Dense(3), BatchNorm(0.5), jnp.tanh, Dropout(keep=0.75))
NOISY = Stack(BLOCK, 7, 0.7, buffer=(1, 1))
CYCLES = partial(lpjax.MGRIT, factor=2, levels=2, rtol=1e-13, on_failure="raise")


def plain_block(p, s, u, key):
    z = u @ p["dense_0"]["w"] + p["dense_0"]["b"]
    scale, shift = p["batch_norm_1"]["scale_shift"]
    y = jnp.tanh(scale * (z - z.mean(0)) / jnp.sqrt(z.var(0) + 1e-5) + shift)
    old, unbiased = s["batch_norm_1"], z.var(0) * len(z) / (len(z) - 1 + 1e-5)
    new = {
        "mean": (old["mean"] + z.mean(0)) / 2,
        "variance": (old["variance"] + unbiased) / 2,
        "count": old["count"] + 1,
    }
    return Dropout(keep=0.75).run({}, {}, y, train=True, key=fold(key, 3))[0], {"batch_norm_1": new}


def plain_noisy(params, state, u):
    new = []
    for n in range(7):
        slope, statistics = plain_block(layer_of(params, n), layer_of(state, n), u, fold(KEY, n))
        u, new = u + 0.1 * slope, [*new, statistics]
    return score(u), {"layers": stacked(new)}


@pytest.fixture(scope="module")
def noisy():
    params = random_like(lambda: NOISY.init(KEY, (3,)))
    state = random_like(lambda: NOISY.init_state((3,)), seed=1)
    return params, state, jax.jit(jax.value_and_grad(plain_noisy, has_aux=True))(params, state, X)


@pytest.mark.parametrize(
    "solver",
    [lpjax.Serial(), CYCLES(), CYCLES(mesh=layer_mesh(2))],
    ids=["serial", "mgrit", "padded-mesh"],
)
def test_training_gives_the_value_gradient_and_statistics_of_a_plain_loop(noisy, solver):
    params, state, expected = noisy

    def loss(params, solve):
        y, new = NOISY.run(params, state, X, train=True, key=KEY, solver=solver, solve=solve)
        return score(y), new

    found = jax.jit(lpjax.value_and_grad(loss, has_aux=True))(params)
    assert_same(((found.value, found.aux), found.grad), expected)
    for (solution,) in (found.forward, found.adjoint):
        assert solution.converged
        assert (solution.iterations > 0) == isinstance(solver, lpjax.MGRIT)


def test_evaluation_reads_the_statistics_and_leaves_them_alone(noisy):
    params, state, _ = noisy
    state = jax.tree.map(abs, state)
    u = X
    for n in range(7):
        p, s = layer_of(params, n), layer_of(state, n)["batch_norm_1"]
        z = (u @ p["dense_0"]["w"] + p["dense_0"]["b"] - s["mean"]) / np.sqrt(s["variance"] + 1e-5)
        scale, shift = p["batch_norm_1"]["scale_shift"]
        u = u + 0.1 * np.tanh(scale * z + shift)
    assert_same(jax.jit(NOISY.run)(params, state, X), (u, state))


def test_reset_state_reaches_every_layer(noisy):
    network, state = Sequential(NOISY), noisy[1]
    expected = jax.tree.map(lambda x: x * 0 if x.dtype == np.int32 else x, state)
    assert_same(jax.jit(network.reset_state)({"stack_0": state}), {"stack_0": expected})


def dense(p, u):
    return jnp.tanh(u @ p["w"] + p["b"])


LAYER = Dense(3, "tanh")


@pytest.mark.parametrize(
    ("stack", "plain"),
    [
        (Stack(DenseStep(), 3, 1.5), lambda p, n, u: u + dense(layer_of(p, n), u) / 2),
        (Stack(LAYER, 3, residual=False), lambda p, n, u: dense(layer_of(p, n), u)),
        (Stack(LAYER, 3, shared=True, buffer=(1, 0)), lambda p, n, u: u + dense(p["shared"], u)),
        (Stack(jnp.sin, 3, 1.5), lambda p, n, u: u + jnp.sin(u) / 2),
    ],
    ids=["step", "not-residual", "shared", "weightless"],
)
def test_each_kind_of_block_matches_a_plain_loop(stack, plain):
    params = random_like(lambda: stack.init(KEY, (3,)))

    def looped(params, u):
        for n in range(3):
            u = plain(params, n, u)
        return score(u)

    def solved(params, u):
        return score(stack.run(params, {}, u, train=True, solver=lpjax.Serial())[0])

    both = jax.jit(lambda *a: [jax.value_and_grad(f, (0, 1))(*a) for f in (solved, looped)])
    assert_same(*both(params, X))


def test_a_graph_with_two_inputs_and_outputs_is_a_block():
    block = Graph(Input("q"), Input("p"), Node("force", jnp.negative, "q"), outputs=("p", "force"))
    stack, (q, p) = Stack(block, 4, 1.0), (X, 2 * X)
    assert stack.output_shape(((3,), (3,))) == ((3,), (3,))
    found = jax.jit(lambda x: stack.run({}, {}, x)[0])((q, p))
    for _ in range(4):
        q, p = q + p / 4, p - q / 4
    assert_same(found, (q, p))


def test_a_stack_in_a_block_runs_serially_and_is_not_reported():
    inner = Stack(Sequential(LAYER, BatchNorm()), 2, 0.2)
    outer = Stack(inner, 3, 0.3)
    params = random_like(lambda: outer.init(KEY, (3,)))
    state = jax.jit(lambda: outer.init_state((3,), jnp.float64))()

    def loss(params, solve):
        solver = CYCLES(mesh=layer_mesh(2))
        y, new = outer.run(params, state, X, train=True, solver=solver, solve=solve)
        return score(y), new["layers"]["layers"]["batch_norm_1"]["mean"]

    def plain(params):
        u, means = X, []
        for n in range(3):
            v = u
            for m in range(2):
                p = layer_of(layer_of(params, n), m)
                z, (scale, shift) = dense(p["dense_0"], v), p["batch_norm_1"]["scale_shift"]
                v = v + 0.1 * (scale * (z - z.mean(0)) / jnp.sqrt(z.var(0) + 1e-5) + shift)
                means.append(z.mean(0))
            u = u + 0.1 * v
        return score(u), jnp.reshape(jnp.array(means), (3, 2, 3))

    found = jax.jit(lpjax.value_and_grad(loss, has_aux=True))(params)
    assert len(found.forward) == 1
    expected = jax.jit(jax.value_and_grad(plain, has_aux=True))(params)
    assert_same(((found.value, found.aux), found.grad), expected)


def test_layers_start_differently_and_only_stacked_leaves_are_under_layers():
    stack = Stack(Dense(3), 4, buffer=(1, 2))
    assert isinstance(stack, Model)
    assert hash(stack) == hash(Stack(Dense(3), 4, buffer=[1, 2]))
    params = jax.jit(lambda: stack.init(KEY, (3,)))()
    assert len({float(layer_of(params, n)["w"][0, 0]) for n in range(4)}) == 4
    assert_same(params, jax.jit(lambda: Stack(Dense(3), 4).init(KEY, (3,)))())
    shared = dataclasses.replace(NOISY, shared=True)
    params, state = jax.eval_shape(lambda: (shared.init(KEY, (3,)), shared.init_state((3,))))
    assert sorted(params) == ["shared"]
    assert params["shared"]["dense_0"]["w"].shape == (3, 3)
    assert state["layers"]["batch_norm_1"]["mean"].shape == (7, 3)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_training_keeps_every_dtype(dtype):
    def change():
        state = NOISY.init_state((3,), dtype)
        x = jnp.ones((4, 3), dtype)
        return (x, state), NOISY.run(NOISY.init(KEY, (3,), dtype), state, x, train=True, key=KEY)

    before, after = jax.eval_shape(change)
    assert before == after


def test_the_penalty_leaves_out_frozen_weights():
    block = Sequential(Node("free", Dense(3)), Node("fixed", Dense(3), frozen=True))
    stack = Stack(block, 4, 2.0, buffer=(1, 0))
    params = random_like(lambda: stack.init(KEY, (3,)))
    moving = jax.tree.leaves(params["layers"]["free"])
    size = sum((w**2).sum() for w in moving) / 2
    change = sum((np.diff(w, axis=0) ** 2).sum() for w in moving) / 2 / 0.5**2
    found = jax.jit(lambda: stack.penalty(params, tikhonov=2.0, time_derivative=3.0))()
    np.testing.assert_allclose(found, 2 * size + 3 * change, rtol=1e-12)
    mask = {"free": {"w": True, "b": True}, "fixed": {"w": False, "b": False}}
    assert stack.trainable(params) == {"layers": mask}


def run(stack, like=None, **options):
    like = like or stack
    return jax.eval_shape(
        lambda: stack.run(like.init(KEY, (3,)), like.init_state((3,)), X, **options)
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Stack(LAYER, 0), "depth must be"),
        (lambda: Stack(LAYER, 2, -1.0), "t_final must be"),
        (lambda: Stack(LAYER, 2, buffer=1), "buffer must be a pair"),
        (lambda: Stack(LAYER, 2, buffer=(1, -1)), "each count in buffer"),
        (lambda: Stack(DenseStep, 2), "the class DenseStep"),
        (lambda: Stack(Graph(Node("c", Cost(jnp.sum))), 2), "costs cannot be nested"),
        (lambda: run(Stack(Dense(1), 2)), r"block \(Dense\).* maps \(3,\) to \(1,\)"),
        (lambda: run(Stack(Dense(1), 2, shared=True), Stack(LAYER, 2)), "entry 'layers'"),
        (lambda: run(Stack(LAYER, 2), Stack(LAYER, 3)), "depth 2 needs that many"),
        (lambda: Stack(LAYER, 2, buffer=(1, 1)), "leaves none of 2 layers"),
        (lambda: Stack(DenseStep(), 2, residual=False), "a step adds its input"),
        (lambda: Stack(LAYER, 2, shared="no"), "shared must be True or False"),
        (lambda: run(Stack(LAYER, 2), train="eval"), "train must be True or False"),
        (lambda: run(Stack(BLOCK, 2), train=True), "layer 'dropout_3'.*pass key="),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_buffer_layers_get_dt_as_an_array_that_widens_nothing():
    class Growth:
        def init(self, key, shape, dtype):
            return {}

        def apply(self, params, u, dt):
            return u + dt.astype(u.dtype) * u + dt

    y, _ = jax.jit(Stack(Growth(), 3, 1.5, buffer=(1, 1)).run)({}, {}, np.ones((1, 1), np.float16))
    assert (y.dtype, y.item()) == (np.float16, 2 * 1.5**3 - 1)
