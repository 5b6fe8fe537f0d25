"""Every hand-written VJP against autodiff of a plain form, under each transformation.

Forward mode and second derivatives follow from the VJP, and are compared in the same way.

The cases are the benchmark's; choose some with `-k`. Compiling is nearly all of the time that they
take, so each case has one program for its plain form and one for all variants of ours.
"""

import importlib
import inspect
import pkgutil
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

from lpjax import layers
from lpjax._custom_vjp import custom_vjp
from lpjax.benchmark._layers import all_cases
from lpjax.layers import _correlate
from tests.layers.derivatives import hessian_product, hessian_products

CASES = all_cases()
COPIES = 4
# A loop's rule and the rounding of transfers have no plain form, and have tests of their own.
TESTED_ON_THEIR_OWN = {"lpjax.layers._bounded_while_vjp", "lpjax.layers._transfer"}


class Variant(NamedTuple):
    """One way to call a case. The arguments in `mapped` hold `COPIES` values on a first axis."""

    shapes: int  # an index into the case's `tested`
    dtype: str = "float64"
    mapped: tuple[int, ...] = ()
    sharded: bool = False

    def transform(self, function, count):
        if not self.mapped:
            return function
        axes = [0 if i in self.mapped else None for i in range(count)]
        batched = jax.vmap(jax.checkpoint(function), axes)
        if not self.sharded:
            return batched
        return jax.shard_map(
            batched,
            mesh=Mesh(jax.devices()[:2], ("data",)),
            in_specs=tuple(PartitionSpec("data") if a == 0 else PartitionSpec() for a in axes),
            out_specs=PartitionSpec("data"),
            check_vma=True,
        )


def every_shape(case):
    return [Variant(index) for index in range(len(case.tested))]


def every_variant(case):
    arguments = tuple(range(len(case.tested[0])))
    return [
        *every_shape(case),
        Variant(0, "float32"),
        Variant(0, "bfloat16"),
        *[Variant(0, mapped=(i,), sharded=True) for i in arguments],
        *[Variant(0, mapped=arguments)] * (len(arguments) > 1),
    ]


def draw(shapes, dtype="float64", positive=False, ties=False):
    """Normal values, every third on or near a kink; or with `ties`, only five different values."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    for array in arrays:
        array.flat[1::3] = [0.0, 0.1, -0.1, 0.03, -0.06]
        if ties:
            array[...] = rng.choice([-1, -0.5, 0, 0.5, 1], array.shape)
    return [np.asarray(np.abs(a) + 0.125 if positive else a).astype(dtype) for a in arrays]


def value_and_vjp(function, args, scale=1.0):
    """The cotangent is in multiples of 1/4, which are the same in every dtype, times `scale`."""
    y, pull_back = jax.vjp(function, *args)
    scale = np.asarray(scale)
    g = np.random.default_rng(1).choice([-1.25, -0.5, 0.75, 1.5], y.shape[scale.ndim :])
    return y, *pull_back(np.asarray(np.multiply.outer(scale, g), y.dtype))


def assert_close(found, expected, dtype, label, least_size=0):
    """Compare with float64 results, to a few roundings of each one's largest entry."""
    roundings = 4 if dtype == "bfloat16" else 16
    for index, (actual, desired) in enumerate(zip(found, expected, strict=True)):
        where = f"{label}: " + (f"the gradient of argument {index - 1}" if index else "the value")
        assert (actual.shape, actual.dtype) == (desired.shape, dtype), where
        assert np.isfinite(desired).all(), where
        atol = roundings * float(jnp.finfo(dtype).eps) * np.abs(desired).max(initial=least_size)
        np.testing.assert_allclose(np.asarray(actual, float), desired, 0, atol, err_msg=where)


def assert_agree(case, variants):
    scales = np.array([1, 2, 0.5, 1])  # Each copy has a cotangent of its own.
    plain = jax.jit(lambda sets: [value_and_vjp(case.plain, args) for args in sets])

    @jax.jit
    def ours(sets):
        return [
            value_and_vjp(v.transform(case.function, len(args)), args, scales if v.mapped else 1.0)
            for v, args in zip(variants, sets, strict=True)
        ]

    def expect_one(variant, args):
        sets = [draw(shapes, positive=case.positive) for shapes in case.tested]
        sets[variant.shapes] = [np.asarray(a, float) for a in args]
        return jax.device_get(plain(sets)[variant.shapes])

    def expect(variant, args):
        if not variant.mapped:
            return expect_one(variant, args)
        copies = [
            expect_one(variant, [a[n] if i in variant.mapped else a for i, a in enumerate(args)])
            for n in range(COPIES)
        ]
        y, *gradients = map(np.stack, zip(*copies, strict=True))
        scaled = [(gradient.T * scales).T for gradient in gradients]
        return y, *(d if i in variant.mapped else d.sum(0) for i, d in enumerate(scaled))

    def arguments(variant, ties):
        shapes = enumerate(case.tested[variant.shapes])
        shapes = [(COPIES, *shape) if i in variant.mapped else shape for i, shape in shapes]
        return draw(shapes, variant.dtype, case.positive, ties)

    for ties in False, True:
        sets = [arguments(variant, ties) for variant in variants]
        with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
            results = jax.device_get(ours(sets))
        for variant, args, found in zip(variants, sets, results, strict=True):
            # Ties can cancel a whole result, which leaves only the rounding of terms of size 1.
            label, least_size = f"{variant}, {ties=}", 1 if ties else 0
            assert_close(found, expect(variant, args), variant.dtype, label, least_size)


@pytest.mark.parametrize("name", CASES)
def test_matches_autodiff(name):
    assert_agree(CASES[name], every_variant(CASES[name]))


def assert_other_derivatives_agree(case, transform=lambda function: function, leading=()):
    shapes = [(*leading, *shape) for shape in case.tested[0]]
    rng = np.random.default_rng(2)
    direction = [jnp.asarray(rng.normal(size=shape)) for shape in shapes]
    ours, plain = transform(case.function), transform(case.plain)

    def loss(function):
        # Curved, so that a linear layer has a second derivative too.
        return lambda args: jnp.sum(jnp.sqrt(1 + (function(*args) + 1) ** 2))

    @jax.jit
    def both(args):
        found = hessian_products(loss(ours), args, direction)
        expected = dict.fromkeys(found, hessian_product(loss(plain), args, direction))
        expected["forward"] = expected["linearized"] = jax.jvp(plain, args, direction)
        y, linear = jax.linearize(ours, *args)
        found["linearized"] = y, linear(*direction)
        found["forward"] = jax.jvp(ours, args, direction)
        return found, expected

    for ties in False, True:
        args = draw(shapes, positive=case.positive, ties=ties)
        if case.function is layers.smooth_relu:  # It has no second derivative at 0.1 and -0.1.
            args = [1.5 * args[0]]
        found, expected = jax.device_get(both(args))
        for modes in found:
            for actual, desired in zip(found[modes], expected[modes], strict=True):
                atol, label = 1e-12 * np.abs(desired).max(initial=1), f"{modes}, {ties=}"
                np.testing.assert_allclose(actual, desired, 0, atol, False, label, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_forward_mode_and_second_derivatives_match_autodiff(name):
    assert_other_derivatives_agree(CASES[name])


@pytest.mark.parametrize(
    "name", ["relu", "live_relu", "bounded_relu", "noisy_relu", "elementwise_max", "l1_penalty"]
)
def test_second_derivatives_keep_the_slopes_at_kinks_inside_a_scan(name):
    def scanned(function):
        return lambda *args: jax.lax.map(lambda args: function(*args), args)

    assert_other_derivatives_agree(CASES[name], scanned, (2,))


@pytest.mark.parametrize("name", ["dense", "conv", "batch_norm", "dropout", "max_pool"])
def test_forward_mode_and_second_derivatives_under_shard_map_vmap_and_checkpoint(name):
    def transform(function):
        count = len(CASES[name].tested[0])
        mapped = Variant(0, mapped=(0,), sharded=True).transform(function, count)
        return lambda x, *shared: mapped(x, *(array[0] for array in shared))

    assert_other_derivatives_agree(CASES[name], transform, (COPIES,))


def test_complex_numbers():
    z, direction = (np.array([0.3 + 0.5j, -1j]) * scale for scale in (1, 2 - 1j))

    def derivatives(tanh):
        products = hessian_products(lambda z: jnp.sum(jnp.abs(tanh(z))), z, direction)
        return [jax.jvp(tanh, (z,), (direction,))[1], *products.values()]

    found, expected = jax.jit(lambda: (derivatives(layers.tanh), derivatives(jnp.tanh)))()
    np.testing.assert_allclose(found, expected, 1e-12)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("conv")])
def test_convolution_of_accelerators(name, monkeypatch):
    monkeypatch.setattr(_correlate.lax, "platform_dependent", lambda *a, cpu, default: default(*a))
    assert_agree(CASES[name], every_shape(CASES[name]))
    assert_other_derivatives_agree(CASES[name])


@pytest.mark.parametrize("name", ["dense", "conv"])
def test_under_shard_map_with_inputs_and_weights_on_different_axes(name):
    x_shape, w_shape, b_shape = CASES[name].tested[0]
    args = draw([(2, *x_shape), (2, *w_shape), b_shape])

    def over_both(f):
        return jax.vmap(jax.vmap(f, (0, None, None)), (None, 0, None))

    sharded = jax.shard_map(
        over_both(CASES[name].function),
        mesh=Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("layers", "data")),
        in_specs=(PartitionSpec("data"), PartitionSpec("layers"), PartitionSpec()),
        out_specs=PartitionSpec("layers", "data"),
        check_vma=True,
    )
    found = jax.jit(partial(value_and_vjp, sharded))(args)
    expected = jax.jit(partial(value_and_vjp, over_both(CASES[name].plain)))(args)
    assert_close(found, expected, "float64", name)


@pytest.mark.parametrize(
    ("name", "saved_bytes"),
    [
        ("tanh", 8 * 35),  # The output.
        ("relu", 35),  # A mask.
        ("bounded_relu", 35),
        ("abs", 35),
        ("dropout", 35),
        ("smooth_relu", 8 * 35),  # The input.
        ("gaussian", 8 * 35),
        ("dense", 8 * (15 + 12)),  # The input and the weights.
        ("conv", 8 * (120 + 54)),  # The same: no patches.
        ("locally_connected", 8 * (48 + 288)),
        ("affine", 0),
        ("zero_pad", 0),
        ("weighted_sum", 0),
        ("cross_entropy", 8 * 24),  # The slope.
    ],
)
def test_saves_little(name, saved_bytes):
    case = CASES[name]
    saved = jax.eval_shape(lambda *args: jax.vjp(case.function, *args)[1], *draw(case.tested[0]))
    assert sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(saved)) == saved_bytes


def test_every_rule_is_reached_by_a_case(monkeypatch):
    reached, call = set(), custom_vjp.__call__

    def record(rule, *args, **kwargs):
        reached.update([rule, inspect.getmodule(inspect.unwrap(rule.fun))])
        return call(rule, *args, **kwargs)

    monkeypatch.setattr(custom_vjp, "__call__", record)
    jax.clear_caches()  # A function that is traced already would not call its rules again.
    for case in CASES.values():
        jax.eval_shape(case.function, *draw(case.tested[0]))

    names = [found.name for found in pkgutil.walk_packages(layers.__path__, "lpjax.layers.")]
    missed = []
    for module in map(importlib.import_module, sorted(set(names) - TESTED_ON_THEIR_OWN)):
        rules = {k: v for k, v in vars(module).items() if isinstance(v, custom_vjp)}
        own = {k: rule for k, rule in rules.items() if rule.__module__ == module.__name__}
        missed += [f"{module.__name__}.{k}" for k, rule in own.items() if rule not in reached]
        if "custom_vjp" in inspect.getsource(module) and module not in reached:
            missed.append(module.__name__)
    assert not missed


def test_python_numbers_outside_jit():
    assert jax.jvp(layers.relu, (1.0,), (2.0,)) == (1, 2)
    np.testing.assert_allclose(jax.hessian(layers.tanh)(0.5), jax.hessian(jnp.tanh)(0.5), 1e-12)
