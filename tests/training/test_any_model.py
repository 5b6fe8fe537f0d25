"""The loop with statistics, random draws, tokens, values, and any number of solves."""

import dataclasses
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lpjax import MGRIT, Serial
from lpjax.data import Dataset, Examples
from lpjax.layers import Dense
from lpjax.models import Cost, Graph, Input, Node, Sequential
from lpjax.training import Predictor, Run, evaluate, load_state, train

RNG = np.random.default_rng(0)
INPUTS, TARGETS = RNG.normal(size=(2, 12, 3)).astype(np.float32)
VALUES = Dataset(*[Examples(INPUTS, TARGETS, "values")] * 2, 3)
QUIET = {"progress": False}


@dataclasses.dataclass(frozen=True)
class Linear:
    """A model with no solve, and only `init`, `apply` and `penalty`."""

    def init(self, key, input_shape):
        return {"w": jnp.eye(3)}

    def apply(self, params, x, **solvers):
        return x @ params["w"]

    def penalty(self, params, **weights):
        return 0.0


class Table(Linear):
    def apply(self, params, x, **solvers):
        return params["w"][x]  # Only integers can index.


class Counting(Linear):
    """It shifts its outputs by the steps since the last reset, and keeps its random draws."""

    def init_state(self, input_shape, dtype):
        return {"count": jnp.int32(0), "draws": jnp.zeros(5, dtype)}

    def run(self, params, state, x, *, train=False, key=None, **solvers):
        y = self.apply(params, x) + state["count"]
        if not train:
            return y, state
        draws = jnp.roll(state["draws"], 1).at[0].set(jax.random.uniform(key))
        return y, {"count": state["count"] + 1, "draws": draws}

    def reset_state(self, state):
        return {**state, "count": jnp.int32(0)}


class TwoSolves(Linear):
    def apply(self, params, x, *, solver, adjoint=None, solve=None):
        if solve is None:
            return x

        def step(w, u, dt):
            return u + dt * jnp.tanh(u @ w)

        stack = jnp.stack([params["w"]] * 16)
        x = solve(step, stack, x, t_final=4.0, solver=solver, adjoint=adjoint).final
        return solve(step, stack, x, t_final=1.0, solver=Serial()).final


def test_values_are_fitted_by_mean_squared_error():
    params, history = train(Linear(), VALUES, optax.sgd(0.1), steps=1, **QUIET)
    error = INPUTS.astype(float) - TARGETS
    expected = np.eye(3) - 0.1 * 2 * (INPUTS.T @ error) / error.size
    np.testing.assert_allclose(params["w"], expected, rtol=1e-12)
    (record,) = history
    assert record.loss == pytest.approx(np.mean(error**2), rel=1e-12)
    assert record.validation_loss == pytest.approx(np.mean((INPUTS @ expected - TARGETS) ** 2))
    assert record.accuracy is record.validation_accuracy is None
    assert (record.forward_cycles, record.adjoint_converged) == (0, True)


def test_outputs_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match=r"outputs have shape \(12, 3\), but the values"):
        evaluate(Linear(), {"w": np.eye(3)}, Examples(INPUTS, TARGETS[:, :1], "values"))


def test_tokens_are_scored_at_every_position():
    inputs, labels = RNG.integers(3, size=(2, 7, 4))
    tokens = Examples(inputs, labels, "tokens")
    _, (record,) = train(Table(), Dataset(tokens, tokens, 3), optax.sgd(0.0), steps=1, **QUIET)
    right = np.mean(inputs == labels)
    np.testing.assert_allclose([record.accuracy, record.validation_accuracy], right, rtol=1e-6)
    np.testing.assert_allclose([record.loss, record.validation_loss], np.log(np.e + 2) - right)


def test_statistics_are_carried_reset_returned_and_stored(tmp_path):
    options = {"steps": 5, "validate_every": 3, **QUIET}
    trained = train(Counting(), VALUES, optax.sgd(0.0), run=Run(tmp_path), **options)
    params, history = trained

    def loss(shift):
        return np.mean((INPUTS.astype(float) + shift - TARGETS) ** 2)

    np.testing.assert_allclose([r.loss for r in history], [*map(loss, (0, 1, 2, 0, 1))])
    np.testing.assert_allclose([history[i].validation_loss for i in (2, 4)], [loss(3), loss(2)])
    assert len(set(trained.state["draws"].tolist())) == 5
    chex.assert_trees_all_equal(load_state(tmp_path), trained.state)
    assert evaluate(Counting(), params, VALUES.validation, state=trained.state) == history[-1][-2:]
    with pytest.raises(ValueError, match="needs state="):
        evaluate(Counting(), params, VALUES.validation)

    state = pickle.loads(pickle.dumps(trained)).state
    again = train(Counting(), VALUES, optax.sgd(0.0), state=state, seed=1, **options)
    assert again.history[0].loss == pytest.approx(loss(2))
    assert not np.isin(again.state["draws"], trained.state["draws"]).any()


def test_diagnostics_are_the_worst_of_several_solves():
    solver = MGRIT(levels=2, max_iterations=1, rtol=0, on_failure="ignore")
    options = {"steps": 1, "solver": solver, "adjoint": Serial(), **QUIET}
    _, (record,) = train(TwoSolves(), VALUES, optax.sgd(0.1), **options)
    assert (record.forward_cycles, record.forward_converged) == (1, False)
    assert record.forward_residual > 0 == record.adjoint_residual


def test_frozen_weights_stay_fixed_under_weight_decay():
    model = Graph(Node("fixed", Dense(3), frozen=True), Node("free", Dense(3)))
    first = {name: {"w": np.eye(3), "b": np.ones(3)} for name in ("fixed", "free")}
    decay = optax.adamw(0.1, weight_decay=0.5)
    counts = {"steps": np.int64(2), "validate_every": np.int32(2)}
    params, _ = train(model, VALUES, decay, params=first, **counts, **QUIET)
    chex.assert_trees_all_equal(params["fixed"], first["fixed"])
    assert (params["free"]["w"] != first["free"]["w"]).all()


def test_a_graph_that_reads_the_labels_minimises_its_own_costs():
    fit = Cost(lambda y, t: jnp.abs(y - t).sum(-1), 2.0, {"worst": lambda y, t: (y - t).max(-1)})
    nodes = Input("x"), Input("t"), Node("out", Dense(3), "x"), Node("fit", fit, ("out", "t"))
    first = {"out": {"w": np.eye(3), "b": np.zeros(3)}}
    params, (record,) = train(Graph(*nodes), VALUES, optax.sgd(0.1), steps=1, params=first, **QUIET)
    error = INPUTS.astype(float) - TARGETS
    assert record.loss == pytest.approx(2 * np.abs(error).sum(1).mean())
    assert record.metrics["fit/worst"] == pytest.approx(error.max(1).mean())
    np.testing.assert_allclose(params["out"]["b"], -0.2 * np.sign(error).mean(0), atol=1e-12)
    outputs = INPUTS @ params["out"]["w"] + params["out"]["b"]
    np.testing.assert_allclose(Predictor(Graph(*nodes), params)(INPUTS), outputs)
    assert record.validation_loss == pytest.approx(2 * np.abs(outputs - TARGETS).sum(1).mean())


def test_costs_that_read_no_labels_are_added_to_the_loss():
    size = Node("=size", Cost(lambda y: jnp.square(y).sum(-1), 0.5), "out")
    first = {"out": {"w": np.eye(3), "b": np.zeros(3)}}
    model = Graph(Node("out", Dense(3)), size)
    _, (record,) = train(model, VALUES, optax.sgd(0.1), steps=1, params=first, **QUIET)
    own = np.square(INPUTS).sum(1).mean()
    assert record.loss == pytest.approx(np.square(INPUTS - TARGETS).mean() + own / 2)
    assert record.metrics["_size/loss"] == pytest.approx(own)


def test_outputs_may_be_more_than_the_labels_need_but_not_fewer():
    def fit(labels):
        examples = Examples(INPUTS, np.arange(12) % labels)
        return train(Linear(), Dataset(examples, examples, 5), optax.sgd(0.1), steps=1, **QUIET)

    assert np.isfinite(fit(2).history[0].loss)
    with pytest.raises(ValueError, match="has 3 outputs, but the labels need 5"):
        fit(5)


def test_models_that_would_not_train_as_meant_are_refused():
    tokens = Examples(*np.ones((2, 4, 3), int), "tokens")
    with pytest.raises(ValueError, match="does not take tokens"):
        train(Sequential(Dense(3)), Dataset(tokens, tokens, 3), optax.sgd(0.1), steps=1)
