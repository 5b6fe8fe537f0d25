"""What a function in `MGRIT(coarse=...)` gets from each model.

Most tests write the model's layer by hand, and run that coarse step in place of every layer.
"""

from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import lpjax
import lpjax.flax
from lpjax.layers import Dense, DenseStep
from lpjax.models import GRU, NeuralODE, Stack, Transformer
from tests.models import plain_gpt2
from tests.models.networks import KEY, X, assert_same, random_like
from tests.solvers.problems import layer_mesh


def scanning(choose):
    def solve(step, layers, u0, *, t_final=None, solver, **_):
        dt = jnp.asarray(1.0 if t_final is None else t_final / len(jax.tree.leaves(layers)[0]))
        chosen = choose(step, solver)
        final, states = jax.lax.scan(lambda u, p: (chosen(p, u, dt), u), u0, layers)
        states = jax.tree.map(lambda xs, x: jnp.concatenate([xs, x[None]]), states, final)
        return SimpleNamespace(final=final, states=states)

    return solve


BY_LAYER = scanning(lambda step, solver: step)
BY_COARSE = scanning(lambda step, solver: solver.coarse[-1])


def euler(p, u, dt):
    return u + dt * jnp.tanh(u @ p["w"] + p["b"])


def leapfrog(p, u, dt):
    def force(position):
        return jnp.tanh(position @ p["w"] + p["b"])

    velocity = u[1] + dt / 2 * force(u[0])
    position = u[0] + dt * velocity
    return position, velocity + dt / 2 * force(position)


def cell(p, h, dt):
    given = jnp.split(p["x"] @ p["input"]["w"] + p["input"]["b"], 3, 1)
    own = jnp.split(h @ p["hidden"]["w"] + p["hidden"]["b"], 3, 1)
    reset, update = (jax.nn.sigmoid(given[n] + own[n]) for n in range(2))
    return update * h + (1 - update) * jnp.tanh(given[2] + reset * own[2])


def ode(**options):
    return NeuralODE(Dense(3, "tanh"), 4, 1.0, **{"method": "euler"} | options)


@pytest.mark.parametrize(
    ("model", "coarse", "x"),
    [
        (Stack(Dense(3, "tanh"), 4, 1.0, shared=True), euler, X),
        (ode(weights="independent"), euler, X),
        (ode(weights="spline", knots=3, degree=0), euler, X),
        (ode(method="verlet"), leapfrog, X),
        (GRU(2, 2, layers=2), cell, X.reshape(2, 3, 3)),
    ],
    ids=["shared", "independent", "spline", "verlet", "gru"],
)
def test_it_gets_one_layers_weights(model, coarse, x):
    def run(params, solve):
        return model.run(params, {}, x, solver=lpjax.MGRIT(coarse=(coarse,)), solve=solve)

    params = random_like(lambda: model.init(KEY, x.shape[1:]))
    assert_same(*jax.jit(lambda p: (run(p, BY_COARSE), run(p, BY_LAYER)))(params))


@pytest.mark.parametrize("mesh", [None, layer_mesh(2)], ids=["one-device", "mesh"])
def test_a_transformer_gives_it_the_width_last(mesh):
    model, tokens = Transformer(5, 4, 1, 2, 3), np.array([[0, 3, 1], [4, 4, 2]])

    def coarse(p, u, dt):
        return u + dt * jnp.cumsum(u, 1) @ p["attention_out"]["w"]

    params, solver = plain_gpt2.random_weights(model), lpjax.MGRIT(coarse=(coarse,), mesh=mesh)
    u = params["embedding"]["w"][tokens] + params["positions"]["w"]
    for w in params["layers"]["attention_out"]["w"]:
        u = u + np.cumsum(u, 1) @ w
    u = (u - u.mean(2, keepdims=True)) / np.sqrt(u.var(2, keepdims=True) + model.epsilon)
    expected = (u * params["norm"]["scale"] + params["norm"]["shift"]) @ params["embedding"]["w"].T
    run = jax.jit(lambda p: model.run(p, {}, tokens, solver=solver, solve=BY_COARSE)[0])
    assert_same(run(params), expected)


def test_linen_gives_it_the_variables_of_one_block():
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x):
            shift = self.variable("shared", "shift", jnp.zeros, 3).value
            return x + jnp.tanh(nn.Dense(3)(x + shift)), None

    def coarse(p, u, dt):
        return Block(parent=None).apply(p, u)[0]

    arguments = {"variable_axes": {"params": 0}, "variable_broadcast": "shared", "length": 3}
    plain = nn.scan(Block, split_rngs={"params": True}, **arguments)()
    ours = lpjax.flax.scan(
        Block, solver=lpjax.MGRIT(coarse=(coarse,)), solve=BY_COARSE, **arguments
    )
    variables = random_like(lambda: plain.init(KEY, X))
    assert_same(*jax.jit(lambda v: (ours().apply(v, X), plain.apply(v, X)))(variables))


def test_nnx_gives_it_one_block():
    class Block(nnx.Module):
        def __init__(self, w):
            self.w = nnx.Param(w)

        def __call__(self, x):
            return x + jnp.sin(self.w * x)

    solver = lpjax.MGRIT(coarse=(lambda p, u, dt: p(u),))
    run = jax.jit(lambda ws: lpjax.flax.Stack([*map(Block, ws)], solver=solver)(X, solve=BY_COARSE))
    expected = X
    for w in X:
        expected = expected + np.sin(w * expected)
    assert_same(run(X), expected)


def test_on_any_level_of_either_pass_it_leaves_the_gradient_exact():
    model = Stack(DenseStep("tanh"), 8, 1.0)
    solvers = {
        "solver": lpjax.MGRIT(2, 3, ("identity", euler), on_failure="raise"),
        "adjoint": lpjax.MGRIT(2, 2, euler, on_failure="raise"),
    }

    def plain(params):
        return jax.lax.scan(lambda u, p: (euler(p, u, 1 / 8), None), X, params["layers"])[0].sum()

    ours = jax.value_and_grad(lambda params: model.run(params, {}, X, **solvers)[0].sum())
    params = random_like(lambda: model.init(KEY, (3,)))
    assert_same(*jax.jit(lambda p: (ours(p), jax.value_and_grad(plain)(p)))(params))
