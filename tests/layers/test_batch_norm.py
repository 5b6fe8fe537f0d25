"""Batch normalisation against Flax and NumPy."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

from lpjax import layers
from tests.layers.derivatives import hessian_products

KEY = jax.random.key(0)
X, Z = np.random.default_rng(0).normal(1, 2, (2, 4, 5, 3))
SCALE_SHIFT = np.array([[1.5, -0.5, 2.0], [0.25, 1.0, -1.0]])
PARAMS = {"scale_shift": SCALE_SHIFT}
MEAN, VARIANCE = np.array([0.5, -1.0, 2.0]), np.array([0.25, 1.0, 3.0])
STATE = {"mean": MEAN, "variance": VARIANCE, "count": np.int32(2)}


def standardised(x, mean=None, variance=None):
    x = np.asarray(x, float)
    if mean is None:
        mean, variance = (f(x.reshape(-1, x.shape[-1]), 0) for f in (np.mean, np.var))
    return (x - mean) / np.sqrt(variance + 1e-5)


def assert_close(found, expected, atol=1e-12):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=0, atol=atol), found, expected)


@pytest.mark.parametrize("shape", [(6, 3), (2, 4, 3), (2, 3, 2, 3), (2, 2, 3, 2, 3)])
def test_matches_flax(shape):
    x = np.random.default_rng(0).normal(1, 2, shape)
    variables = {
        "params": dict(zip(("scale", "bias"), SCALE_SHIFT, strict=True)),
        "batch_stats": {"mean": MEAN, "var": VARIANCE},
    }

    def both(x, train):
        ours = layers.BatchNorm(epsilon=1e-3).run(PARAMS, STATE, x, train=train)[0]
        theirs = nn.BatchNorm(
            not train, epsilon=1e-3, param_dtype=float, force_float32_reductions=False
        )
        return ours, theirs.apply(variables, x, mutable=True)[0]

    for ours, theirs in jax.jit(lambda x: [both(x, train) for train in (True, False)])(x):
        assert_close(ours, theirs)


def test_flags_and_post_ops_in_order():
    post_ops = [("sum", -2), ("relu", 3), ("sum", 0.5)]
    options = {"use_scale_shift": False, "use_global_stats": True, "fuse_relu": True}
    layer = layers.BatchNorm(**options, post_ops=post_ops)
    shapes = X.shape[1:], Z.shape[1:]
    assert (layer.init(KEY, shapes), layer.output_shape(shapes)) == ({}, shapes[0])
    assert {layer} == {layers.BatchNorm(**options, post_ops=tuple(post_ops))}
    y, state = jax.jit(partial(layer.run, train=True))({}, STATE, (X, Z))
    assert_close(y, 3 * (standardised(X, MEAN, VARIANCE).clip(0) - 2 * Z).clip(0) + 0.5 * Z)
    assert_close(state, STATE, atol=0)


def test_one_value_gives_the_shift_and_no_gradient():
    def total(x):
        y, state = layers.BatchNorm(0.5).run(PARAMS, STATE, x, train=True)
        return y.sum(), (y, state["variance"])

    found = jax.jit(jax.grad(total, has_aux=True))(X[0, :1])
    assert_close(found, (np.zeros((1, 3)), (SCALE_SHIFT[1:], VARIANCE / 2)))


@pytest.mark.parametrize(("mean", "outlier"), [(1e4, 0), (-1e6, 0), (1e4, 100)])
def test_is_accurate_in_float32_whatever_the_mean(mean, outlier):
    noise, g = np.random.default_rng(0).normal(size=(2, 16, 16, 16, 2)).astype(np.float32)
    x = noise + np.float32(mean)
    x[:2] += outlier  # The examples from which the mean is first estimated.

    @jax.jit
    def with_gradient(x):
        y, pull_back = jax.vjp(layers.batch_norm, x)
        return y, pull_back(g)[0]

    y, axes = standardised(x), (0, 1, 2)
    dx = (g - g.mean(axes) - y * (g * y).mean(axes)) / np.sqrt(x.astype(float).var(axes) + 1e-5)
    assert_close(with_gradient(x), (y, dx), atol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_keeps_its_statistics_in_float32(dtype):
    # The variance, and the number of values, are both beyond the range of float16.
    x = np.random.default_rng(0).normal(1000, 400, (70_000, 2)).astype(dtype)
    layer = layers.BatchNorm()
    params, first = layer.init(KEY, (2,), dtype), layer.init_state((2,), dtype)
    y, state = jax.jit(partial(layer.run, train=True))(params, first, x)
    assert y.dtype == params["scale_shift"].dtype == dtype
    assert first["variance"].dtype == state["variance"].dtype == jnp.float32
    np.testing.assert_allclose(state["mean"], x.astype(float).mean(0), rtol=1e-5)
    np.testing.assert_allclose(state["variance"], x.astype(float).var(0, ddof=1), rtol=1e-5)
    assert_close(np.asarray(y, float), standardised(x), atol=4 * float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize(
    ("momentum", "shares"),
    [(None, [1 / 3] * 3), (-1, [1 / 3] * 3), (0.9, [0.81, 0.09, 0.1]), (0, [0, 0, 1])],
)
def test_running_statistics(momentum, shares):
    batches = np.random.default_rng(0).normal(1, 2, (3, 4, 2, 3))
    layer = layers.BatchNorm(momentum, epsilon=0.1)
    stale = {"mean": np.full(3, np.nan, "f"), "variance": np.full(3, 9, "f"), "count": np.int32(5)}

    # A scan also refuses a state whose float32 the float64 batches would change.
    @jax.jit
    def epoch(state):
        def step(state, x):
            return layer.run(PARAMS, state, x, train=True)[::-1]

        return jax.lax.scan(step, layer.reset_state(state), batches)[0]

    mean, variance = shares @ batches.mean((1, 2)), shares @ batches.var((1, 2)) * 8 / (7 + 0.1)
    assert_close(epoch(stale), {"mean": mean, "variance": variance, "count": 3}, atol=2e-6)


def test_starts_as_the_identity_and_evaluation_keeps_the_state():
    layer = layers.BatchNorm()
    first = layer.init_state((5, 3), float)
    y, state = jax.jit(layer.run)(layer.init(KEY, (5, 3), float), first, X)
    assert_close(y, standardised(X, 0, 1))
    assert_close(state, {"mean": np.zeros(3), "variance": np.ones(3), "count": 0}, atol=0)


def training_step(axis_name, params, x, g):
    def loss(params, x):
        y, state = layers.BatchNorm(axis_name=axis_name).run(params, STATE, x, train=True)
        return jnp.sum(y * g), (y, state)

    (dparams, dx), (y, state) = jax.grad(loss, (0, 1), has_aux=True)(params, x)
    return (y, dx), state, dparams


@pytest.mark.parametrize("mapping", ["shard_map", "pmap", "vmap"])
def test_a_batch_split_over_devices_equals_the_whole(mapping):
    step = partial(training_step, "data")
    if mapping == "shard_map":
        split, whole = PartitionSpec("data"), PartitionSpec()
        specs = {"in_specs": (whole, split, split), "out_specs": (split, whole, whole)}
        mesh = Mesh(jax.devices()[:2], ("data",))
        found = jax.jit(jax.shard_map(step, mesh=mesh, **specs))(PARAMS, X, Z)
    else:
        mapped = getattr(jax, mapping)(step, axis_name="data", in_axes=(None, 0, 0))
        mapped = jax.jit(mapped) if mapping == "vmap" else mapped
        data, state, dparams = jax.device_get(mapped(PARAMS, *np.reshape((X, Z), (2, 2, 2, 5, 3))))
        found = (
            jax.tree.map(np.concatenate, data),
            jax.tree.map(lambda copies: copies[1], state),
            jax.tree.map(lambda parts: parts.sum(0), dparams),
        )
    assert_close(found, jax.jit(partial(training_step, None))(PARAMS, X, Z))


@pytest.mark.parametrize("mapping", ["shard_map", "vmap", "vmap of copies"])
def test_second_derivatives_of_a_split_batch_equal_those_of_the_whole(mapping):
    def split(x, scale_shift):
        def part(x):
            return layers.batch_norm(x, scale_shift, axis_name="data")

        if mapping == "shard_map":
            mesh, spec = Mesh(jax.devices()[:2], ("data",)), PartitionSpec("data")
            return jax.shard_map(part, mesh=mesh, in_specs=spec, out_specs=spec)(x)
        axis = 0 if mapping == "vmap" else None
        return jax.vmap(part, axis, axis, "data", len(x))(x)

    def products(normalise):
        args, direction = jax.device_put(((X, SCALE_SHIFT), (Z, np.cos(SCALE_SHIFT))))
        return hessian_products(lambda args: jnp.sin(normalise(*args)).sum(), args, direction)

    assert_close(*jax.jit(lambda: (products(split), products(layers.batch_norm)))())


@pytest.mark.parametrize(
    ("statistics", "with_weights", "sums", "saved_batches"),
    [
        ({}, True, 2, 1),
        ({}, False, 2, 1),  # dx itself needs both sums.
        ({"mean": MEAN, "variance": VARIANCE}, True, 2, 1),
        ({"mean": MEAN, "variance": VARIANCE}, False, 0, 0),
    ],
)
def test_backward_pass_does_only_what_is_asked(statistics, with_weights, sums, saved_batches):
    def normalise(x, scale_shift=SCALE_SHIFT):
        return layers.batch_norm(x, scale_shift, **statistics)

    arguments = (X, SCALE_SHIFT) if with_weights else (X,)
    pull_back = jax.eval_shape(lambda *args: jax.vjp(normalise, *args)[1], *arguments)
    assert sum(leaf.shape == X.shape for leaf in jax.tree.leaves(pull_back)) == saved_batches
    assert str(jax.make_jaxpr(lambda f, g: f(g))(pull_back, Z)).count("reduce_sum") == sums


def test_second_derivatives_see_the_statistics():
    def plain(x):
        return (x - x.mean((0, 1))) / jnp.sqrt(x.var((0, 1)) + 1e-5)

    def curvature(f, x):
        return jax.grad(lambda x: jnp.sum(jax.grad(lambda x: jnp.sum(f(x) ** 3))(x) * Z))(x)

    assert_close(*jax.jit(lambda x: (curvature(layers.batch_norm, x), curvature(plain, x)))(X))


WITH_SUM = layers.BatchNorm(post_ops=[("sum", 1)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.batch_norm(X[0, 0]), "up to three spatial axes"),
        (lambda: layers.batch_norm(X[:0]), "empty batch"),
        (lambda: layers.batch_norm(X, SCALE_SHIFT.T), r"scale_shift must have shape \(2, 3\)"),
        (lambda: layers.batch_norm(X, mean=MEAN), "both mean and variance"),
        (lambda: layers.batch_norm(X, mean=0.0, variance=VARIANCE), r"mean must have shape \(3,\)"),
        (lambda: layers.batch_norm(X, z=Z), "give z exactly when"),
        (lambda: layers.batch_norm(X, post_ops=[("sum", 1)]), "give z exactly when"),
        (lambda: layers.batch_norm(X, post_ops=[("sum", 1)], z=Z[0]), "z must have shape"),
        (lambda: layers.BatchNorm(post_ops=[("tanh", 1)]), "unknown post-op 'tanh'"),
        (lambda: layers.BatchNorm(post_ops=("relu", 1)), "must hold pairs"),
        (lambda: layers.BatchNorm(post_ops=[("relu", np.inf)]), "scale must be a finite number"),
        (lambda: layers.BatchNorm(1.5), "momentum must be at most 1"),
        (lambda: layers.BatchNorm(epsilon=0), "epsilon must be a positive"),
        (lambda: layers.BatchNorm().init(KEY, (2,) * 5), "up to three spatial axes"),
        (lambda: layers.BatchNorm().output_shape(((3,), (3,))), "and else one; got 2"),
        (lambda: WITH_SUM.output_shape(((3,), (4,))), "x and z must have one shape"),
        (lambda: WITH_SUM.run(PARAMS, STATE, X), r"two inputs \(x, z\)"),
        (lambda: layers.BatchNorm().run(PARAMS, STATE | {"mean": Z}, X, train=True), "state is"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(call)
