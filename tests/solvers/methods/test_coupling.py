"""The test of whether a batch may be split."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend import core
from jax.interpreters import batching

import lpjax
import lpjax.layers
from lpjax.solvers._methods.pipeline.coupling import coupling
from tests.solvers.problems import assert_close, gradient, layer_mesh, plain_final, solved_final


def attention(u):
    return jax.nn.dot_product_attention(u, u, u, is_causal=True)


def convolution(u):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(u, jnp.ones((3, 3, 4, 4)), (1, 1), "SAME", None, None, layout)


def with_backward_rule(rule):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, g: (rule(g),))
    return identity


def with_weight_rule(rule):
    """`u * GAIN`, where `rule(u, g)` is the gradient of the gain."""
    scaled = jax.custom_vjp(jnp.multiply)
    scaled.defvjp(lambda u, w: (u * w, (u, w)), lambda kept, g: (g * kept[1], rule(kept[0], g)))
    return lambda u: scaled(u, GAIN)


def total(x):
    return x.sum((0, 1, 2))


def penalised(g):
    return g + 0.1


def looped(function):
    return lambda u: lax.fori_loop(0, 2, lambda _, u: function(u), u)


def branched(function):
    return lambda u: lax.cond(jnp.sum(GAIN) > 0, function, jax.nn.relu, u)


def substituted(columns):
    return jax.scipy.linalg.solve_triangular(jnp.ones((len(columns),) * 2), columns)


def through_a_ref(u):
    largest = jax.new_ref(jnp.zeros(u.shape[1:]))
    largest[...] = lax.stop_gradient(u).max(0)
    return u - largest[...]


def own_dropout(impl):
    def draw(x):
        key = jax.random.fold_in(jax.random.key(0, impl=impl), x.argmax())
        return x * jax.random.bernoulli(key, 0.5, x.shape)

    return jax.vmap(draw)


def new_operation(function, batch):
    """A primitive that no list of names can know."""
    primitive = core.Primitive("new")
    primitive.def_impl(function)
    primitive.def_abstract_eval(lambda x: x)
    if batch:
        rule = lambda _, xs, axes: batch(primitive.bind, *xs, *axes)  # noqa: E731
        batching.fancy_primitive_batchers[primitive] = rule
    return lambda u: u * primitive.bind(lax.stop_gradient(u))


GAIN = jnp.linspace(1.0, 2.0, 4)
MASK = np.arange(4.0).reshape(4, 1, 1, 1)
TABLE = np.sin(np.arange(2000.0)).reshape(-1, 1, 1, 1)
KEY = jax.random.key(0)
SEPARABLE = {
    "length": lambda u: u.reshape(len(u), -1).reshape(u.shape),
    "own-keys": own_dropout("threefry2x32"),
    "scattered": lambda u: u.at[..., 0].set(1).at[:, 1].add(2),
    "tiled": lambda u: jnp.tile(u[..., :2], 2),
    "spectral": lambda u: jnp.fft.irfft(jnp.fft.rfft(u)),
    "reversed-gradient": lambda u: with_backward_rule(jnp.negative)(u * GAIN),
    "attention": attention,
    "convolution": convolution,
    "our-convolution": lambda u: lpjax.layers.conv(u, jnp.ones((3, 3, 4, 4)), 0.0, padding="same"),
    "layer-norm": lambda u: jax.nn.gelu(jax.nn.standardize(u)),
    "flattened": lambda u: (u.reshape(-1, 4) @ jnp.eye(4)).reshape(u.shape),
    "pooled": lambda u: lax.reduce_window(u, -jnp.inf, lax.max, (1, 3, 3, 1), (1,) * 4, "SAME"),
    "sorted-and-rolled": lambda u: jnp.roll(jnp.sort(u), 1, 1).cumsum(2)[..., ::-1],
    "gathered": lambda u: jnp.take_along_axis(u, jnp.argsort(u), -1)[:, jnp.array([1, 0, 3, 2])],
    "one-mask-for-all": lambda u: u * jax.random.bernoulli(KEY, 0.5, u.shape[1:]),
    "inner-loop": lambda u: lax.fori_loop(0, 3, lambda i, u: jax.checkpoint(jnp.sin)(u), u),
    "our-pooling": lambda u: lpjax.layers.avg_pool(u, 3, 1, start=-1, outputs=4),
    "our-mirror": lpjax.layers.flip_horizontal,
    "interpolated": lambda u: jnp.interp(u, GAIN, GAIN**2),
    "substituted": lambda u: substituted(u.reshape(-1, 4).T).T.reshape(u.shape),
    "bias": lambda u: jax.jit(lambda u: u + GAIN)(u) * GAIN,
    "own-weight-rule": with_weight_rule(lambda u, g: total(u * g)),
    "where-in-a-loop": looped(lambda u: jnp.where(u > 0, u * GAIN, 0)),
    "where-in-a-branch": branched(lambda u: jnp.where(u > 0, u * GAIN, 0)),
    "solved-weights": lambda u: u @ jnp.linalg.inv(jnp.diag(GAIN)),
    "base-two": lambda u: jnp.exp2(jnp.log2(u * GAIN)),
    "special-functions": lambda u: jax.scipy.special.gammainc(GAIN, u),
    "counted-bits": lambda u: u * lax.population_count(lax.clz(u.astype(int))),
    "own-factors": lambda u: u * lax.linalg.lu(lax.stop_gradient(u))[0],
    "new-operation": new_operation(jnp.sin, lambda bind, x, axis: (bind(x), axis)),
    "looked-up": lambda u: u + GAIN[u.astype(int)],
}
COUPLED = {
    "new-operation": new_operation(jnp.flip, lambda bind, x, axis: (jax.lax.map(bind, x), 0)),
    "new-operation-without-vmap": new_operation(jnp.flip, None),
    "factorised-across": lambda u: u * lax.linalg.lu(lax.stop_gradient(u).T)[0].T,
    "table-in-a-jit": jax.jit(lambda u: u + TABLE[: len(u)]),
    "squared-gradient": with_backward_rule(lambda g: g * g),
    "inverted-gradient": with_backward_rule(lambda g: 1 / g),
    "rounded-gradient": with_backward_rule(lambda g: g.astype(int).astype(g.dtype)),
    "guided-gradient": with_backward_rule(lambda g: jnp.where(g > 0, g, 0)),
    "8-bit-weights": lambda u: u * GAIN.astype(jnp.float8_e4m3fn).astype(u.dtype),
    "substituted": lambda u: substituted(u.reshape(len(u), -1)).reshape(u.shape),
    "through-a-ref": through_a_ref,
    "penalty": with_backward_rule(penalised),
    "penalty-in-a-loop": looped(with_backward_rule(penalised)),
    "penalty-in-a-branch": branched(with_backward_rule(penalised)),
    "weight-penalty": lambda u: u * with_backward_rule(penalised)(GAIN),
    "weight-penalty-alone": with_weight_rule(lambda u, g: GAIN),
    "weight-gradient-by-statistic": with_weight_rule(lambda u, g: total(u * g) / total(u * u)),
    "weight-gradient-of-all-pairs": with_weight_rule(lambda u, g: total(u * total(g))),
    "size-in-an-array": lambda u: u / jnp.prod(jnp.array(u.shape)),
    "size-in-numpy": lambda u: u * (np.ones(4) / len(u)),
    "size-in-a-fill": lambda u: u * jnp.full_like(u, 1 / len(u)),
    "size-as-a-power": lambda u: u ** len(u),
    "size-as-an-axis": lambda u: u.cumsum(1 if len(u) > 2 else 2),
    "clipped-gradient": with_backward_rule(lambda g: g / jnp.linalg.norm(g)),
    "gradient-by-size": with_backward_rule(lambda g: g / g.size**0.5),
    "clipped-weight-gradient": lambda u: u * with_backward_rule(jnp.tanh)(GAIN),
    "named-sum": jax.vmap(lambda x: x - lax.psum(x, "examples"), axis_name="examples"),
    "own-rbg-keys": own_dropout("rbg"),
    "branch": lambda u: u * (MASK if len(u) == len(MASK) else MASK[:1]),
    "numpy-index": lambda u: u + np.arange(len(u)).reshape(-1, 1, 1, 1),
    "factorised": lambda u: lax.linalg.lu(u.reshape(len(u), -1))[0].reshape(u.shape),
    "mean": lambda u: u - u.mean(),
    "dropout": lambda u: u * jax.random.bernoulli(KEY, 0.5, u.shape),
    "size": lambda u: u / u.shape[0],
    "index": lambda u: u + jnp.arange(u.shape[0])[:, None, None, None],
    "reversed": lambda u: u[::-1],
    "rolled": lambda u: jnp.roll(u, 1, 0),
    "shifted": lambda u: lax.pad(u, 0.0, [(1, -1, 0)] + [(0, 0, 0)] * 3),
    "first": lambda u: u + u[:1],
    "overwritten": lambda u: lax.dynamic_update_slice(u, jnp.ones((1, 4, 4, 4)), (0,) * 4),
    "scattered": lambda u: u.at[0].set(0),
    "summed": lambda u: u.cumsum(0),
    "gram": lambda u: jnp.einsum("a...,b...,b...->a...", u, u, u),
    "shuffled": lambda u: jnp.moveaxis(u, 0, -1).reshape(u.shape),
    "pooled": lambda u: lax.reduce_window(u, -jnp.inf, lax.max, (3, 1, 1, 1), (1,) * 4, "SAME"),
    "scanned": lambda u: lax.scan(lambda c, x: (c + x, c + x), jnp.zeros(u.shape[1:]), u)[1],
    "nested": lambda u: jax.jit(jax.checkpoint(lambda u: jax.nn.softmax(u, 0)))(u),
    "closure": lambda u: u * jnp.arange(4.0)[:, None, None, None],
    "transposed": lambda u: u.swapaxes(0, 1),
}


def reason(function, part):
    return coupling(lambda state: [function(*state)], [np.ones((4, 4, 4, 4))], [True], part)


@pytest.mark.parametrize("name", SEPARABLE)
def test_independent_examples_are_split(name):
    assert reason(SEPARABLE[name], 2) is None
    if name != "gathered":  # JAX gathers differently along an axis of length 1.
        assert reason(SEPARABLE[name], 1) is None


@pytest.mark.parametrize("name", COUPLED)
def test_coupling_is_found(name):
    assert reason(COUPLED[name], 2) is not None


@pytest.mark.filterwarnings("error:Pipeline does not split")
def test_a_step_that_treats_one_example_differently_gets_two():
    def step(p, u, dt):
        return u + dt * jax.nn.softmax((u @ p).squeeze(), axis=1).reshape(u.shape)

    rng = np.random.default_rng(0)
    problem = step, jnp.asarray(rng.normal(size=(4, 3, 3))), jnp.asarray(rng.normal(size=(4, 3, 3)))
    final = solved_final(lpjax.Pipeline(4, layer_mesh(2)))
    assert_close(gradient(final, *problem), gradient(plain_final, *problem))
