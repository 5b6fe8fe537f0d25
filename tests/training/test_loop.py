from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, PartitionSpec

from lpjax import MGRIT, Serial
from lpjax.training import evaluate, train
from lpjax.training._placement import Placement
from lpjax.training._state import Start


def mesh_of(count):
    return Mesh(np.array(jax.devices()[:count]), ("layers",))


def weights(model):
    return model.init(jax.random.key(1), (2,), jnp.float64)


def cycles(count, **options):
    return MGRIT(levels=2, max_iterations=count, rtol=0, on_failure="ignore", **options)


def test_steps_equal_plain_gradient_descent(model, dataset):
    penalties = {"tikhonov": 0.01, "time_derivative": 0.02}

    @jax.jit
    @jax.value_and_grad
    def loss(params):
        logits = model.apply(params, dataset.train.inputs.astype(float), solver=Serial())
        entropy = optax.softmax_cross_entropy_with_integer_labels(logits, dataset.train.labels)
        return entropy.mean() + model.penalty(params, **penalties)

    start = expected = weights(model)
    losses = []
    for _ in range(3):
        value, grad = loss(expected)
        expected = jax.tree.map(lambda p, g: p - 0.1 * g, expected, grad)
        losses.append(value)

    params, history = train(model, dataset, optax.sgd(0.1), steps=3, params=start, **penalties)
    chex.assert_trees_all_close(params, expected, rtol=0, atol=1e-10)
    np.testing.assert_allclose([record.loss for record in history], losses, rtol=1e-10)


def test_history_reports_each_solve_and_validation(model, dataset, capsys):
    options = {"solver": cycles(1), "adjoint": cycles(2), "validate_every": 2}
    params, history = train(model, dataset, optax.adam(0.01), steps=5, **options)
    assert [record.step for record in history] == [1, 2, 3, 4, 5]
    assert [r.step for r in history if r.validation_accuracy is not None] == [2, 4, 5]
    for record in history:
        assert (record.forward_cycles, record.adjoint_cycles) == (1, 2)
        assert record.forward_residual > 0 and not record.forward_converged
    assert history[-1][-2:] == evaluate(model, params, dataset.validation)
    assert "cycles 1/2" in capsys.readouterr().err


def test_seed_decides_the_run(model, dataset):
    def losses(seed):
        _, history = train(model, dataset, optax.sgd(0.1), steps=3, batch_size=8, seed=seed)
        return [record.loss for record in history]

    assert losses(0) == losses(0) != losses(1)


def test_warm_starts_continue_both_iterations(model, dataset):
    solver, frozen = cycles(1, coarse="inject"), optax.sgd(0.0)
    options = {"solver": solver, "params": weights(model), "warm_start": True}
    _, history = train(model, dataset, frozen, steps=20, **options)
    # Eight intervals are exact after eight cycles, and eight more make the adjoint exact.
    assert history[-1].forward_residual < 1e-12 < history[0].forward_residual
    assert history[-1].adjoint_residual < 1e-12 < history[0].adjoint_residual


@pytest.mark.parametrize(("devices", "warm_start"), [(1, False), (2, True)])
def test_later_steps_compile_nothing(model, dataset, caplog, devices, warm_start):
    solver = cycles(1, mesh=mesh_of(devices) if devices > 1 else None)
    options = {"solver": solver, "warm_start": warm_start, "validate_every": 2}
    with jax.log_compiles():
        train(model, dataset, optax.adam(0.01), steps=6, batch_size=16, **options)
    assert caplog.text.count("Compiling jit(update)") == 1 + warm_start


@pytest.mark.parametrize(
    ("depth", "mesh", "layers_per_device"),
    [(32, jax.make_mesh((2,), ("layers",)), 16), (7, mesh_of(3), 7)],
)
def test_devices_share_the_layers_and_change_no_result(
    model, dataset, depth, mesh, layers_per_device
):
    model = replace(model, depth=depth)
    options = {"steps": 2, "params": weights(model)}
    expected, _ = train(model, dataset, optax.sgd(0.1), solver=Serial(), **options)
    params, _ = train(model, dataset, optax.sgd(0.1), solver=MGRIT(mesh=mesh), **options)
    chex.assert_trees_all_close(*jax.device_get((params, expected)), rtol=0, atol=1e-10)
    for leaf in jax.tree.leaves(params["layers"]):
        assert [len(s.data) for s in leaf.addressable_shards] == [layers_per_device] * mesh.size


def test_optimiser_state_is_sharded_like_the_weights(model):
    model = replace(model, depth=4)  # As long as the other weights, which must not be split.
    state = Start(model, optax.adam(0.01), (2,)).build(Placement.of(MGRIT(mesh=mesh_of(2))))
    for tree in (state.params, state.opt_state[0].mu, state.opt_state[0].nu):
        for name, part in tree.items():
            expected = PartitionSpec("layers") if name == "layers" else PartitionSpec()
            assert {leaf.sharding.spec for leaf in jax.tree.leaves(part)} == {expected}


def test_evaluate_weighs_a_ragged_last_batch_correctly(model, dataset):
    params, inputs, labels = weights(model), dataset.validation.inputs, dataset.validation.labels
    logits = model.apply(params, inputs.astype(float), solver=Serial())
    score = evaluate(model, params, dataset.validation, batch_size=10)
    assert score.accuracy == np.mean(np.argmax(logits, axis=1) == np.asarray(labels), dtype=float)
    entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    assert score.loss == pytest.approx(float(entropy.mean()), rel=1e-12)


@pytest.mark.parametrize(
    "bad",
    [
        {"steps": 0},
        {"steps": 1e1},
        {"validate_every": 0},
        {"validate_every": 1.5},
        {"tikhonov": -1.0},
    ],
)
def test_bad_option_is_named(model, dataset, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        train(model, dataset, optax.sgd(0.1), **{"steps": 1, **bad})
