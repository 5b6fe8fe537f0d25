"""Flax and Equinox modules train as they do in a plain loop, and their solves are the run's."""

import subprocess
import sys

import chex
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import lpjax
import lpjax.flax
from lpjax import MGRIT, Serial
from lpjax.training import Predictor, Run, evaluate, find_stacks, nested_iteration, refine, train
from tests.solvers.problems import layer_mesh

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 3)).astype(np.float32)
DATA = X, np.arange(6) % 3
ONE_CYCLE = MGRIT(levels=2, max_iterations=1, rtol=0, on_failure="ignore")
SGD = optax.sgd(0.1)
QUIET = {"progress": False}


def entropy(outputs):
    return optax.softmax_cross_entropy_with_integer_labels(outputs, DATA[1]).mean()


def descended(params, grad):
    return jax.tree.map(lambda w, g: w - 0.1 * g, params, grad)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x + nn.tanh(nn.Dense(3)(x))


class Deep(nn.Module):
    depth: int = 16
    solver: object = None

    @nn.compact
    def __call__(self, x):
        own = {} if self.solver is None else {"solver": self.solver}
        axes = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}
        stack = lpjax.flax.scan(Block, length=self.depth, t_final=2.0, **axes, **own)
        return nn.Dense(3, name="layers")(stack(name="blocks")(x))


class LinenNoisy(nn.Module):
    @nn.compact
    def __call__(self, x, scale, train: bool):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(x * scale)
        return nn.Dropout(0.5, deterministic=not train)(nn.Dense(3)(x))


class NnxNoisy(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(3, momentum=0.5, rngs=rngs)
        self.blocks = lpjax.flax.Stack([nnx.Linear(3, 3, rngs=rngs) for _ in range(2)])
        self.drop = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.drop(self.blocks(self.norm(x)))


class EquinoxNoisy(eqx.Module):
    norm: eqx.nn.BatchNorm
    linear: eqx.nn.Linear
    drop: eqx.nn.Dropout

    def __init__(self, keep):
        self.norm = eqx.nn.BatchNorm(3, "examples", momentum=0.5, mode="batch")
        self.linear = eqx.nn.Linear(3, 3, key=jax.random.key(0))
        self.drop = eqx.nn.Dropout(1 - keep)

    def __call__(self, x, state, *, key):
        x, state = self.norm(x, state)
        return self.drop(self.linear(x), key=key), state


def test_a_solve_inside_a_module_takes_the_solver_of_the_run():
    first = jax.jit(Deep().init)(jax.random.key(0), X)["params"]
    options = {"steps": 1, "params": first, **QUIET}
    _, (record,) = train(Deep(), DATA, SGD, solver=ONE_CYCLE, adjoint=Serial(), **options)
    named = Deep(solver=ONE_CYCLE)
    expected = jax.jit(lambda: entropy(named.apply({"params": first}, X)))()
    assert record.loss == pytest.approx(float(expected), 1e-6)
    assert (record.forward_cycles, record.forward_converged, record.adjoint_cycles) == (1, False, 0)

    _, (record,) = train(named, DATA, SGD, **options)
    assert (record.forward_cycles, record.adjoint_cycles) == (1, 1)
    for solver in (MGRIT(), Serial()):
        with pytest.raises(ValueError, match=r"no effect, because every solve .* names its own"):
            train(named, DATA, SGD, solver=solver, **options)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"solver": MGRIT()}, r"solver=MGRIT.* makes no solve"),
        ({"adjoint": MGRIT()}, r"adjoint=MGRIT.* makes no solve"),
        ({"solver": Serial(recompute=True)}, "makes no solve"),
        ({"solver": lpjax.Auto(layer_mesh(2))}, "makes no solve"),
        ({"warm_start": True}, "warm_start has no effect"),
        ({"time_derivative": 1.0}, "time_derivative has no effect"),
    ],
)
def test_options_without_effect_are_refused(option, message):
    with pytest.raises(ValueError, match=message):
        train(nn.Dense(3), DATA, SGD, steps=1, **option, **QUIET)


def test_stacks_are_the_arrays_that_solves_step_through():
    stacks = find_stacks(Deep(), X)
    assert stacks == {"blocks/Dense_0/kernel", "blocks/Dense_0/bias"}
    first = jax.jit(Deep().init)(jax.random.key(0), X)["params"]
    deeper = jax.eval_shape(Deep(32).init, jax.random.key(0), X)["params"]
    chex.assert_trees_all_equal_shapes(refine(first, stacks=stacks), deeper)

    options = {"steps": 1, "params": first, "time_derivative": 1e-3, **QUIET}
    params, (record,) = train(Deep(), DATA, SGD, solver=Serial(mesh=layer_mesh(2)), **options)
    assert params["blocks"]["Dense_0"]["kernel"].sharding.spec == jax.P("layers")
    assert params["layers"]["kernel"].sharding.spec == jax.P()
    changes = np.diff(first["blocks"]["Dense_0"]["kernel"], axis=0) / (2.0 / 16)
    plain = evaluate(Deep(), first, DATA).loss
    assert record.loss == pytest.approx(plain + 1e-3 * np.square(changes).sum() / 2, 1e-5)


def test_a_linen_module_grows_by_nested_iteration():
    trained = nested_iteration(Deep, DATA, optax.sgd(0.0), depths=(2, 4), steps=1, **QUIET)
    kernels = trained.params["blocks"]["Dense_0"]["kernel"]
    assert len(kernels) == 4
    np.testing.assert_array_equal(kernels[::2], kernels[1::2])


def test_linen_statistics_dropout_and_named_inputs():
    data = {"x": X, "scale": np.full((6, 1), 2, np.float32)}, DATA[1]
    trained = train(LinenNoisy(), data, optax.sgd(0.0), steps=2, validation=data, **QUIET)
    mean = trained.state["batch_stats"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(mean, 0.75 * 2 * X.mean(0), 1e-5)
    assert trained.history[0].loss != trained.history[1].loss  # Only the draws differ.
    outputs = LinenNoisy().apply(
        {"params": trained.params, **trained.state}, **data[0], train=False
    )
    assert trained.history[-1].validation_loss == pytest.approx(float(entropy(outputs)), 1e-5)


def test_an_nnx_module_trains_as_in_its_own_loop_and_is_left_unchanged(tmp_path):
    model = NnxNoisy(nnx.Rngs(0))
    before = jax.tree.map(np.array, nnx.state(model, nnx.Param))
    train(model, DATA, SGD, steps=1, run=Run(tmp_path), **QUIET)
    trained = train(model, DATA, SGD, steps=2, run=Run(tmp_path, resume=True), **QUIET)
    chex.assert_trees_all_equal(nnx.state(model, nnx.Param), before)

    own = nnx.clone(model)
    gradient = nnx.jit(nnx.grad(lambda model: entropy(model(X))))
    for _ in range(2):
        nnx.update(own, descended(nnx.state(own, nnx.Param), gradient(own)))
    nnx.update(model, trained.params, trained.state)
    arrays = nnx.Not(nnx.RngKey)
    chex.assert_trees_all_close(nnx.state(model, arrays), nnx.state(own, arrays), atol=1e-6)
    own.eval()
    np.testing.assert_allclose(lpjax.load_model(tmp_path, model)(X), own(X), atol=1e-5)


def test_an_equinox_module_trains_as_in_its_own_loop(tmp_path):
    model, state = eqx.nn.make_with_state(EquinoxNoisy)(keep=1.0)
    with pytest.raises(ValueError, match="make_with_state returned with it as state="):
        train(model, DATA, SGD, steps=1, **QUIET)
    trained = train(model, DATA, SGD, steps=1, state=state, run=Run(tmp_path), **QUIET)

    def run(model, state):
        one = lambda x: model(x, state, key=jax.random.key(0))  # noqa: E731
        return jax.vmap(one, out_axes=(0, None), axis_name="examples")(X.astype(float))

    def loss(model, state):
        outputs, state = run(model, state)
        return entropy(outputs), state

    grad, after = eqx.filter_jit(eqx.filter_grad(loss, has_aux=True))(model, state)
    expected = descended(eqx.filter(model, eqx.is_inexact_array), grad)
    chex.assert_trees_all_close(
        *map(jax.tree.leaves, ((trained[0], trained.state), (expected, after)))
    )
    outputs, _ = run(eqx.nn.inference_mode(eqx.combine(expected, model)), after)
    np.testing.assert_allclose(lpjax.load_model(tmp_path, model, state=state)(X), outputs)

    _, history = train(EquinoxNoisy(0.5), DATA, optax.sgd(0.0), steps=2, **QUIET)
    assert history[0].loss != history[1].loss


def test_an_optional_key_is_none_in_evaluation():
    class Jitter(eqx.Module):
        def __call__(self, x, key=None):
            return x if key is None else x + jax.random.normal(key, x.shape)

    np.testing.assert_array_equal(Predictor(Jitter(), Jitter())(X), X)


def test_linen_variables_come_from_one_init():
    class Anchored(nn.Module):
        @nn.compact
        def __call__(self, x):
            w = self.param("w", nn.initializers.normal(), (3,))
            return x * w + self.variable("anchors", "w", lambda: w).value

    trained = train(Anchored(), DATA, optax.sgd(0.0), steps=1, seed=3, **QUIET)
    np.testing.assert_array_equal(trained.state["anchors"]["w"], trained.params["w"])


def test_bfloat16_passes_update_float32_weights():
    seen = []

    class Noting(nn.Module):
        @nn.compact
        def __call__(self, x):
            seen.append((y := nn.Dense(3)(x)).dtype)
            return y

    full = train(Noting(), DATA, SGD, steps=2, **QUIET)
    half = train(Noting(), DATA, SGD, steps=2, compute_dtype=jnp.bfloat16, **QUIET)
    assert seen[-1] == jnp.bfloat16
    chex.assert_trees_all_equal_dtypes(half.params, full.params)
    chex.assert_trees_all_close(half.params, full.params, atol=5e-3)


def test_an_exported_model_runs_without_lpjax(tmp_path):
    params = jax.jit(Deep().init)(jax.random.key(0), X)["params"]
    with pytest.raises(ValueError, match=r"do not fit this model: blocks/Dense_0/bias"):
        Predictor(Deep(8), params)(X)
    Predictor(Deep(), params).export(tmp_path / "model", X[:2])
    np.save(tmp_path / "x.npy", X)
    script = (
        "import sys, jax, numpy; sys.modules['lpjax'] = sys.modules['flax'] = None\n"
        "model = jax.export.deserialize(bytearray(open('model', 'rb').read()))\n"
        "numpy.save('y.npy', model.call(numpy.load('x.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = jax.jit(Deep().apply)({"params": params}, X)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)
