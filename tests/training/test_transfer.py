import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx

from lpjax import Serial, data, layers, models, training
from lpjax.training._multilevel._hierarchy import hierarchy
from lpjax.training._placement import Placement
from tests.solvers.problems import layer_mesh

RNG = np.random.default_rng(0)
STACK = RNG.normal(size=(4, 2))


def refinement_matrix(depth, factor, interpolation):
    if interpolation == "constant":
        return np.eye(depth).repeat(factor, axis=0)
    coarse, fine = ((np.arange(n) + 0.5) / n for n in (depth, depth * factor))
    return np.stack([np.interp(fine, coarse, unit) for unit in np.eye(depth)], axis=1)


@pytest.mark.parametrize("interpolation", ["constant", "linear"])
def test_refine_interpolates_and_restrict_averages_with_the_same_shares(interpolation):
    matrix = refinement_matrix(4, 3, interpolation)
    fine = training.refine({"layers": STACK}, 3, interpolation=interpolation)
    np.testing.assert_allclose(fine["layers"], matrix @ STACK, atol=1e-14)
    rough = RNG.normal(size=(12, 2))
    coarse = training.restrict({"layers": rough}, 3, interpolation=interpolation)
    np.testing.assert_allclose(coarse["layers"], (matrix / matrix.sum(0)).T @ rough, atol=1e-14)


def test_every_stack_is_found_and_integers_and_keys_are_repeated():
    keys = jax.random.split(jax.random.key(0))
    statistics = {"count": np.array([1, 4], np.int8), "mean": np.ones(2, np.float32), "key": keys}
    tree = {"head": STACK, "stages": [{"layers": statistics}, {"layers": np.ones(1)}]}
    fine = training.refine(tree, interpolation="linear")
    first, second = (stage["layers"] for stage in fine["stages"])
    assert fine["head"] is STACK and second.tolist() == [1, 1]
    assert first["count"].tolist() == [1, 1, 4, 4] and (first["key"][1::2] == keys).all()
    back = training.restrict(fine)
    for ours, given in zip(jax.tree.leaves(back), jax.tree.leaves(tree), strict=True):
        assert ours.dtype == given.dtype and (ours == given).all()


@pytest.mark.parametrize("interpolation", ["constant", "linear"])
def test_refinement_changes_the_function_by_the_discretisation_error(interpolation):
    def change(depth):
        model = models.NeuralODE(
            layers.Dense(2, "tanh"), depth, 2.0, method="euler", weights="independent"
        )
        angle = np.linspace(0, 3, depth)[:, None]
        w = np.sin(angle[..., None] + STACK[:2])
        params = {"layers": {"w": w, "b": np.cos(angle + STACK[2])}}
        refined = training.refine(params, interpolation=interpolation)
        deeper = dataclasses.replace(model, steps=2 * depth)
        return abs(deeper.run(refined, {}, STACK)[0] - model.run(params, {}, STACK)[0]).max()

    shallow, deep = jax.jit(lambda: (change(16), change(64)))()
    assert shallow < 0.05 and shallow / deep == pytest.approx(4, rel=0.2)


INNER = models.Stack(layers.Dense(2), 2, 1.0)


class PairStep:
    def init(self, key, shape, dtype):
        return layers.Dense(2).init(key, shape, dtype), {"w": np.ones(2, dtype)}

    def apply(self, params, u, dt):
        return u + dt * layers.Dense(2).apply(params[0], u) * params[1]["w"]


def zero_weights(model):
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), (2,)))
    return jax.tree.map(lambda x: np.zeros(x.shape), shapes)


@pytest.mark.parametrize(
    "make_model",
    [
        lambda n: models.Stack(INNER, n, 1.0, shared=True),
        lambda n: models.NeuralODE(INNER, n, 1.0),
        lambda n: models.NeuralODE(INNER, n, 1.0, weights="spline"),
        lambda n: models.Stack(INNER, n, 1.0),
        lambda n: models.Stack(PairStep(), n, 1.0),
        lambda n: models.Stack(models.Stack(PairStep(), 2, 1.0), n, 1.0),
        lambda n: models.ResNet(layers.Dense(2), PairStep(), layers.Classifier(2), n, 1.0),
    ],
    ids=["shared", "field", "spline", "nested", "pair", "nested pair", "resnet of pairs"],
)
def test_only_what_grows_with_the_depth_is_refined_and_split(make_model):
    shallow, deep = zero_weights(make_model(4)), zero_weights(make_model(8))
    assert jax.tree.map(np.shape, training.refine(shallow)) == jax.tree.map(np.shape, deep)
    layout = Placement.of(Serial(mesh=layer_mesh(2))).layout(shallow)
    grows = jax.tree.map(lambda a, b: a.shape != b.shape, shallow, deep)
    assert jax.tree.map(lambda sharding: not sharding.is_fully_replicated, layout) == grows


def test_the_layers_of_an_nnx_sequential_are_no_stack_but_a_tuple_is():
    module = nnx.eval_shape(lambda: nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(0))))
    for head in module, nnx.state(module), nnx.to_pure_dict(nnx.state(module)):
        fine = training.refine({"head": head, "layers": (STACK,)})
        assert [x.shape for x in jax.tree.leaves(fine)] == [(2,), (2, 2), (8, 2)]
        with pytest.raises(ValueError, match="tree has no stack"):
            training.refine(head)
    assert training.refine({}) == {}


@pytest.mark.parametrize("container", [list, tuple])
def test_a_hand_written_list_of_layers_is_no_stack(container):
    mlp = {"layers": container({"w": np.ones((4, 4)), "b": np.ones(4)} for _ in range(2))}
    fine = training.refine({"field": {"layers": STACK}, "mlp": mlp})
    assert [x.shape for x in jax.tree.leaves(fine)] == [(8, 2), *[(4,), (4, 4)] * 2]
    with pytest.raises(ValueError, match="tree has no stack"):
        training.refine(mlp)


def test_a_hierarchy_may_deepen_a_shared_stack_but_not_add_knots():
    examples = data.Examples(STACK, STACK, "values")
    hierarchy(
        lambda n: models.NeuralODE(models.Stack(layers.Dense(2), n, 1.0), 2, 1.0, method="euler"),
        (2, 4),
        examples,
    )
    with pytest.raises(ValueError, match="spline/layers/b has the shapes"):
        hierarchy(
            lambda n: models.NeuralODE(INNER, n, 1.0, method="euler", weights="spline", knots=n),
            (2, 4),
            examples,
        )


@pytest.mark.parametrize(
    ("tree", "options", "message"),
    [
        ({"layers": STACK}, {"factor": 3}, "4 layers, which factor=3 does not divide"),
        ({"layers": STACK}, {"factor": 0}, "factor must be"),
        ({"layers": STACK}, {"interpolation": "cubic"}, "unknown interpolation"),
        ({"layers": {"b": 1.0}}, {}, r"\['b'\] is a scalar"),
        ({"blocks": STACK}, {}, "tree has no stack"),
        ({"layers": [STACK, STACK.T]}, {}, r"\[1\] has shape \(2, 4\), but .* have 4 layers"),
    ],
)
def test_misuse_is_named(tree, options, message):
    with pytest.raises(ValueError, match=message):
        training.restrict(tree, **options)
