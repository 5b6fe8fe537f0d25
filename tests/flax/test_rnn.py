import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import lpjax
import lpjax.flax
from lpjax.models.internal import AUTO
from tests.flax.common import F64, assert_close, filled, normal

KEY = jax.random.key(3)
X, LENGTHS = normal(3, 8, 2), np.array([8, 3, 5])
CHUNKS = lpjax.Chunks(2, on_failure="ignore")


def variables_of(model, *args, **kwargs):
    return filled(jax.eval_shape(lambda: model.init(KEY, *args, **kwargs)))


def score(tree):
    return sum(jnp.sin(x).sum() for x in jax.tree.leaves(tree))


def assert_like_linen(cell, x, variables=None, call=None, apply=None, solver=AUTO, **fields):
    ours, flax = lpjax.flax.RNN(cell, solver=solver, **fields), nn.RNN(cell, **fields)
    variables = variables or variables_of(flax, x)
    run = lambda model, v: model.apply(v, x, **(call or {}), **(apply or {}))  # noqa: E731
    found, expected = jax.jit(lambda v: (run(ours, v), run(flax, v)))(variables)
    assert_close(found, expected)
    return found


@pytest.fixture
def scans(monkeypatch):
    """The arguments of every call of `lpjax.scan`."""
    calls, scan = [], lpjax.scan

    def noting(*args, **options):
        calls.append((args, options))
        return scan(*args, **options)

    monkeypatch.setattr(lpjax, "scan", noting)
    return calls


class Tagger(nn.Module):
    rnn: type

    @nn.compact
    def __call__(self, x):
        rnns = [self.rnn(cell(2, **F64)) for cell in (nn.OptimizedLSTMCell, nn.GRUCell)]
        return nn.Bidirectional(*rnns)(x, seq_lengths=LENGTHS, return_carry=True)


def test_a_padded_bidirectional_network_has_the_values_and_gradients_of_flax():
    variables = variables_of(Tagger(nn.RNN), X)

    def evaluate(rnn):
        loss = lambda v, x: (score(y := Tagger(rnn).apply(v, x)), y)  # noqa: E731
        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(variables, X)

    assert_close(evaluate(functools.partial(lpjax.flax.RNN, solver=CHUNKS)), evaluate(nn.RNN))


class Noisy(nn.RNNCellBase):
    """It draws, sows and counts, wherever the RNN lets it."""

    num_feature_axes = 1

    def initialize_carry(self, key, shape):
        return jax.random.uniform(key, shape)

    @nn.compact
    def __call__(self, h, x):
        h = jnp.tanh(self.param("w", nn.initializers.uniform(1), (2,)) * h + x)
        self.sow("intermediates", "h", h)
        if self.has_variable("totals", "sum"):
            self.put_variable("totals", "sum", self.get_variable("totals", "sum") + h.sum())
        if self.is_mutable_collection("masks") and not self.is_initializing():
            h *= self.variable("masks", "mask", jax.random.uniform, self.make_rng("dropout")).value
        return nn.Dropout(0.3, deterministic=not self.has_rng("dropout"))(h), {"y": 2 * h}


def test_init_draws_the_same_under_the_same_names():
    def init(rnn):
        class Model(nn.Module):
            @nn.compact
            def __call__(self, x):
                return rnn(Noisy(parent=None))(x)

        return Model().init_with_output(KEY, X)

    found, expected = jax.jit(lambda: (init(lpjax.flax.RNN), init(nn.RNN)))()
    assert_close(found, expected)
    assert list(found[1]["params"]) == ["RNN_0"]


@pytest.mark.parametrize(
    ("cell", "x", "fields", "call"),
    [
        (nn.LSTMCell(2, **F64), X, {"reverse": True}, {"seq_lengths": np.array([0, 3, 9])}),
        (nn.MGUCell(2, **F64), normal(8, 3, 2), {"time_major": True}, {"seq_lengths": LENGTHS}),
        (nn.SimpleCell(2, **F64), normal(2, 3, 8, 2), {"reverse": True, "keep_order": True}, {}),
        (nn.SimpleCell(2, **F64), X[0], {"reverse": True}, {"reverse": False, "seq_lengths": 3}),
        (nn.SimpleCell(2, **F64), X[:, :0], {}, {"initial_carry": normal(3, 2)}),
        (nn.ConvLSTMCell(1, (2,), **F64), normal(2, 4, 3, 1), {"unroll": 2}, {}),
    ],
)
def test_cells_and_arguments(cell, x, fields, call):
    assert_like_linen(cell, x, call=call, return_carry=True, **fields)


def test_lengths_with_several_batch_axes():
    cell, x = nn.SimpleCell(2, **F64), normal(2, 2, 4, 2)
    variables, lengths = variables_of(nn.RNN(cell), x), np.array([[4, 1], [2, 3]])
    run = lambda rnn, x, n: rnn(cell, return_carry=True).apply(variables, x, seq_lengths=n)  # noqa: E731
    # Flax's own choice of the last carry serves only one batch axis.
    expected = jax.jit(jax.vmap(functools.partial(run, nn.RNN)))(x, lengths)
    assert_close(jax.jit(functools.partial(run, lpjax.flax.RNN))(x, lengths), expected)


@pytest.mark.parametrize("by_step", [True, False])
def test_a_cell_that_draws_sows_and_carries_variables(by_step):
    variables = variables_of(nn.RNN(Noisy()), X) | {"totals": {"cell": {"sum": np.float64(1)}}}
    _, written = assert_like_linen(
        Noisy(),
        X,
        variables,
        call={"init_key": KEY},
        apply={"rngs": {"dropout": KEY}, "mutable": True},
        solver=CHUNKS if by_step else AUTO,
        split_rngs={"params": False, "dropout": by_step},
        variable_axes={"intermediates": 1} if by_step else {},
        variable_broadcast="params" if by_step else ["params", "masks"],
        variable_carry="totals",
    )
    assert written.keys() == {"params", "totals", "intermediates" if by_step else "masks"}
    assert written["totals"]["cell"]["sum"] != 1


def test_mistakes_are_named():
    variables = variables_of(nn.RNN(Noisy()), X)
    rnn = lpjax.flax.RNN(Noisy(), variable_broadcast=True, split_rngs={"dropout": True})
    with pytest.raises(ValueError, match=r"All steps share variables\['masks'\]"):
        jax.eval_shape(lambda: rnn.apply(variables, X, rngs={"dropout": KEY}, mutable="masks"))
    with pytest.raises(ValueError, match="needs an axis of time"):
        rnn.apply(variables, X[0, 0])
    with pytest.raises(TypeError, match="solver must be a solver"):
        jax.eval_shape(lpjax.flax.RNN(Noisy(), solver="chunks").apply, variables, X)


def test_a_coarse_step_gets_the_input_and_the_carry():
    seen = []

    def coarse(x, h, dt):
        seen.append((x.shape, h.shape))
        return 0 * h

    solver = lpjax.MGRIT(2, levels=2, coarse=coarse, on_failure="ignore")
    assert_like_linen(nn.SimpleCell(4, **F64), X, solver=solver)
    assert set(seen) == {((3, 2), (3, 4))}


def operations(f, init, xs, *_):
    """The sizes of what a body reads and returns, and its work."""
    jaxpr = jax.make_jaxpr(f)(init, jax.tree.map(lambda x: x[0], xs))
    shapes = [[x.shape for x in avals] for avals in (jaxpr.in_avals, jaxpr.out_avals)]
    return shapes, [equation.primitive.name for equation in jaxpr.eqns]


def test_the_solver_gets_the_bare_cell_and_the_default_itself(scans):
    cell, h, xs = nn.GRUCell(4, **F64), normal(3, 4), X.swapaxes(0, 1)
    weights = filled(jax.eval_shape(cell.init, KEY, h, xs[0]))
    bare = operations(functools.partial(cell.apply, weights), h, xs)
    found = []

    def trace():
        rnn = lpjax.flax.RNN(cell, return_carry=True)
        rnn.apply({"params": {"cell": weights["params"]}}, X, seq_lengths=LENGTHS)
        found.append(operations(*scans[-1][0]))
        shared = {"variable_broadcast": "params", "split_rngs": {"params": False}}
        lpjax.flax.scan(nn.GRUCell, **shared)(4, **F64).apply(weights, h, xs)
        found.append(operations(*scans[-1][0]))

    jax.eval_shape(trace)
    assert found == [bare, bare]
    assert [options["solver"] is AUTO for _, options in scans] == [True, True]


class NnxNoisy(nnx.RNNCellBase):
    num_feature_axes = 1

    def __init__(self, sows=False):
        self.w, self.total = nnx.Param(jnp.array([0.3, -0.4])), nnx.BatchStat(jnp.ones(()))
        self.dropout, self.sows = nnx.Dropout(0.3, rngs=nnx.Rngs(dropout=1)), sows

    def initialize_carry(self, shape, rngs):
        return jax.random.uniform(rngs(), shape)

    def __call__(self, h, x):
        h = jnp.tanh(self.w * h + x)
        self.total[...] += h.sum()
        if self.sows:
            self.sow(nnx.Intermediate, "h", h)
        return self.dropout(h), 2 * h


def nnx_lstm():
    shapes = nnx.eval_shape(lambda: nnx.LSTMCell(2, 2, rngs=nnx.Rngs(0), **F64))
    graph, state = nnx.split(shapes)
    return nnx.merge(graph, jax.tree.map(jnp.asarray, filled(state)))


def test_nnx_has_the_values_gradients_and_state_of_flax():
    def evaluate(rnn):
        model = nnx.Bidirectional(rnn(nnx_lstm()), rnn(NnxNoisy()), return_carry=True)
        loss = lambda model: (score(y := model(X, seq_lengths=LENGTHS)), y)  # noqa: E731
        return nnx.jit(nnx.grad(loss, has_aux=True))(model), nnx.state(model)

    assert_close(evaluate(functools.partial(lpjax.flax.RNN, solver=CHUNKS)), evaluate(nnx.RNN))


def test_nnx_state_axes_and_broadcast_streams():
    def evaluate(rnn):
        axes = nnx.StateAxes({nnx.Intermediate: 1, nnx.Param: None, ...: nnx.Carry})
        model = rnn(NnxNoisy(sows=True), state_axes=axes, broadcast_rngs="dropout")
        call = lambda model: model(X, time_major=True, rngs=nnx.Rngs(5))  # noqa: E731
        return nnx.jit(nnx.capture(call, nnx.Intermediate))(model), nnx.state(model)

    found = evaluate(lpjax.flax.RNN)
    assert_close(found, evaluate(nnx.RNN))
    assert [x.shape for x in jax.tree.leaves(found[0][1])] == [(8, 3, 2)]


def test_nnx_carries_no_weights(scans):
    model = lpjax.flax.RNN(nnx_lstm())
    assert isinstance(model, nnx.RNN)
    nnx.eval_shape(lambda model: model(X), model)
    (((_, carry, xs, _), options),) = scans
    assert [x.shape for x in jax.tree.leaves((carry, xs))] == [(3, 2), (3, 2), (8, 3, 2)]
    assert options["solver"] is AUTO
