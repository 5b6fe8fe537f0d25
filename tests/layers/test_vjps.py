"""Every hand-written VJP against autodiff of a plain form, under each transformation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from lpjax import layers
from lpjax.layers import _correlate

# Compiling is nearly all of the time that these tiny cases take.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


class Case(NamedTuple):
    function: Callable
    plain: Callable
    shapes: list[tuple[int, ...]]


def plain_smooth_relu(x):
    return jnp.where(x <= -0.1, 0, jnp.where(x >= 0.1, x, 2.5 * x * x + x / 2 + 0.025))


def dense_case(*shapes):
    return Case(layers.dense, lambda x, w, b: jnp.tensordot(x, w, 1) + b, shapes)


def conv_case(stride, padding, lax_padding, *shapes):
    def plain(x, w, b):
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, w, (stride, stride), lax_padding, dimension_numbers=layout)
        return y + b

    return Case(partial(layers.conv, stride=stride, padding=padding), plain, shapes)


def plain_cross_entropy(z, t):
    return jnp.sum(lax.stop_gradient(t) * (jnp.log(jnp.exp(z).sum(-1, keepdims=True)) - z), -1)


LABELS = np.array([2, 0, 3])
CASES = {
    "tanh": Case(layers.tanh, jnp.tanh, [(5, 7)]),
    "relu": Case(layers.relu, lambda x: jnp.where(x > 0, x, 0), [(5, 7)]),
    "smooth_relu": Case(layers.smooth_relu, plain_smooth_relu, [(5, 7)]),
    "dense": dense_case((5, 3), (3, 4), (4,)),
    "conv": conv_case(1, "same", "SAME", (2, 5, 4, 3), (3, 3, 3, 2), (2,)),
    "zero_pad": Case(
        partial(layers.zero_pad, features=5), lambda x: x @ jnp.eye(3, 5), [(2, 4, 3)]
    ),
    "cross_entropy": Case(layers.cross_entropy, plain_cross_entropy, [(2, 3, 4), (2, 3, 4)]),
    "sparse_cross_entropy": Case(
        partial(layers.sparse_cross_entropy, labels=LABELS),
        lambda z: jnp.log(jnp.exp(z).sum(-1)) - z[np.arange(3), LABELS],
        [(3, 4)],
    ),
    "tikhonov": Case(
        lambda a, b: layers.tikhonov({"a": a, "b": [b]}),
        lambda a, b: (jnp.vdot(a, a) + b**2) / 2,
        [(3, 2), ()],
    ),
    "time_derivative": Case(
        lambda a, b, t: layers.time_derivative((a, b), 1 + t * t),
        lambda a, b, t: (
            sum(jnp.sum((w[n] - w[n - 1]) ** 2) for w in (a, b) for n in (1, 2, 3))
            / (2 * (1 + t * t) ** 2)
        ),
        [(4, 2, 3), (4,), ()],
    ),
}
CONV_SHAPES = {
    "conv-strided": conv_case(2, "same", "SAME", (2, 6, 5, 1), (3, 3, 1, 2), ()),
    "conv-even-pixel-bias": conv_case(1, "same", "SAME", (1, 4, 3, 2), (2, 4, 2, 3), (4, 3, 1)),
    "conv-stride-over-size": conv_case(3, "same", "SAME", (2, 6, 8, 2), (1, 1, 2, 2), (2,)),
    "conv-size-over-image": conv_case(1, "same", "SAME", (2, 1, 2, 2), (7, 7, 2, 1), (1,)),
    "conv-unpadded": conv_case(1, 0, "VALID", (2, 4, 5, 2), (4, 2, 2, 3), (3,)),
    "conv-overhang": conv_case(2, 1, [(1, 2), (1, 1)], (2, 6, 5, 2), (3, 3, 2, 2), (4, 3, 2)),
    "conv-padding-over-size": conv_case(1, 3, [(3, 3)] * 2, (1, 2, 2, 1), (2, 2, 1, 2), (2,)),
}
OTHER_SHAPES = {
    "dense-vector": dense_case((3,), (3, 1), ()),
    "dense-sequence": dense_case((2, 5, 3), (3, 4), (5, 1)),
    "dense-empty": dense_case((0, 3), (3, 4), (4,)),
    "zero_pad-nothing": Case(partial(layers.zero_pad, features=3), lambda x: x, [(2, 3)]),
    "time_derivative-one-layer": Case(
        partial(layers.time_derivative, dt=0.5), lambda w: 0 * w.sum(), [(1, 3)]
    ),
}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


def draw(shapes, dtype=np.float64):
    """Normal values, with every third on or near a kink of the activations."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    for array in arrays:
        array.flat[1::3] = [0.0, 0.1, -0.1, 0.03, -0.06]
    return [array.astype(dtype) for array in arrays]


def value_and_vjp(function, args):
    y, pull_back = jax.vjp(function, *args)
    # Multiples of 1/4 are the same cotangent in every dtype.
    g = np.random.default_rng(1).choice([-1.25, -0.5, 0.75, 1.5], y.shape)
    return y, *pull_back(np.asarray(g, y.dtype))


def assert_agree(function, plain, args):
    """Compare with `plain` in float64, to a few roundings of each result's largest entry."""
    dtype = args[0].dtype
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = jit(partial(value_and_vjp, function))(args)
    expected = jit(partial(value_and_vjp, plain))([np.asarray(a, float) for a in args])
    for actual, desired in zip(found, expected, strict=True):
        assert (actual.shape, actual.dtype) == (desired.shape, dtype)
        roundings = 4 if dtype == jnp.bfloat16 else 16
        atol = roundings * float(jnp.finfo(dtype).eps) * np.abs(desired).max(initial=0)
        np.testing.assert_allclose(np.asarray(actual, float), desired, rtol=0, atol=atol)


@each(CASES | CONV_SHAPES | OTHER_SHAPES)
def test_matches_autodiff(case):
    assert_agree(case.function, case.plain, draw(case.shapes))


@each(CASES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_keeps_lower_precision(case, dtype):
    assert_agree(case.function, case.plain, draw(case.shapes, dtype))


@each(CONV_SHAPES)
def test_convolution_of_accelerators(case, monkeypatch):
    monkeypatch.setattr(_correlate.lax, "platform_dependent", lambda *a, cpu, default: default(*a))
    assert_agree(case.function, case.plain, draw(case.shapes))


@each(CASES)
def test_under_checkpoint_and_vmap(case):
    args = draw([(3, *shape) for shape in case.shapes])
    assert_agree(jax.vmap(jax.checkpoint(case.function)), jax.vmap(case.plain), args)


@pytest.mark.parametrize(
    ("name", "varying"),
    [(name, i) for name, case in CASES.items() for i in range(len(case.shapes))],
)
def test_under_shard_map_with_the_other_arguments_replicated(name, varying):
    function, plain, shapes = CASES[name]
    axes = [0 if i == varying else None for i in range(len(shapes))]
    args = draw([(4, *shape) if i == varying else shape for i, shape in enumerate(shapes)])
    sharded = jax.shard_map(
        jax.vmap(function, axes),
        mesh=Mesh(jax.devices()[:2], ("data",)),
        in_specs=tuple(PartitionSpec("data") if axis == 0 else PartitionSpec() for axis in axes),
        out_specs=PartitionSpec("data"),
        check_vma=True,
    )
    assert_agree(sharded, jax.vmap(plain, axes), args)


@pytest.mark.parametrize("name", ["dense", "conv"])
def test_under_shard_map_with_inputs_and_weights_on_different_axes(name):
    function, plain, (x_shape, w_shape, b_shape) = CASES[name]

    def over_both(f):
        return jax.vmap(jax.vmap(f, (0, None, None)), (None, 0, None))

    sharded = jax.shard_map(
        over_both(function),
        mesh=Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("layers", "data")),
        in_specs=(PartitionSpec("data"), PartitionSpec("layers"), PartitionSpec()),
        out_specs=PartitionSpec("layers", "data"),
        check_vma=True,
    )
    assert_agree(sharded, over_both(plain), draw([(2, *x_shape), (2, *w_shape), b_shape]))


@pytest.mark.parametrize(
    ("name", "saved_bytes"),
    [
        ("tanh", 8 * 35),  # The output.
        ("relu", 35),  # A mask.
        ("smooth_relu", 8 * 35),  # The input.
        ("dense", 8 * (15 + 12)),  # The input and the weights.
        ("conv", 8 * (120 + 54)),  # The same: no patches.
        ("zero_pad", 0),
        ("cross_entropy", 8 * 24),  # The slope.
    ],
)
def test_saves_little(name, saved_bytes):
    function, _, shapes = CASES[name]
    saved = jax.eval_shape(lambda *args: jax.vjp(function, *args)[1], *draw(shapes))
    assert sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(saved)) == saved_bytes
