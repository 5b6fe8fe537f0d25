"""cuda-convnet's and TMVA's update rules and constraints, against their formulas in NumPy."""

import collections

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal

from lpjax import layers, models
from lpjax.training import contrast_bounds, max_norm, momentum_sgd, stepped_schedule

RNG = np.random.default_rng(0)


def draw(*shape):
    return RNG.normal(size=shape)


def like(tree):
    return jax.tree.map(lambda x: draw(*x.shape), tree)


def descend(optimizer, params, gradients):
    @jax.jit
    def step(params, state, gradient):
        updates, state = optimizer.update(gradient, state, params)
        return optax.apply_updates(params, updates), state

    state = jax.jit(optimizer.init)(params)
    for gradient in gradients:
        params, state = step(params, state, gradient)
    return jax.device_get(params)


def constrained(w, leading, low, high, radius, local):
    """Filter by filter; `leading` counts the axes of depth and position."""
    w = w.copy()
    for place in np.ndindex(*w.shape[:leading], w.shape[-1]):
        weights = w[(*place[:-1], ..., place[-1])]
        contrast = np.linalg.norm(weights - weights.mean()) / weights.size
        if weights.ndim == 3 and not local:
            weights *= np.clip(contrast, low, high) / contrast
        weights *= min(1, radius / np.linalg.norm(weights))
    return w


def test_constraints_act_on_each_filter_after_the_update():
    cases = {
        "dense": ({"w": draw(5, 8), "b": 9 * draw(8)}, 0),
        "two_inputs": ({"w": (draw(3, 4), draw(9, 4))}, 0),
        "conv": ({"w": draw(2, 2, 3, 4), "b": 9 * draw(3, 3, 4)}, 0),
        "local": ({"w": draw(2, 3, 2, 2, 1, 4)}, 2),
        "stack": ({"layers": {"w": draw(3, 4, 4), "b": 9 * draw(3, 4)}}, 1),
        "nested": ({"layers": {"inner": {"layers": {"w": draw(2, 2, 2, 2, 2, 3)}}}}, 2),
        "bare_stack": ({"w": 2 * draw(5, 4, 4)}, 1),
        "ode": ({"spline": {"w": draw(3, 2, 2, 3, 2)}}, 1),
        "odes": ({"spline": {"spline": {"w": 2 * draw(2, 3, 4, 2)}}}, 2),
        "frozen": ({"w": 9 * draw(3, 3)}, 0),
        "mlp": ({"layers": [{"w": 9 * draw(3, 4)}, {"w": 9 * draw(3, 4)}]}, 0),
        "convs": ({"layers": [{"w": 9 * draw(2, 2, 3, 4)}]}, 0),
        "parts": ({"layers": ({"w": 9 * draw(3, 4, 4)}, {"w": 9 * draw(3, 4, 4)})}, 1),
    }
    params = {name: tree for name, (tree, _) in cases.items()}
    updates, mask = like(params), {name: name != "frozen" for name in params}
    chain = optax.chain(contrast_bounds(0.4, 0.6, mask=mask), max_norm(3.0, mask=lambda _: mask))

    def check(path, actual, w, update):
        name, expected = path[0].key, w + update
        if "'w'" in jax.tree_util.keystr(path) and name != "frozen":
            expected = constrained(expected, cases[name][1], 0.4, 0.6, 3.0, name == "local")
            assert_allclose(actual, expected, 1e-12)
        else:
            assert_array_equal(actual, expected)

    jax.tree.map_with_path(check, descend(chain, params, [updates]), params, updates)


def test_a_w_without_filters_is_not_skipped_in_silence():
    params = {"layers": {"w": np.ones((4, 4))}, "head": {"w": np.ones((4, 2))}}
    with pytest.warns(UserWarning, match=r"params\['layers'\]\['w'\] is not constrained"):
        max_norm(1.0).init(params)
    max_norm(1.0, mask={"layers": False, "head": True}).update(params, (), params)


def test_constant_and_zero_filters_are_left_alone():
    params = {"w": np.array([[0.1, 0.0]] * 7, np.float32).reshape(7, 1, 1, 2)}
    chain = optax.chain(contrast_bounds(0.5, 1.0), max_norm(1.0))
    assert_array_equal(descend(chain, params, [{"w": 0 * params["w"]}])["w"], params["w"])


def test_momentum_with_settings_for_each_array():
    tree = layers.TreeDense((3, 3, 4, 4, -1))
    n = np.array(tree.leaf_counts)
    params = {name: {"w": draw(2, 5), "b": draw(5)} for name in ("plain", "tree", "frozen")}
    gradients = [like(params) for _ in range(4)]
    gradients[1]["frozen"]["w"][0, 0] = np.nan
    optimizer = momentum_sgd(
        {"plain": lambda step: 0.1 / (1.0 + step.astype(float)), "tree": 0.2, "frozen": 0},
        {"plain": 0.9, "tree": 0.5, "frozen": 0.9},
        0.3,
        bias_learning_rate={"tree": 0.05},
        bias_momentum=0.7,
        factors={"tree": {"w": 1 / n}},
    )
    result = descend(optimizer, params, gradients)
    falling = [0.1 / (1 + step) for step in range(4)]
    for name, key, rates, momentum, decay in [
        ("plain", "w", falling, 0.9, 0.3),
        ("plain", "b", falling, 0.7, 0),
        ("tree", "w", [0.2 / n] * 4, 0.5, 0.3 / n),
        ("tree", "b", [0.05] * 4, 0.7, 0),
    ]:
        w, v = params[name][key], 0
        for rate, gradient in zip(rates, gradients, strict=True):
            v = momentum * v - rate * (gradient[name][key] + decay * w)
            w = w + v
        assert_allclose(result[name][key], w, 1e-12)
    jax.tree.map(assert_array_equal, result["frozen"], params["frozen"])


def test_constraints_refuse_weights_that_they_cannot_place():
    with pytest.raises(ValueError, match=r"filters of params\['w'\], which has 8 axes"):
        max_norm(1.0).init({"w": np.ones((1,) * 8)})
    with pytest.raises(ValueError, match="acts on convolution kernels"):
        contrast_bounds(0.5, 1.0).init({"w": np.ones((2, 2))})


def test_decay_spares_what_the_l2_penalty_does():
    params = {name: draw(2) for name in ("w", "b", "bias", "scale_shift")}
    decayed = descend(
        momentum_sgd(1.0, weight_decay=2.0), params, [jax.tree.map(np.zeros_like, params)]
    )
    slopes = jax.jit(jax.grad(layers.l2_penalty))(params)
    jax.tree.map(lambda new, w, g: assert_allclose(new, w - g), decayed, params, slopes)


CONTAINERS = {
    "named tuple": lambda arrays: collections.namedtuple("Weights", arrays)(**arrays),
    "partitioned": lambda arrays: {k: nn.Partitioned(x, (None, None)) for k, x in arrays.items()},
    "nnx": lambda arrays: nnx.State({k: nnx.Param(x) for k, x in arrays.items()}),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_arrays_are_known_by_name_in_any_container(container):
    # In sorted order, so that every container lists its leaves alike.
    arrays = {name: 9 * draw(2, 3) for name in ("b", "bias", "scale", "shift", "value", "w")}
    params = container(arrays)
    zeros = jax.tree.map(np.zeros_like, params)
    nowhere = jax.tree.map(lambda _: False, params)
    chain = optax.chain(momentum_sgd(0.5, 0, 1), max_norm(0.1, mask=nowhere), max_norm(1.0))
    w = arrays["w"] / 2
    expected = arrays | {"value": arrays["value"] / 2, "w": constrained(w, 0, 0, 0, 1.0, False)}
    assert_allclose(jax.tree.leaves(descend(chain, params, [zeros])), list(expected.values()))
    squares = np.sum(arrays["w"] ** 2 + arrays["value"] ** 2)
    assert_allclose(jax.jit(layers.l2_penalty)(params), squares)


def test_max_norm_bounds_the_rows_of_a_transformers_tables_and_no_others():
    model = models.Transformer(5, 2, 1, 1, 3, tied=False)
    others = {"embedding": {"w": 9 * draw(3, 2)}, "head": {"w": 9 * draw(2, 5)}}
    language = like(jax.eval_shape(lambda: model.init(jax.random.key(0), (3,))))
    params = {"language": language, "nnx": {"layers": {0: {"w": 9 * draw(2, 3)}}}} | others
    # `masked` takes the arrays of the blocks away, but not their keys.
    shown = jax.tree.map(lambda _: True, params)
    shown["language"]["layers"] = False
    found = descend(optax.masked(max_norm(0.01), shown), params, [params])
    for name in "embedding", "positions", "head":
        assert_allclose(np.linalg.norm(found["language"][name]["w"], axis=1), 0.01)
    for layer in found["embedding"], found["head"], found["nnx"]["layers"][0]:
        assert_allclose(np.linalg.norm(layer["w"], axis=0), 0.01)


def test_momentum_keeps_float32():
    params = {"w": np.ones((2, 2), np.float32)}
    optimizer = momentum_sgd(stepped_schedule(0.1, 4, 10, 2), factors=np.array([1.0, 0.5]))
    assert descend(optimizer, params, [params])["w"].dtype == np.float32


def test_schedules():
    steps = np.arange(11)
    schedules = (
        stepped_schedule(0.5, 10, 100, 3),
        optax.linear_schedule(0.5, 0.5 / 100, 10),
        optax.exponential_decay(0.5, 10, 1 / 100),
    )
    stepped, linear, exponential = jax.jit(lambda t: [jax.vmap(f)(t) for f in schedules])(steps)
    assert_allclose(stepped, 0.5 * 100.0 ** (-np.minimum(steps * 3 // 10, 2) / 2))
    assert_allclose(linear, 0.5 + (0.005 - 0.5) * steps / 10, 1e-6)
    assert_allclose(exponential, 0.5 * 100.0 ** (-steps / 10), 1e-6)


def test_optax_has_accumulation_the_plain_update_and_axpy():
    w, gradients = draw(3), [draw(3) for _ in range(4)]
    accumulating = optax.MultiSteps(momentum_sgd(0.1), 3)
    assert_allclose(descend(accumulating, w, gradients), w - 0.1 * np.mean(gradients[:3], 0))
    assert_allclose(descend(optax.sgd(0.1), w, gradients), w - 0.1 * np.sum(gradients, 0))
    assert_allclose(optax.tree.add_scale([w], -0.1, gradients[:1])[0], w - 0.1 * gradients[0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: max_norm(0), "radius"),
        (lambda: contrast_bounds(2, 1), "low <= high"),
        (lambda: max_norm(1), 'called "w", and found none'),
        (lambda: momentum_sgd({"a": 0.1}), "learning_rate has no value for 'c'"),
        (lambda: momentum_sgd(0.1, factors={"a": {"w": 1}}), r"factors\['a'\] has the key 'w'"),
        (lambda: momentum_sgd(-0.1), r"learning_rate for params\['a'\]\['kernel'\] must be"),
        (lambda: momentum_sgd(0.1, factors=np.ones(3)), "does not broadcast"),
        (lambda: stepped_schedule(0.1, 10, 10, 1), "intervals"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make().init({"a": {"kernel": np.ones((2, 2))}, "c": np.ones(2)})
