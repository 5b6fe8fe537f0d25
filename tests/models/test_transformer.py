from dataclasses import replace
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lpjax
from lpjax.layers import sparse_cross_entropy
from lpjax.models import Model, Transformer
from tests.models import plain_gpt2
from tests.solvers.problems import layer_mesh, score

MODEL = Transformer(7, width=6, heads=2, depth=4, context=5)
TOKENS = np.array([[3, 0, 6, 3], [1, 1, 5, 2], [6, 4, 0, 0]])


def run(model, params, tokens, **options):
    return jax.jit(lambda params, x: model.run(params, {}, x, **options)[0])(params, tokens)


def plain_loop(step, params, u0, *, t_final, **_):
    depth = len(jax.tree.leaves(params)[0])
    dt = 1.0 if t_final is None else t_final / depth
    return SimpleNamespace(final=jax.lax.scan(lambda u, p: (step(p, u, dt), None), u0, params)[0])


@pytest.mark.parametrize(
    "options",
    [{}, {"tied": False, "hidden": 5, "buffer": (1, 1), "t_final": 1.5, "epsilon": 0.1}],
)
def test_logits_are_those_of_numpy(options):
    model = replace(MODEL, dropout=0.5, **options)  # Evaluation drops nothing.
    params = plain_gpt2.random_weights(model)
    expected = plain_gpt2.logits(model, params, TOKENS)
    np.testing.assert_allclose(run(model, params, TOKENS), expected, atol=1e-12)
    assert isinstance(model, Model) and model.output_shape((4,)) == expected.shape[1:]


def test_the_gradient_is_that_of_numpy():
    params, direction = (plain_gpt2.random_weights(MODEL, seed) for seed in (0, 1))

    def moved(h):
        weights = jax.tree.map(lambda p, d: p + h * d, params, direction)
        return np.sin(plain_gpt2.logits(MODEL, weights, TOKENS)).sum()

    grad = jax.jit(jax.grad(lambda p: jnp.sin(MODEL.run(p, {}, TOKENS)[0]).sum()))(params)
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, grad, direction)))
    assert slope == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-7)


def test_mgrit_alone_gives_the_gradient_of_a_plain_loop_with_dropout():
    """Cycles could not converge if masks changed, and a buffer must not shift them."""
    model = replace(MODEL, depth=32, t_final=0.5, dropout=0.25)
    params = plain_gpt2.random_weights(model)
    solver = lpjax.MGRIT(factor=2, levels=2, rtol=1e-11, on_failure="ignore")

    def loss(params, model, solve):
        options = {"train": True, "key": jax.random.key(1), "solver": solver, "solve": solve}
        return sparse_cross_entropy(model.run(params, {}, TOKENS, **options)[0], TOKENS).mean()

    buffered = replace(model, buffer=(2, 0))
    result = jax.jit(lambda p: lpjax.value_and_grad(loss)(p, buffered))(params)
    expected = jax.jit(jax.grad(lambda p: loss(p, model, plain_loop)))(params)
    chex.assert_trees_all_close(result.grad, expected, atol=1e-10, rtol=0)
    for solution in (*result.forward, *result.adjoint):
        assert solution.converged and 1 < solution.iterations < 10  # of 15 intervals


def test_dropout_has_its_own_unbiased_mask_in_each_block():
    """With zero matrices, a block adds its last bias, masked."""
    model = Transformer(1, width=50, heads=1, depth=2, context=1, dropout=0.25)
    params = jax.tree.map(np.zeros_like, plain_gpt2.random_weights(model))
    params["layers"]["mlp_out"]["b"] += 0.75

    @jax.jit
    def final_state(key):
        solutions = []

        def spy(*args, **options):
            solutions.append(plain_loop(*args, **options))
            return solutions[0]

        model.run(params, {}, np.zeros((100, 1), int), train=True, key=key, solve=spy)
        return solutions[0].final

    first, second = (np.asarray(final_state(jax.random.key(seed))) for seed in (0, 1))
    shares = [np.isclose(first, kept).mean() for kept in range(3)]
    np.testing.assert_allclose(shares, [1 / 16, 6 / 16, 9 / 16], atol=0.025)
    assert (first != second).any()


def test_fresh_weights_scale_with_the_width_and_keep_their_dtype():
    model = Transformer(40, width=16, heads=2, depth=8, context=4)
    params = jax.jit(lambda: model.init(jax.random.key(0), (4,)))()
    logits = run(model, params, TOKENS.astype(np.uint8))
    assert logits.dtype == np.float32 and 0.5 < np.asarray(logits).std() < 2
    spreads = [np.std(np.asarray(params["layers"][name]["w"])) for name in ("mlp_in", "mlp_out")]
    np.testing.assert_allclose(spreads, [1 / 4, 1 / 16], rtol=0.05)


def test_penalty():
    params = plain_gpt2.random_weights(MODEL)
    size = sum((x**2).sum() for x in jax.tree.leaves(params)) / 2
    change = sum((np.diff(x, axis=0) ** 2).sum() for x in jax.tree.leaves(params["layers"])) / 2
    model = replace(MODEL, t_final=2.0)
    penalty = jax.jit(lambda p: model.penalty(p, tikhonov=2.0, time_derivative=3.0))(params)
    assert penalty == pytest.approx(2 * size + 3 * change / 0.5**2)


def test_under_jit_an_unknown_token_spoils_only_its_own_sequence():
    params = plain_gpt2.random_weights(MODEL)
    tokens = np.array([[3, 0], [7, 0], [-1, 0], [2**32 + 1, 0]])
    logits = np.asarray(run(MODEL, params, tokens))
    np.testing.assert_allclose(logits[:1], plain_gpt2.logits(MODEL, params, tokens[:1]))
    assert np.isnan(logits[1:]).all()


@pytest.mark.parametrize(
    ("model", "tokens", "message"),
    [
        (MODEL, [[0, 7]], "from 0 to 6, got 7"),
        (MODEL, [[-1, 0]], "from 0 to 6, got -1"),
        (MODEL, [[0.0, 1.0]], "integer tokens"),
        (MODEL, [0, 1], r"shape \(2,\)"),
        (MODEL, [[0] * 6], "context=5"),
        (replace(MODEL, depth=3), TOKENS, r"params\['layers'\].*needs \(3,"),
        (replace(MODEL, tied=False), TOKENS, r"params\['head'\]"),
        (replace(MODEL, dropout=0.1), TOKENS, "needs a key"),
    ],
)
def test_bad_calls(model, tokens, message):
    with pytest.raises(ValueError, match=message):
        model.run(plain_gpt2.random_weights(MODEL), {}, tokens, train=True)


@pytest.mark.parametrize(
    "option",
    [
        {"heads": 4},
        {"depth": 0},
        {"hidden": 0},
        {"tied": "no"},
        {"dropout": 1},
        {"buffer": 1},
        {"buffer": (-1, 0)},
        {"buffer": (2, 2)},
        {"t_final": 0},
        {"epsilon": 0},
    ],
)
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        replace(MODEL, **option)


def test_a_buffer_from_a_config_is_hashable():
    assert hash(replace(MODEL, buffer=[1, 1])) == hash(replace(MODEL, buffer=(1, 1)))


@pytest.mark.filterwarnings("error:Pipeline does not split")
def test_a_pipeline_splits_the_sequences():
    model = Transformer(7, 4, 2, 4, 3)
    tokens = np.arange(12).reshape(4, 3) % 7

    @jax.jit
    def gradients(key):
        params = model.init(key, (3,), jnp.float64)
        return [
            jax.grad(lambda p, s=s: score(model.run(p, {}, tokens, solver=s)[0]))(params)["layers"]
            for s in (lpjax.Pipeline(2, layer_mesh(2)), lpjax.Serial())
        ]

    for piped, serial in zip(*map(jax.tree.leaves, gradients(jax.random.key(0))), strict=True):
        np.testing.assert_allclose(piped, serial, atol=1e-10)
