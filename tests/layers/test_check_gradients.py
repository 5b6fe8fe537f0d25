import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lpjax import layers
from lpjax.layers import check_gradients
from lpjax.models import Cost, Graph, Input, Node, Sequential, Stack

RNG = np.random.default_rng(0)


def affine_with(spoil):
    """x @ w + b, whose backward rule passes the gradient of w through `spoil`."""

    @jax.custom_vjp
    def affine(params, x):
        return x @ params["w"] + params["b"]

    def backward(saved, g):
        params, x = saved
        return {"w": spoil(x.T @ g), "b": g.sum(0)}, g @ params["w"].T

    affine.defvjp(lambda *args: (affine(*args), args), backward)
    return lambda params, x: affine(params, x)


def arguments(size):
    draw = lambda *shape: RNG.normal(size=shape).astype(np.float32)  # noqa: E731
    return {"w": draw(size, size), "b": draw(size)}, draw(3, size)


def test_a_right_rule_passes_in_float64_though_x64_is_off():
    with jax.enable_x64(False):
        report = check_gradients(affine_with(lambda dw: dw), *arguments(2))
        assert jnp.ones(1).dtype == jnp.float32
    assert report and report.passed and max(report.errors.values()) < 1e-8
    assert report.shapes == {"params['b']": (2,), "params['w']": (2, 2), "x": (3, 2)}


@pytest.mark.parametrize(
    ("size", "spoil"),
    [
        (2, jnp.transpose),
        (2, lambda dw: dw * jnp.nan),
        (2, jnp.zeros_like),
        (2, lambda dw: dw * 1.0001),
        (300, lambda dw: dw.at[123, 45].set(0)),
    ],
)
def test_a_wrong_rule_is_caught_and_named(size, spoil):
    report = check_gradients(affine_with(spoil), *arguments(size))
    assert not report and report.failures == ("params['w']",)
    (line,) = (line for line in str(report).splitlines() if "FAILED" in line)
    assert line.startswith("params['w']") and "1 of 3" in str(report)


def test_a_network_with_dropout_and_a_bias_whose_gradient_is_zero():
    model = Sequential(layers.Dense(4), layers.BatchNorm(), layers.relu, layers.Dropout(keep=0.7))
    params = jax.jit(model.init, static_argnums=1)(jax.random.key(0), (3,))
    report = check_gradients(model, params, RNG.normal(size=(6, 3)))
    assert report, report
    assert "params['dense_0']['b']" in report.errors and "x" in report.errors


@pytest.mark.parametrize("wrong", [False, True])
def test_a_graphs_costs_are_checked_but_not_its_targets_or_frozen_weights(wrong):
    def cost(y, t):
        return layers.mean_squared_error(y, t) + wrong * jax.lax.stop_gradient(y.sum(1))

    graph = Graph(
        Input("x"),
        Input("t"),
        Node("fixed", layers.Dense(2), "x", frozen=True),
        Node("free", layers.Dense(2)),
        Node("cost", Cost(cost), ("free", "t")),
    )
    (fixed, x), (free, t) = arguments(2), arguments(2)
    report = check_gradients(graph, {"fixed": fixed, "free": free}, (x, t))
    names = ("params['free']['b']", "params['free']['w']", "x[0]")
    assert tuple(report.errors) == names and report.failures == names * wrong


@pytest.mark.parametrize("strength", [None, 1.0])
def test_a_float32_batch_in_a_closure_is_named_as_the_cause(strength):
    params, x = arguments(2)

    def loss(params):
        total = layers.Dense(2, "tanh").apply(params, x).sum()
        return total + layers.l2_penalty(params, strength) if strength else total

    with pytest.raises(ValueError, match="pass the batch as an argument"):
        check_gradients(loss, params)


def test_a_wrong_rule_in_a_stack_with_dropout_is_not_put_down_to_rounding():
    block = Sequential(layers.Dropout(keep=0.9), lambda u: u + jax.lax.stop_gradient(u))
    assert check_gradients(Stack(block, 2), {}, arguments(2)[1]).failures == ("x",)


def test_a_layer_and_a_step_are_checked_through_apply():
    params, x = arguments(2)
    assert check_gradients(layers.Dense(2, "tanh"), params, x)
    report = check_gradients(layers.DenseStep(), params, x, 0.5)
    assert report and {"u", "dt"} < report.errors.keys()


def test_other_leaves_are_held_fixed_and_a_kink_close_by_does_no_harm():
    def picked(x, rows, power, key):
        return jnp.abs(x[rows]) ** power * jax.random.uniform(key), rows

    report = check_gradients(picked, np.array([1e-7, 2.0]), np.array([0, 0]), 1, jax.random.key(0))
    assert report and list(report.errors) == ["x"]


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda x: x.astype(jnp.float32), 1.0, "returns float32"),
        (lambda x: x > 0, 1.0, "no floating-point value"),
        (lambda x: x * 1.0, 1, "needs an argument"),
        (jnp.abs, 1j, "real arguments"),
        (layers.BatchNorm(), 1.0, "params, x"),
    ],
)
def test_what_cannot_be_checked_is_refused(function, argument, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_gradients(function, argument)
