from dataclasses import replace

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lpjax
from lpjax.models import GRU, Model, gru

HIDDEN = 3
INPUTS = np.random.default_rng(0).normal(size=(2, 256, 2))
H0 = np.random.default_rng(1).uniform(-1, 1, (2, HIDDEN))


def random_weights(model):
    rng = np.random.default_rng(2)
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), INPUTS.shape[1:]))
    return jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape), shapes)


MODEL = GRU(HIDDEN, classes=4, layers=2)
PARAMS = random_weights(MODEL)
CELL = PARAMS["cells"][0]


def by_flax(params, inputs, h0):
    weights = {}
    for side, p in ("i", params["input"]), ("h", params["hidden"]):
        for gate, w, b in zip("rzn", jnp.split(p["w"], 3, 1), jnp.split(p["b"], 3), strict=True):
            weights[side + gate] = {"kernel": w, "bias": b}
    for gate in "rz":  # Flax keeps one bias where two are only ever added.
        weights["i" + gate]["bias"] += weights["h" + gate].pop("bias")
    cell = nn.GRUCell(HIDDEN, param_dtype=float)
    _, states = jax.lax.scan(
        lambda h, x: cell.apply({"params": weights}, h, x), h0, inputs.swapaxes(0, 1)
    )
    return states.swapaxes(0, 1)


def implicit_by_numpy(params, inputs):
    h, states = np.zeros((len(inputs), HIDDEN)), []
    for x in inputs.swapaxes(0, 1):
        given = np.split(x @ params["input"]["w"] + params["input"]["b"], 3, 1)
        own = np.split(h @ params["hidden"]["w"] + params["hidden"]["b"], 3, 1)
        r, z = (1 / (1 + np.exp(-given[gate] - own[gate])) for gate in (0, 1))
        h = (h + (1 - z) * np.tanh(given[2] + r * own[2])) / (1 + (1 - z))
        states.append(h)
    return np.stack(states, 1)


def test_mgrit_alone_gives_the_states_and_gradients_of_flax():
    options = {"factor": 2, "levels": 2, "coarse": "mean", "max_iterations": 128}
    solver = lpjax.MGRIT(**options, rtol=1e-12, on_failure="ignore")
    arguments = CELL, INPUTS, H0

    def loss(arguments, solve):
        states = gru(*arguments, solver=solver, solve=solve)
        return jnp.sin(states).sum(), states

    def flax_loss(arguments):
        states = by_flax(*arguments)
        return jnp.sin(states).sum(), states

    result = jax.jit(lpjax.value_and_grad(loss, has_aux=True))(arguments)
    expected = jax.jit(jax.grad(flax_loss, has_aux=True))(arguments)
    chex.assert_trees_all_close((result.grad, result.aux), expected, atol=1e-9, rtol=0)
    for solution in (*result.forward, *result.adjoint):
        assert solution.converged and 1 < solution.iterations < 128  # the intervals


@pytest.mark.parametrize("pool", ["last", "mean"])
def test_an_implicit_classifier_is_that_of_numpy(pool):
    model = replace(MODEL, implicit=True, pool=pool)
    states = implicit_by_numpy(PARAMS["cells"][1], implicit_by_numpy(CELL, INPUTS))
    pooled = states[:, -1] if pool == "last" else states.mean(1)
    logits, _ = jax.jit(model.run)(PARAMS, {}, INPUTS)
    np.testing.assert_allclose(logits, pooled @ PARAMS["head"]["w"] + PARAMS["head"]["b"])
    assert isinstance(model, Model) and model.output_shape((256, 2)) == logits.shape[1:]


def test_a_language_model_in_chunks_has_the_logits_and_gradients_of_flax():
    model = GRU(HIDDEN, 5, pool=None, vocabulary=5)
    tokens = np.random.default_rng(3).integers(5, size=(2, 256))
    params = model.init(jax.random.key(0), (256,), float)

    def ours(params):
        return model.run(params, {}, tokens, solver=lpjax.Chunks(4, on_failure="raise"))[0]

    def plain(params):
        states = by_flax(params["cells"][0], params["embedding"]["w"][tokens], 0 * H0)
        return states @ params["head"]["w"] + params["head"]["b"]

    def results(logits):
        return logits(params), jax.grad(lambda p: jnp.sin(logits(p)).sum())(params)

    chex.assert_trees_all_close(*jax.jit(lambda: (results(ours), results(plain)))(), atol=1e-9)
    assert model.output_shape((256,)) == (256, 5)
    with pytest.raises(ValueError, match="from 0 to 4, got 5"):
        model.run(params, {}, tokens + 1)
    with pytest.raises(ValueError, match="integer tokens"):
        model.run(params, {}, INPUTS)


def test_implicit_coarse_steps_stay_bounded_where_explicit_ones_blow_up():
    def states(implicit, cycles):
        solver = lpjax.MGRIT(
            factor=8, levels=2, coarse="mean", max_iterations=cycles, rtol=0, on_failure="ignore"
        )
        run = jax.jit(lambda x: gru(CELL, x, implicit=implicit, solver=solver))
        return np.asarray(run(INPUTS))

    assert np.abs(states(False, 0)).max() > 100  # Exact states stay within 1.
    assert np.abs(states(True, 0)).max() <= 1
    exact = implicit_by_numpy(CELL, INPUTS)
    np.testing.assert_allclose(states(True, 16), exact, atol=1e-2)  # of 32 intervals


def test_results_have_the_dtype_of_the_inputs():
    result = jax.eval_shape(lambda x: gru(CELL, x, H0), INPUTS.astype(np.float32))
    assert (result.shape, result.dtype) == ((2, 256, HIDDEN), np.float32)


def test_only_the_size_of_the_weights_is_penalised():
    size = sum((x**2).sum() for x in jax.tree.leaves(PARAMS)) / 2
    penalty = jax.jit(lambda p: MODEL.penalty(p, tikhonov=2.0, time_derivative=3.0))(PARAMS)
    assert penalty == pytest.approx(2 * size)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gru(CELL, INPUTS[0]), r"\(batch, steps, features\)"),
        (lambda: gru(CELL, INPUTS.astype(int)), "floating-point"),
        (lambda: gru(CELL, INPUTS[..., :1]), "for 1 features"),
        (lambda: gru(PARAMS, INPUTS), "params needs the shapes"),
        (lambda: gru(CELL, INPUTS, H0[0]), "h0 needs"),
        (lambda: GRU(HIDDEN, 4).run(PARAMS, {}, INPUTS), "2 cells, but layers=1"),
        (lambda: MODEL.output_shape((64,)), r"\(steps, features\)"),
        (lambda: GRU(3, 4, vocabulary=4).output_shape((64, 2)), r"\(steps,\)"),
        (lambda: GRU(3, 4, vocabulary=0), "vocabulary"),
        (lambda: GRU(0, 4), "hidden"),
        (lambda: GRU(3, 4, pool="max"), "unknown pool"),
        (lambda: GRU(3, 4, implicit="no"), "implicit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
