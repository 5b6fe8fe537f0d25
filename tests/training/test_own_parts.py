"""The caller's own loss, metrics, batches, callbacks and optimisers."""

import csv
import dataclasses
import itertools
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import lpjax
from lpjax.data import Dataset, Examples
from lpjax.training import EarlyStopping, KeepBest, Run, evaluate, load_params, train

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 8, 3))
QUIET = {"progress": False}


@dataclasses.dataclass(frozen=True)
class Scale:
    def init(self, key, input_shape):
        return jnp.ones(3, float)

    def apply(self, params, x, **solvers):
        return params * (x["a"] + x["b"] if isinstance(x, dict) else x)

    def penalty(self, params, **weights):
        return 0.0


def fit(data=(X, Y), optimizer=None, steps=1, **options):
    return train(Scale(), data, optimizer or optax.sgd(0.1), steps=steps, **options, **QUIET)


def test_own_loss_and_metrics_on_pytrees(tmp_path):
    def loss(outputs, labels):
        return (labels["weight"] * jnp.abs(outputs - labels["y"])).mean()

    weight = RNG.uniform(size=(8, 1))
    data = {"a": X, "b": X}, {"y": Y, "weight": weight}
    options = {"loss": loss, "metrics": {"top": lambda y, _: y.max(1)}, "validation": data}
    params, (first,) = fit(data, run=Run(tmp_path), **options)
    np.testing.assert_allclose(params, 1 - 0.1 * (weight * np.sign(2 * X - Y) * 2 * X).sum(0) / 24)
    after = 2 * X * np.array(params)
    assert first.validation_loss == pytest.approx((weight * np.abs(after - Y)).mean())
    expected = {"top": 2 * X.max(1).mean(), "validation_top": after.max(1).mean()}
    assert first.metrics == pytest.approx(expected)

    options["metrics"] = {"low": lambda y, _: y.min()}
    _, history = fit(data, steps=3, run=Run(tmp_path, resume=True), **options)
    assert history[0].metrics == first.metrics
    with open(tmp_path / "metrics.csv") as file:
        rows = list(csv.DictReader(file))
    assert [bool(row["top"]) for row in rows] == [True, False, False]
    assert [bool(row["validation_low"]) for row in rows] == [False, False, True]
    assert float(rows[1]["low"]) == pytest.approx(after.min())


def test_a_mask_leaves_padding_out_of_the_loss_the_gradient_and_the_means():
    inputs, labels = RNG.normal(size=(4, 5, 3)), RNG.integers(3, size=(4, 5))
    mask = np.arange(5) < np.array([[1], [5], [2], [0]])
    padded = inputs, np.where(mask, labels, -100), mask
    found, plain = fit(padded), fit((inputs[mask], labels[mask]))
    np.testing.assert_allclose(found.params, plain.params)
    assert found.history[0][2:4] == pytest.approx(plain.history[0][2:4])

    def right(outputs, labels, mask):
        return ((outputs.argmax(-1) == labels) * mask).sum() / mask.sum()

    score = evaluate(Scale(), np.ones(3), padded, batch_size=1, metrics={"right": right})
    assert score == pytest.approx(plain.history[0][2:4])
    assert score.metrics["right"] == pytest.approx(score.accuracy)


def test_padding_in_the_validation_data_needs_no_output():
    examples = Examples(X, np.arange(8) % 3)
    padded = X, np.array([0, 1, 2, 0, 1, 2, 99, 99]), np.arange(8) < 6
    (record,) = fit(Dataset(examples, examples, 3), optax.sgd(0.0), validation=padded).history
    assert record.validation_accuracy == np.mean(X[:6].argmax(1) == padded[1][:6])


def numbered(start=0):
    """Batch n has the loss n² at a learning rate of zero."""
    return ((np.full((2, 3), float(n)), np.zeros((2, 3))) for n in itertools.count(start))


def read(data, steps, **options):
    return [round(r.loss**0.5) for r in fit(data, optax.sgd(0.0), steps, **options).history]


def test_a_loader_starts_again_and_an_iterator_ends_the_run(tmp_path):
    three = [list(batch) for batch in itertools.islice(numbered(), 3)]
    assert read(three, 5) == [0, 1, 2, 0, 1]
    with pytest.warns(UserWarning, match="ran out after 3 of 5 steps"):
        assert read(iter(three), 5, run=Run(tmp_path), validation=three) == [0, 1, 2]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["steps"], summary["validation_loss"]) == (3, pytest.approx(5 / 3))


def test_what_a_resumed_stream_goes_on_with(tmp_path):
    def resumed(data, steps):
        return read(data, steps, run=Run(tmp_path, resume=True))

    assert resumed(numbered(), 2) == [0, 1]
    assert resumed(numbered(), 3) == [0, 1, 2]
    assert resumed(numbered, 4) == [0, 1, 2, 3]
    with pytest.warns(UserWarning, match="none are skipped"):
        assert resumed(numbered(9), 5) == [0, 1, 2, 3, 9]


# From 1, the weights approach the labels' 2, and pass validation's 1.5 at the third step.
DRIFT = {"data": (np.ones((2, 3)), np.full((2, 3), 2.0)), "optimizer": optax.sgd(0.3)}
DRIFT |= {"validation": (np.ones((2, 3)), np.full((2, 3), 1.5)), "validate_every": 1}
BEST = np.full(3, 2 - 0.8**3)


@pytest.mark.parametrize("broken_at", [None, 4])
def test_early_stopping_returns_and_stores_the_best_weights(tmp_path, broken_at):
    options = DRIFT | {"callbacks": [EarlyStopping(3), KeepBest()]}
    if broken_at:
        fit(steps=broken_at, run=Run(tmp_path), **options)
    for _ in range(2):  # A run that has stopped stays so.
        params, history = fit(steps=50, run=Run(tmp_path, resume=True), **options)
        assert len(history) == 6
        np.testing.assert_allclose(params, BEST)
    np.testing.assert_allclose(lpjax.load_model(tmp_path, Scale())(np.ones((1, 3)))[0], BEST)
    np.testing.assert_allclose(load_params(tmp_path), 2 - 0.8**6)
    assert json.loads((tmp_path / "summary.json").read_text())["best"]["step"] == 3


def test_the_last_step_of_a_shorter_run_does_not_use_up_patience(tmp_path):
    options = DRIFT | {"validate_every": 3, "callbacks": [EarlyStopping(2)]}
    fit(steps=4, run=Run(tmp_path), **options)
    assert len(fit(steps=50, run=Run(tmp_path, resume=True), **options).history) == 9
    with pytest.warns(UserWarning, match="KeepBest chooses from step 10 on"):
        fit(steps=10, run=Run(tmp_path, resume=True), **options | {"callbacks": [KeepBest()]})


def test_a_loss_is_read_anew_in_each_call():
    @dataclasses.dataclass
    class Scaled:
        gain: float

        def __call__(self, outputs, labels):
            return self.gain * jnp.square(outputs - labels).mean()

    loss = Scaled(1.0)
    for loss.gain in (1.0, 100.0):
        (record,) = fit(optimizer=optax.sgd(0.0), loss=loss, validation=(X, Y)).history
        assert record.validation_loss == pytest.approx(loss.gain * np.square(X - Y).mean())


@pytest.mark.parametrize("source", ["data", "callback"])
def test_an_error_of_the_callers_costs_no_step(tmp_path, source):
    def batches():
        yield from [DRIFT["data"]] * 3
        raise KeyError

    def callback(now):
        if source == "callback" and now.record.step == 3:
            raise KeyError

    with pytest.raises(KeyError):
        fit(batches(), DRIFT["optimizer"], 9, callbacks=[callback], run=Run(tmp_path))
    np.testing.assert_allclose(load_params(tmp_path, 3), BEST)


def test_the_best_may_be_the_highest_of_a_metric_and_needs_no_folder():
    metrics = {"near": lambda y, labels: -jnp.abs(y - labels)}
    params, _ = fit(
        steps=6, metrics=metrics, callbacks=[KeepBest(metric="near", mode="max")], **DRIFT
    )
    np.testing.assert_allclose(params, BEST)


def test_a_callback_sees_each_step_and_may_end_the_run():
    kept, snapshots = [], []

    def callback(now):
        kept.append(now.params)
        snapshots.append(now)
        if now.record.step == 3:
            now.stop()

    _, history = fit(steps=9, callbacks=[callback], **DRIFT | {"validate_every": 100})
    np.testing.assert_allclose(kept, [np.full(3, 2 - 0.8**n) for n in (1, 2, 3)])
    assert [r.validation_loss for r in history] == [None, None, pytest.approx((BEST[0] - 1.5) ** 2)]
    with pytest.raises(RuntimeError, match="inside the callback"):
        _ = snapshots[0].params


OPTIMIZERS = {
    "plateau": lambda: optax.chain(optax.sgd(5.0), optax.contrib.reduce_on_plateau(patience=1)),
    "accumulating": lambda: optax.MultiSteps(optax.polyak_sgd(), 2),
    "lbfgs": optax.lbfgs,
    "sam": lambda: optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.1), opaque_mode=True),
    "lookahead": lambda: optax.lookahead(optax.sgd(0.1), 2, 0.5),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimisers_that_want_more_than_the_gradient(name):
    optimizer, params = OPTIMIZERS[name](), jnp.ones(3)

    def loss(params):
        return jnp.square(params * X - Y).mean()

    @jax.jit
    def step(params, state):
        if name == "lookahead":
            updates, state = optimizer.update(jax.grad(loss)(params.fast), state, params)
        elif name == "sam":
            grad_fn = lambda params, _: jax.grad(loss)(params)  # noqa: E731
            updates, state = optimizer.update(
                jax.grad(loss)(params), state, params, grad_fn=grad_fn
            )
        else:
            value, grad = jax.value_and_grad(loss)(params)
            updates, state = optimizer.update(
                grad, state, params, value=value, grad=grad, value_fn=loss
            )
        return optax.apply_updates(params, updates), state

    params = optax.LookaheadParams.init_synced(params) if name == "lookahead" else params
    state = optimizer.init(params)
    for _ in range(4):
        params, state = step(params, state)
    chex.assert_trees_all_close(
        fit(optimizer=optimizer, steps=4).params, getattr(params, "fast", params)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda y, labels: y - labels}, r"scalar.* shape \(8, 3\)"),
        ({"data": (X, Y, X > 0), "loss": lambda y, labels: 0}, r"take \(outputs, labels, mask\)"),
        ({"data": (X, Y, X > 0), "loss": lambda y, labels, power=2: 0}, "labels, mask"),
        ({"data": (X, np.arange(8))}, "3 outputs, but the labels need 8"),
        ({"validation": [X, Y], "steps": 10**6, "validate_every": 10**6}, "A batch must be"),
        ({"data": (X, {"y": Y})}, "give loss="),
        ({"data": (X, Y[:3])}, "examples on axis 0"),
        ({"data": [{"image": X}]}, r"pair .* keys \['image'\]"),
        ({"data": (X, np.array(["a"] * 8))}, "arrays of numbers"),
        ({"data": X}, "not ndarray"),
        ({"data": []}, "no batch"),
        ({"data": [(X, Y)], "batch_size": 2}, "batch_size has no effect"),
        ({"validation": iter([(X, Y)])}, "only once"),
        ({"metrics": {"=1": len}}, "cannot be named"),
        ({"callbacks": [EarlyStopping(1)]}, "no effect without validation"),
        ({"callbacks": [KeepBest]}, "callbacks must be a list"),
        ({"callbacks": [KeepBest(metric="accuracy")], "validation": (X, Y)}, r"only \['loss'\]"),
        ({"optimizer": optax.adam}, "optimizer must be"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(**options)
