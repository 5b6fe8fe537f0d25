"""The residual network against a plain loop."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from lpjax.layers import Classifier, Conv, ConvStep, Dense, DenseStep, ZeroPad
from lpjax.models import Model, ResNet
from lpjax.solvers import MGRIT, Serial, solve

KEY = jax.random.key(0)
DENSE = ResNet(ZeroPad(4), DenseStep(), Classifier(3), depth=9, t_final=2.0)
CONV = ResNet(Conv(2, stride=2, activation="tanh"), ConvStep(), Classifier(3), depth=9, t_final=1)


def plain_logits(model, params, x):
    u = model.opening.apply(params["opening"], x)
    dt = model.t_final / model.depth
    u, _ = lax.scan(lambda u, layer: (model.step.apply(layer, u, dt), None), u, params["layers"])
    return model.head.apply(params["head"], u)


@pytest.mark.parametrize(
    ("model", "input_shape", "options"),
    [(DENSE, (2,), {}), (CONV, (6, 5, 1), {"solver": MGRIT(factor=3, levels=2)})],
    ids=["dense-default", "conv-mgrit"],
)
def test_value_and_gradient_match_a_plain_loop(model, input_shape, options):
    params = jax.jit(lambda: model.init(KEY, input_shape, jnp.float64))()
    x = np.random.default_rng(0).normal(size=(4, *input_shape))

    def run(logits):
        loss = jax.value_and_grad(lambda params, x: jnp.sin(logits(params, x)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(loss)(params, x))

    found, expected = run(partial(model.apply, **options)), run(partial(plain_logits, model))
    for actual, desired in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, desired, rtol=0, atol=1e-10)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_dense_network_takes_images_and_keeps_their_dtype(dtype):
    model = dataclasses.replace(DENSE, opening=Dense(4, "tanh"))
    params = jax.eval_shape(lambda: model.init(KEY, (5, 5, 1), dtype))
    logits = jax.eval_shape(model.apply, params, np.ones((2, 5, 5, 1), dtype))
    penalty = jax.eval_shape(
        partial(model.penalty, tikhonov=np.float64(0.1), time_derivative=0.1), params
    )
    assert logits.shape == (2, 3)
    assert all(leaf.dtype == dtype for leaf in jax.tree.leaves((params, logits, penalty)))


@pytest.fixture(scope="module")
def params():
    return jax.jit(DENSE.init, static_argnums=1)(KEY, (2,))


def test_layers_are_drawn_independently(params):
    assert params["layers"]["w"].shape == (9, 4, 4)
    assert len(np.unique(params["layers"]["w"])) == 9 * 4 * 4


def test_the_given_solve_is_called_once_with_both_solvers(params):
    calls = []

    def spy(*args, **options):
        calls.append(options)
        return solve(*args, **options)

    options = {"solver": Serial(), "adjoint": MGRIT()}
    jax.eval_shape(partial(DENSE.apply, solve=spy, **options), params, np.ones((1, 2)))
    assert calls == [{"t_final": 2.0, **options}]


def test_penalty_weighs_both_terms(params):
    squares = sum(np.sum(np.square(leaf)) for leaf in jax.tree.leaves(params))
    changes = np.sum(np.diff(params["layers"]["w"], axis=0) ** 2) / (2 / 9) ** 2
    penalty = jax.jit(DENSE.penalty)(params, tikhonov=0.3, time_derivative=0.02)
    np.testing.assert_allclose(penalty, 0.3 * squares / 2 + 0.02 * changes / 2, rtol=1e-6)


def test_a_zero_weight_skips_its_term(params):
    assert DENSE.penalty(jax.tree.map(lambda leaf: np.full(leaf.shape, np.nan), params)) == 0


def test_equal_models_hash_alike():
    assert len({DENSE, dataclasses.replace(DENSE, step=DenseStep()), CONV}) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"depth": 0},
        {"depth": 4.0},
        {"t_final": 0},
        {"t_final": np.nan},
        {"t_final": "5"},
        {"step": DenseStep},
        {"opening": DenseStep()},
        {"head": 3},
    ],
    ids=str,
)
def test_bad_settings_are_named(change):
    with pytest.raises(ValueError, match=f"{next(iter(change))} must be"):
        dataclasses.replace(DENSE, **change)


def test_mismatches_are_named(params):
    with pytest.raises(ValueError, match=r"\['b'\] has shape \(9, 4\).*depth 8"):
        dataclasses.replace(DENSE, depth=8).apply(params, np.ones((1, 2)))
    with pytest.raises(ValueError, match=r"\(1, 5\) to 4 features"):
        DENSE.apply(params, np.ones((1, 5)))
    with pytest.raises(ValueError, match="tikhonov must be a finite number of at least 0"):
        DENSE.penalty(params, tikhonov=-1)


def test_it_is_a_model_without_state():
    assert isinstance(DENSE, Model)
    assert (DENSE.init_state((2,)), CONV.output_shape((6, 5, 1))) == ({}, (3,))
    params, x = jax.jit(lambda: DENSE.init(KEY, (2,), jnp.float64))(), np.eye(2)
    logits, state = jax.jit(partial(DENSE.run, train=True))(params, {}, x)
    assert state == {}
    np.testing.assert_allclose(logits, jax.jit(partial(plain_logits, DENSE))(params, x), rtol=1e-12)
