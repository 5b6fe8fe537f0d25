"""Costs, scores and penalties, against SciPy and enumeration."""

from functools import partial
from itertools import combinations, permutations

import jax
import numpy as np
import pytest
from scipy import special, stats

from lpjax import layers

NAN, INF = np.nan, np.inf


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_costs_sum_over_all_outputs_of_an_example():
    y, t, gate = 30 * normal(3, 2, 4), special.expit(normal(3, 4, 2)).reshape(3, 2, 4), normal(3)
    binary = -t * special.log_expit(y) - (1 - t) * special.log_expit(-y)
    for function, args, terms in [
        (layers.binary_cross_entropy, (y, t), binary),
        (layers.cauchy_loss, (y, t), -stats.cauchy.logpdf(y - t) - np.log(np.pi)),
        (layers.sum_of_squares, (y,), y**2),
        (layers.mean_squared_error, (y, t), (y - t) ** 2 / 8),
        (layers.gated_sum_of_squares, (gate, y), gate[:, None, None] * y**2),
    ]:
        np.testing.assert_allclose(jax.jit(function)(*args), terms.sum((1, 2)), rtol=1e-13)


def test_float16_overflows_only_where_the_result_does():
    y, zeros = np.float16([[300, 0, 0, 0]]), np.zeros((1, 4), np.float16)
    many, label = np.zeros((1, 70_000), np.float16), np.array([0])
    cases = [
        (lambda y: layers.cauchy_loss(y, zeros), y, np.log1p(9e4), 600 / 90_001),
        (lambda y: layers.mean_squared_error(y, zeros), y, 22_500, 150),
        (lambda y: layers.gated_sum_of_squares([0.25], y), y, 22_500, 150),
        (lambda y: layers.l2_penalty({"w": y}, 0.25), y, 22_500, 150),
        (lambda y: layers.l1_penalty({"w": y}, 0.25), zeros + 2e4, 2e4, 0.25),
        (lambda z: layers.cross_entropy(z, [[0.75, 0.25]]), np.float16([[4e4, -4e4]]), 2e4, 0.25),
        (lambda z: layers.sparse_cross_entropy(z, label), many, np.log(7e4), -1),
    ]

    @jax.jit
    def evaluate(inputs):
        costs = [lambda x, cost=cost: cost(x).sum() for cost, *_ in cases]
        return [jax.value_and_grad(cost)(x) for cost, x in zip(costs, inputs, strict=True)]

    found = jax.device_get(evaluate([case[1] for case in cases]))
    for (loss, slopes), (_, _, *expected) in zip(found, cases, strict=True):
        assert loss.dtype == slopes.dtype == np.float16
        np.testing.assert_allclose([loss, slopes[0, 0]], expected, rtol=1e-3)


def test_binary_cross_entropy_at_extreme_logits():
    each = jax.vmap(
        jax.value_and_grad(lambda z, t: layers.binary_cross_entropy(z[None], t[None])[0])
    )
    loss, slope = jax.jit(each)(np.array([INF, -INF, 1e4, 50]), np.array([1, 0, 0, 1]))
    np.testing.assert_allclose(loss, [0, 0, 1e4, np.exp(-50)], rtol=1e-14)
    np.testing.assert_allclose(slope, [0, 0, 1, -np.exp(-50)], rtol=1e-14)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_subset_softmax_by_enumeration(size):
    logits = normal(5, 5) * np.array([1, 1, 300, 1, 1])[:, None]
    logits[1] += 1e3
    logits[3, 0] = -INF
    labels = np.array([0, 4, 2, 1, 5])

    @jax.jit
    def evaluate(z):
        loss, pull_back = jax.vjp(lambda z: layers.subset_softmax_loss(z, labels, size), z)
        return loss, *pull_back(np.ones(5))

    losses, slopes = jax.device_get(evaluate(logits))
    sets = np.array([np.isin(range(5), chosen) for chosen in combinations(range(5), size)])
    for z, label, loss, slope in zip(logits[:4], labels, losses, slopes, strict=False):
        log_p, has = special.log_softmax([z[members].sum() for members in sets]), sets[:, label]
        np.testing.assert_allclose(loss, -special.logsumexp(log_p[has]), atol=1e-11)
        expected = np.exp(log_p) @ sets - special.softmax(log_p[has]) @ sets[has]
        np.testing.assert_allclose(slope, expected, atol=1e-11)
    assert np.isnan(losses[4]) and np.isnan(slopes[4]).all()


@pytest.mark.parametrize("k", [1, 2, 5])
def test_top_k_error_averages_over_every_way_to_break_ties(k):
    rng = np.random.default_rng(0)
    logits, labels = rng.choice([-INF, 0, 1], (30, 4)), rng.integers(4, size=30)
    expected = [
        np.mean([label not in np.lexsort((order, -z))[:k] for order in permutations(range(4))])
        for z, label in zip(logits, labels, strict=True)
    ]
    found = jax.jit(partial(layers.top_k_error, k=k))(logits, labels)
    np.testing.assert_allclose(found, expected, atol=1e-15)


def test_a_broken_example_is_not_scored_as_right():
    logits = np.array([[NAN, 0], [1, NAN], [1, 0], [1, 0]])
    found = jax.jit(layers.top_k_error)(logits, np.array([0, 0, 2, 0]))
    np.testing.assert_array_equal(found, [NAN, NAN, NAN, 0])


def test_credit_accuracy():
    logits = np.array([[2, 1, 0], [2, 2, 0], [2, 2, 0], [2, 2, 0], [NAN, 0, 0]])
    targets = np.array([[0.1, 0.9, 0], [0, 1, 0], [0.5, 0.5, 0], [0, 0, 1], [1, 0, 0]])
    found = jax.jit(layers.credit_accuracy)(logits, targets)
    np.testing.assert_array_equal(found, [1, 0.5, 0.5, 0, NAN])


def test_views_are_averaged_as_probabilities():
    logits = 5 * normal(2, 3, 4)
    found = jax.jit(partial(layers.multiview_average, axis=1))(logits)
    np.testing.assert_allclose(np.exp(found), special.softmax(logits, -1).mean(1), rtol=1e-13)


def test_penalties_pass_over_biases_but_not_a_layer_called_b():
    tree = {
        "a": {"w": (np.array([-1.0, 2.0]), np.array([3.0])), "b": np.ones(2), "index": 7},
        "b": {"w": np.array([-4.0]), "scale_shift": np.ones((2, 2)), "bias": 1.0},
    }
    found = jax.jit(lambda t: (layers.l1_penalty(t, 0.5), layers.l2_penalty(t)))(tree)
    assert found == (5, 30)


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (
            layers.mean_squared_error,
            (normal(3, 1), normal(3)),
            r"one shape, got \(3, 1\) and \(3,\)",
        ),
        (layers.sum_of_squares, (1.0,), "needs a batch"),
        (layers.gated_sum_of_squares, (normal(3, 2), normal(3)), "the gate comes first"),
        (layers.subset_softmax_loss, (normal(3), 0, 3), "less than the 3 classes"),
        (layers.subset_softmax_loss, (normal(3), 0, 0), "set_size must be"),
        (layers.top_k_error, (normal(3), 0, 0), "k must be"),
        (layers.credit_accuracy, (normal(3, 2), np.arange(3)), "top_k_error"),
        (layers.multiview_average, (normal(3, 2), -1), "that of the views"),
    ],
)
def test_misuse_names_the_cause(function, args, message):
    with pytest.raises(ValueError, match=message):
        function(*args)


def test_second_derivatives_at_a_logit_of_zero():
    def cost(z):
        return layers.binary_cross_entropy(z[None], np.ones(1))[0]

    forms = cost, layers.softplus, layers.sigmoid
    found = jax.jit(lambda z: [jax.grad(jax.grad(f))(z) for f in forms])(0.0)
    np.testing.assert_allclose(found, [0.25, 0.25, 0])
