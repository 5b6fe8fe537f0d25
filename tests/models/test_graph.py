"""Graphs and sequences against the same computation written out."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import lpjax
from lpjax.layers import (
    BatchNorm,
    Classifier,
    Conv,
    Dense,
    DenseStep,
    Dropout,
    TreeDense,
    ZeroPad,
    batch_norm,
    dropout,
    l2_penalty,
    sparse_cross_entropy,
)
from lpjax.models import Cost, Graph, Input, Model, Node, ResNet, Sequential, Stack
from tests.models.networks import KEY, X, assert_same, random_like
from tests.solvers.problems import score

LABELS = np.array([0, 1, 1, 0, 1, 0])
SHAPES = ((3,), (3,), ())


def hits(logits, labels):
    return logits.argmax(-1) == labels


def twins(**options):
    return Graph(
        Input("left"),
        Input("right"),
        Input("label", integer=True),
        Node("a", Dense(4, "tanh"), "left"),
        Node("b", Dense(4, "tanh"), "right", share="a"),
        Node("gap", jnp.subtract, ("a", "b")),
        Node("both", partial(jnp.concatenate, axis=-1), ("a", "gap")),
        Node("logits", Dense(2)),
        Node("fit", Cost(sparse_cross_entropy, metrics={"hits": hits}), ("logits", "label")),
        Node("close", Cost(lambda gap: (gap**2).sum(-1), coeff=0.25), "gap"),
        Node("watch", Cost(lambda gap: jnp.sqrt(-1 - gap**2), coeff=0), "gap"),
        **options,
    )


def plain_twins(p, left, right):
    a = jnp.tanh(left @ p["a"]["w"] + p["a"]["b"])
    gap = a - jnp.tanh(right @ p["a"]["w"] + p["b"]["b"])
    return jnp.hstack([a, gap]) @ p["logits"]["w"] + p["logits"]["b"], gap


@pytest.mark.parametrize("conserve_memory", [False, True])
def test_the_objective_weighs_its_costs_and_adds_the_gradients_of_all_uses(conserve_memory):
    graph = twins(conserve_memory=conserve_memory)
    params = random_like(lambda: graph.init(KEY, SHAPES))
    assert list(params["b"]) == ["b"]

    def plain(params):
        logits, gap = plain_twins(params, X, X[::-1])
        fit = -jax.nn.log_softmax(logits)[np.arange(6), LABELS].mean()
        close, share = (gap**2).sum(-1).mean(), hits(logits, LABELS).mean()
        return fit + close / 4, {"fit": {"loss": fit, "hits": share}, "close": {"loss": close}}

    gradient = jax.jit(jax.value_and_grad(graph.objective, has_aux=True))
    (total, (reports, state)), grads = gradient(params, {}, (X, X[::-1], LABELS))
    assert np.isnan(reports.pop("watch")["loss"])
    assert state == {}
    assert_same(((total, reports), grads), jax.jit(jax.value_and_grad(plain, has_aux=True))(params))


def test_run_gives_several_outputs_without_the_labels():
    graph = twins(outputs=("logits", "gap"))
    assert graph.output_shape(SHAPES) == ((2,), (4,))
    assert twins().output_shape(SHAPES) == (2,)
    params = random_like(lambda: graph.init(KEY, SHAPES))
    found, _ = jax.jit(graph.run)(params, {}, (X, -X, None))
    assert_same(found, jax.jit(plain_twins)(params, X, -X))


def test_conserving_memory_stores_only_the_inputs_of_layers_in_nested_graphs_too():
    def stored(**options):
        network = Sequential(Sequential(lambda x: jnp.sin(jnp.sin(jnp.sin(x)))), **options)
        return jax.tree.leaves(
            jax.eval_shape(lambda x: jax.vjp(lambda x: network.run({}, {}, x)[0], x)[1], X)
        )

    assert (len(stored()), len(stored(conserve_memory=True))) == (3, 1)


SHARING = Graph(
    Node("first", Dense(3, "tanh")),
    Node("sum", Dense(3), ("input", "first", "first"), share=(None, "sum[0]", "first")),
    Node("last", Dense(3), share="sum[1]"),
)


def test_inputs_share_weights_one_by_one_and_unsharing_copies_them():
    params = random_like(lambda: SHARING.init(KEY, (3,)))
    assert sum(leaf.shape == (3, 3) for leaf in jax.tree.leaves(params)) == 2

    def plain(p):
        first, own = jnp.tanh(X @ p["first"]["w"] + p["first"]["b"]), p["sum"]["w"][0]
        total = X @ own + first @ own + first @ p["first"]["w"] + p["sum"]["b"]
        return score(total @ own + p["last"]["b"])

    def gradient(graph, params):
        return jax.jit(jax.value_and_grad(lambda p: score(graph.run(p, {}, X)[0])))(params)

    value, grads = gradient(SHARING, params)
    assert_same((value, grads), jax.jit(jax.value_and_grad(plain))(params))

    free, copies = SHARING.unshare(params)
    assert jax.tree.structure(copies) == jax.tree.structure(
        random_like(lambda: free.init(KEY, (3,)))
    )
    same, parts = gradient(free, copies)
    uses = parts["sum"]["w"][0] + parts["sum"]["w"][1] + parts["last"]["w"]
    assert_same((same, uses), (value, grads["sum"]["w"][0]))

    partly, copies = SHARING.unshare(params, "last")
    assert [node.share is None for node in partly.nodes] == [True, False, True]
    assert copies["sum"]["w"][1] is None


def test_frozen_weights_get_no_gradient_or_decay_even_through_a_layer_that_shares_them():
    network = Sequential(
        Dense(3), Node("fixed", Dense(3), frozen=True), Node("user", Dense(3), share="fixed")
    )
    params = random_like(lambda: network.init(KEY, (3,)))
    optimiser = optax.masked(optax.adamw(0.1, weight_decay=0.5), network.trainable)

    @jax.jit
    def update(params):
        grads = jax.grad(
            lambda p: score(network.run(p, {}, X)[0]) + network.penalty(p, tikhonov=1.0)
        )(params)
        return optimiser.update(grads, optimiser.init(params), params)[0]

    assert jax.tree.map(lambda change: bool(np.any(change)), update(params)) == {
        "dense_0": {"w": True, "b": True},
        "fixed": {"w": False, "b": False},
        "user": {"b": True},
    }


def test_one_flag_switches_dropout_and_statistics_and_each_node_has_its_own_key():
    graph = Graph(
        Node("one", Dropout(keep=0.5)),
        Node("two", Dropout(keep=0.5), "input"),
        Node("norm", BatchNorm(), "input"),
        outputs=("one", "two", "norm"),
    )

    @jax.jit
    def both():
        params, state = graph.init(KEY, (3,), float), graph.init_state((3,), float)
        return state, *(graph.run(params, state, X, train=t, key=KEY) for t in (False, True))

    start, (evaluated, kept), ((one, two, _), learned) = both()
    assert_same((evaluated, kept), ((X, X, X / np.sqrt(1 + 1e-5)), start))
    assert np.any((one == 0) != (two == 0))
    np.testing.assert_allclose(learned["norm"]["mean"], X.mean(0))


def test_stacks_and_resnets_are_nodes_that_get_the_solvers():
    resnet = ResNet(ZeroPad(4), DenseStep(), Classifier(2), 3, 1.0)
    network = Sequential(Sequential(Stack(jnp.sin, 2)), resnet, conserve_memory=True)
    solver, adjoint, calls = lpjax.Serial(), lpjax.Serial(recompute=True), []

    def loss(params, solve):
        def spy(*args, **options):
            calls.append((options["solver"], options["adjoint"]))
            return solve(*args, **options)

        return network.run(params, {}, X, solver=solver, adjoint=adjoint, solve=spy)[0].sum()

    params = random_like(lambda: network.init(KEY, (3,)))
    assert len(jax.eval_shape(lpjax.value_and_grad(loss), params).adjoint) == 2
    assert set(calls) == {(solver, adjoint)}
    weights = {"tikhonov": 0.5, "time_derivative": 2.0}
    assert_same(
        jax.jit(partial(network.penalty, **weights))(params),
        jax.jit(partial(resnet.penalty, **weights))(params["res_net_1"]),
    )


def test_a_sequence_is_a_hashable_model_that_names_its_layers():
    layers = (Conv(2), partial(jnp.mean, axis=(1, 2)), BatchNorm())
    network = Sequential(*layers)
    assert isinstance(network, Model)
    assert len({network, Sequential(*layers), Sequential(*layers[:2])}) == 2
    assert (network.layers, network.names) == (layers, ("conv_0", "mean_1", "batch_norm_2"))
    assert network.output_shape((5, 5, 1)) == (2,)
    assert list(jax.eval_shape(lambda: network.init_state((5, 5, 1)))) == ["batch_norm_2"]
    assert repr(Sequential(Dropout(keep=0.5))) == f"Sequential({Dropout(keep=0.5)!r})"


def test_a_function_can_index_with_an_integer_input():
    graph = Graph(Input("token", integer=True), Node("row", lambda token: jnp.eye(5)[token]))
    assert graph.output_shape((4,)) == (4, 5)


def start(graph, shape=(3,)):
    return random_like(lambda: graph.init(KEY, shape))


def trace(method, *args, **options):
    return jax.eval_shape(partial(method, **options), *args)


A, SIN = Node("a", Dense(2)), jnp.sin
ONE, COST, TREE = Graph(A), Node("c", Cost(SIN)), TreeDense((2, 2, -1))


def with_weights_of(layer, other):
    params = start(Sequential(other), (4, 4, 1))
    return trace(Sequential(layer).run, params, {}, np.ones((1, 4, 4, 1)))


@pytest.mark.parametrize("frozen", [False, True])
def test_an_unshared_copy_follows_its_new_owner_and_nested_graphs_keep_sharing(frozen):
    pair = Sequential(
        Node("a", Dense(3), frozen=True), Node("b", Dense(3), share="a", frozen=frozen)
    )
    free, copies = pair.unshare(start(pair))
    assert free.trainable(copies)["b"] == {"w": not frozen, "b": not frozen}
    outer = Sequential(pair)
    same, params = outer.unshare(start(outer))
    assert same == outer and list(params["sequential_0"]["b"]) == ["b"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Graph(A, A), "two nodes are named 'a'"),
        (lambda: Graph(Node("a", SIN, "b"), Node("b", SIN)), "layer 'a'.*'b' is not defined"),
        (lambda: Graph(A, Node("b", SIN, "input")), "'a' is never used"),
        (lambda: Graph(Input("x"), Input("y"), A), r"layer 'a'.*follows several inputs \(x, y\)"),
        (lambda: Graph(Input("x"), Input("y"), Node("a", SIN, "y")), "'x' is never used"),
        (lambda: Sequential(batch_norm), r"use the layer BatchNorm\(\)"),
        (lambda: Sequential(dropout), "use the layer Dropout"),
        (lambda: Sequential(SimpleNamespace(init=SIN, apply=lambda p, x: x)), "needs the method"),
        (lambda: Node("a", SIN, frozen="no"), "frozen must be True or False"),
        (lambda: Node("spline", SIN), "marks weights with a depth"),
        (lambda: Node("shared", SIN), "marks weights that serve every depth"),
        (lambda: Node("field", SIN), "marks weights that serve every depth"),
        (lambda: Graph(A, Node("b", Dense(2), share="a", frozen=True)), "freeze that layer too"),
        (lambda: Sequential(Node("a", TREE), Node("b", TREE, share="a")), "TreeDense cannot share"),
        (lambda: start(Graph(Node("c", Cost(l2_penalty)))), "one loss per example"),
        (lambda: trace(ONE.run, start(ONE), {}, X, train="eval"), "train must be True or False"),
        (lambda: trace(ONE.run, start(Graph(Node("a", Dense(5)))), {}, X), r"\(5,\), but its out"),
        (lambda: with_weights_of(Conv(3), Conv(2)), r"\(4, 4, 2\), but its output_shape"),
        (lambda: with_weights_of(Conv(2), Conv(2, 1)), r"its weights have \(1, 1\)"),
        (
            lambda: trace(twins().run, start(twins(), SHAPES), {}, (X, X[:1], None)),
            "one batch size",
        ),
        (lambda: Graph(A, outputs="z"), "outputs: 'z' is not defined"),
        (lambda: Graph(A, COST, Node("b", SIN)), "layer 'b'.*'c' is a cost"),
        (lambda: Graph(Dense(2)), "made of Input"),
        (lambda: Sequential(), "at least one layer"),
        (lambda: Sequential([SIN, SIN]), "layer 'list_0'.*expected a layer"),
        (lambda: Sequential(SIN, BatchNorm), "layer 'batch_norm_1'.*make an instance"),
        (lambda: Sequential(DenseStep()), "belongs in a Stack"),
        (lambda: Sequential(Graph(A, COST)), "costs cannot be nested"),
        (lambda: Node("layers", SIN), "marks weights with a depth"),
        (lambda: Node(SIN, "a"), "first argument is its name"),
        (lambda: Node("a", SIN, device=1), "one of jax.devices"),
        (lambda: Node("a", SIN, quantize=("half", "byte")), "unknown precision 'byte'"),
        (lambda: Cost(SIN, float("nan")), "coeff must be"),
        (lambda: Cost(SIN, metrics={"loss": SIN}), "cannot be named 'loss'"),
        (lambda: Cost(SIN, metrics=[SIN]), "must map names to functions"),
        (lambda: start(ONE, 3), "a shape is a tuple"),
        (lambda: start(Sequential(Dense(2), Conv(2))), r"layer 'conv_1' \(Conv\).*got \(2,\)"),
        (lambda: start(Sequential(Sequential(Conv(2)))), "'sequential_0'.*'conv_0'"),
        (lambda: start(Graph(A, Node("b", jnp.add, ("a", "input")))), r"layer 'b' \(add\)"),
        (lambda: start(Sequential(jnp.sum)), "layer 'sum_0'.*batch on axis 0"),
        (lambda: start(Sequential(lambda t: jnp.eye(2)[t])), r"Input\('input', integer=True\)"),
        (lambda: start(twins(), ((3,), (3,), (2,))), "layer 'fit'"),
        (lambda: start(twins(), ((3,), (3,))), r"3 inputs \(left, right, label\), got 2"),
        (lambda: Graph(Node("b", Dense(2), share="a"), A), "'a', not an earlier layer"),
        (lambda: Graph(A, Node("b", Conv(2), share="a")), "'a', which is a Dense"),
        (lambda: Graph(Node("a", Dense(2), share="a")), "only an earlier input's"),
        (lambda: Graph(A, Node("b", Dense(2), share=("a", None))), "each of its 1 inputs"),
        (lambda: start(Graph(A, Node("b", Dense(2), share="a"))), r"\(2, 2\), but 'a' has"),
        (lambda: start(Graph(A, Node("b", Dense(2), share="a[1]"))), "'a' has no input 1"),
        (lambda: start(Sequential(SIN, Node("b", SIN, share="sin_0"))), "no weights 'w'"),
        (
            lambda: Sequential(Conv(1), Node("b", Conv(1, connections=[[0]]), share="conv_0")),
            "same connections",
        ),
        (lambda: ONE.unshare({}, "a"), "'a' is not among the layers that share"),
        (lambda: trace(SHARING.run, SHARING.unshare(start(SHARING))[1], {}, X), "holds its own"),
        (lambda: trace(ONE.run, {}, {}, X), "layer 'a'.*no entry 'w'"),
        (lambda: trace(ONE.run, {"z": X}, {}, X), "params has the entry 'z'"),
        (lambda: trace(ONE.run, start(ONE), None, X), "state must be a dictionary"),
        (lambda: trace(ONE.run, start(ONE), {}, X[:, :2]), "layer 'a'"),
        (lambda: trace(ONE.objective, start(ONE), {}, X), "no objective"),
        (lambda: trace(twins().objective, start(twins(), SHAPES), {}, (X, X, None)), "'label' is"),
        (
            lambda: trace(Sequential(Dropout(keep=0.5)).run, {}, {}, X, train=True),
            "'dropout_0'.*key=",
        ),
    ],
)
def test_mistakes_name_the_layer(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
