import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh

import lpjax
import lpjax.flax
from tests.flax.common import (
    DEPTH,
    F64,
    SERIAL,
    AttentionBlock,
    ConvBlock,
    DenseBlock,
    assert_close,
    filled,
    mgrit,
    normal,
)

KEY = jax.random.key(3)
X = normal(2, 3)
LAYERED = {
    "variable_axes": {"params": 0, "batch_stats": 0},
    "split_rngs": {"params": True, "dropout": True},
    "in_axes": nn.broadcast,
    "length": DEPTH,
}


def ours(solver=SERIAL, **options):
    return functools.partial(lpjax.flax.scan, solver=solver, **options)


def network(scan, block, **arguments):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, *args, **kwargs):
            return scan(block, **LAYERED | arguments)()(*args, **kwargs)

    return Network()


def variables_of(model, *args):
    return filled(jax.eval_shape(lambda: model.init(KEY, *args)))


def assert_like_flax(block, *args, mutable=False, **arguments):
    flax, lp = (network(scan, block, **arguments) for scan in (nn.scan, ours()))
    variables = variables_of(flax, *args)
    run = lambda model, v: model.apply(v, *args, rngs={"dropout": KEY}, mutable=mutable)  # noqa: E731
    assert_close(*jax.jit(lambda v: (run(lp, v), run(flax, v)))(variables))


@functools.cache
def train_conv(scan):
    model, x = network(scan, ConvBlock), normal(2, 3, 3, 2)
    variables = variables_of(model, x, False)

    def loss(params, x):
        (y, _), new = model.apply(
            variables | {"params": params}, x, True, rngs={"dropout": KEY}, mutable="batch_stats"
        )
        return jnp.sin(y).sum(), (y, new)

    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(variables["params"], x)


@pytest.mark.parametrize("devices", [None, 2], ids=["serial", "mgrit-on-a-mesh"])
def test_training_a_conv_block_gives_flaxs_outputs_gradients_and_statistics(devices):
    solver = mgrit(mesh=Mesh(jax.devices()[:devices], ("layers",))) if devices else SERIAL
    assert_close(train_conv(ours(solver)), train_conv(nn.scan))


def test_the_new_statistics_have_flaxs_gradients():
    class Normalised(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x + nn.BatchNorm(False, force_float32_reductions=False, **F64)(x**2), None

    def gradient(scan, variables):
        def loss(variables, x):
            new = network(scan, Normalised, length=2).apply(variables, x, mutable="batch_stats")[1]
            return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(new))

        return jax.grad(loss, (0, 1))(variables, X)

    variables = variables_of(network(nn.scan, Normalised, length=2), X)
    assert_close(*jax.jit(lambda v: (gradient(ours(), v), gradient(nn.scan, v)))(variables))


def test_short_steps_survive_half_precision():
    class Shift(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x + self.param("shift", nn.initializers.zeros, ()).astype(x.dtype), None

    model, x = network(ours(t_final=1.0), Shift, length=512), np.zeros(1, jnp.bfloat16)
    loss = jax.value_and_grad(lambda variables: model.apply(variables, x)[0].sum())
    shifts = np.float32(np.arange(512) < 128)
    value, gradient = jax.jit(loss)({"params": {"ScanShift_0": {"shift": shifts}}})
    assert value == 128 / 512
    np.testing.assert_array_equal(*jax.tree.leaves(gradient), np.full(512, 1 / 512))


def test_evaluation_reads_the_statistics():
    assert_like_flax(ConvBlock, normal(2, 3, 3, 2), False)


@functools.cache
def attend(scan):
    class Network(nn.Module):
        def setup(self):
            self.blocks = scan(AttentionBlock, **LAYERED)()

        def __call__(self, x, bias):
            return self.blocks(x, nn.make_causal_mask(x[..., 0]), bias)[0]

    inputs = normal(1, 3, 4), normal(4, seed=1)
    gradient = jax.value_and_grad(lambda *xs: jnp.sin(Network().apply(*xs)).sum(), (0, 1, 2))
    return jax.jit(gradient)(variables_of(Network(), *inputs), *inputs)


@pytest.mark.parametrize("solver", [SERIAL, mgrit()], ids=["serial", "mgrit"])
def test_masked_attention_in_a_setup_style_parent_has_flaxs_gradients(solver):
    assert_close(attend(ours(solver)), attend(nn.scan))


def test_init_draws_flaxs_weights():
    flax, lp = (network(scan, DenseBlock) for scan in (nn.scan, ours()))
    assert_close(
        *jax.jit(lambda: (lp.init_with_output(KEY, X), flax.init_with_output(KEY, X)))(), 0
    )


class Noise(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = 2 * x + jax.random.key_data(self.make_rng("dropout"))[0] % 16
        return x, None


@pytest.mark.parametrize(
    "arguments",
    [{}, {"check_constancy_invariants": False}, {"split_rngs": {"dropout": False}}],
    ids=["split", "one-trace", "unsplit"],
)
def test_a_stack_that_is_called_twice_draws_flaxs_keys_both_times(arguments):
    def run(scan):
        def twice(parent, x):
            stack = scan(Noise, **LAYERED | arguments)(parent=parent, name="stack")
            return stack(stack(x)[0])[0]

        class Network(nn.Module):
            __call__ = nn.compact(twice)

        return Network().apply({}, jnp.zeros(()), rngs={"dropout": jax.random.PRNGKey(0)})

    assert_close(*jax.jit(lambda: (run(ours()), run(nn.scan)))(), 0)


def test_a_block_may_return_a_pytree_alone_and_take_keywords():
    class Swap(nn.Module):
        @nn.compact
        def __call__(self, carry, *, sign):
            assert sign == "minus"
            return carry[1], carry[0] - self.param("w", nn.initializers.ones, (3,)) * carry[1]

    model = network(ours(), Swap)
    variables = filled(jax.eval_shape(lambda: model.init(KEY, (X, X), sign="minus")))
    a, b = X, 2 * X
    found = jax.jit(lambda v: model.apply(v, (a, b), sign="minus"))(variables)
    for w in variables["params"]["ScanSwap_0"]["w"]:
        a, b = b, a - w * b
    assert_close(found, (a, b))


def test_arguments_and_outputs_by_layer_other_axes_and_reverse():
    class Cell(nn.Module):
        @nn.compact
        def __call__(self, x, own, common):
            x = x + jnp.tanh(nn.Dense(3, **F64)(x) + own) * common
            return x, {"sum": x.sum(0)}

    axes = {"in_axes": (1, nn.broadcast), "out_axes": 1, "variable_axes": {"params": 1}}
    assert_like_flax(Cell, X, normal(3, 5), 0.5, length=None, reverse=True, **axes)


def test_weights_that_all_layers_share():
    shared = {"variable_axes": {}, "variable_broadcast": "params", "split_rngs": {"params": False}}
    assert_like_flax(nn.remat(DenseBlock), X, mutable=True, **shared)


def test_remat_and_partitioning_boxes():
    class Boxed(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            ones = nn.with_partitioning(jnp.ones, ("model",))
            w = self.param("w", nn.with_partitioning(nn.initializers.ones, ("model",)), (3,))
            mean = self.variable("batch_stats", "mean", ones, 3)
            if train:
                mean.value = 0.5 * (mean.value + x.mean(0))
            return x + nn.Dropout(0.5, deterministic=not train)(jnp.sin(w * x)), None

    block, names = nn.remat(Boxed, static_argnums=(2,)), {nn.PARTITION_NAME: "depth"}
    assert_like_flax(block, X, True, mutable=["batch_stats"], metadata_params=names)


class Sowing(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = DenseBlock()(x)[0]
        self.sow("losses", "size", (x**2).mean())
        return x, None


def test_sown_losses_have_flaxs_values_and_gradients():
    def gradient(scan):
        model = network(scan, Sowing, variable_axes={"params": 0, "losses": 0})

        def loss(params):
            _, sown = model.apply({"params": params}, X, mutable="losses")
            return jax.tree.leaves(sown)[0].sum(), sown

        return jax.grad(loss, has_aux=True)(variables_of(model, X)["params"])

    assert_close(*jax.jit(lambda: (gradient(ours()), gradient(nn.scan)))())


def test_each_layer_may_have_a_decode_cache():
    class Decoder(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x + nn.MultiHeadAttention(1, decode=True, **F64)(x), None

    axes = {"params": 0, "cache": 0}
    flax, lp = (network(scan, Decoder, variable_axes=axes) for scan in (nn.scan, ours()))
    shapes = jax.eval_shape(flax.init, KEY, normal(1, 3, 2))
    variables = filled(shapes)
    variables["cache"]["ScanDecoder_0"]["MultiHeadAttention_0"]["cache_index"] = np.ones(
        DEPTH, "i4"
    )
    decode = lambda v: [m.apply(v, normal(1, 1, 2), mutable="cache") for m in (lp, flax)]  # noqa: E731
    assert_close(*jax.jit(decode)(variables))


def test_bfloat16_is_exact_where_adding_the_increment_back_would_round():
    class Shrink(nn.Module):
        def __call__(self, x):
            return x / 1024

    x = jnp.asarray(X, jnp.bfloat16)
    found = jax.jit(network(ours(), Shrink, length=2).apply)({}, x)
    assert_close(found, x / 2**20, 0)


def test_t_final_scales_the_increments_and_the_coarse_step_spans_its_layers():
    class Drift(nn.Module):
        def __call__(self, x):
            return x + 1

    # With a constant increment, the coarse solve alone is exact if its steps have the right size.
    solver = lpjax.MGRIT(4, 2, "inject", max_iterations=1, rtol=0, on_failure="ignore")
    solutions = []

    def solve(*args, **kwargs):
        solutions.append(lpjax.solve(*args, **kwargs))
        return solutions[-1]

    model = network(ours(solver, t_final=4.0, solve=solve), Drift, length=32)
    run = jax.jit(lambda x: (model.apply({}, x), model.init_with_output(KEY, x)[0], solutions[0]))
    y, at_init, solution = run(X)
    assert_close((y, at_init), (X + 4, X + 4))
    assert solution.residual < 1e-14


def test_value_and_grad_reports_on_both_passes():
    def loss(variables, solve):
        model = network(ours(mgrit(), solve=solve), DenseBlock)
        return model.apply(variables, X)[0].sum()

    variables = variables_of(network(nn.scan, DenseBlock), X)
    result = jax.jit(lpjax.value_and_grad(loss))(variables)
    assert result.forward[0].converged and result.adjoint[0].converged
    assert result.forward[0].iterations > 0 and result.adjoint[0].iterations > 0


class Counting(nn.Module):
    @nn.compact
    def __call__(self, x):
        self.variable("cache", "calls", lambda: 0.0).value += x.sum()
        return x


class Narrowing(nn.Module):
    def __call__(self, x):
        return x[:, :1]


class Triple(nn.Module):
    def __call__(self, x):
        return x, x, x


CACHE = {"cache": {"ScanCounting_0": {"calls": 0.0}}}
DENSE = {"Dense_0": {"kernel": normal(DEPTH, 3, 3), "bias": normal(DEPTH, 3)}}
SOWING = {"params": {"ScanSowing_0": {"DenseBlock_0": DENSE}}}


@pytest.mark.parametrize(
    ("block", "variables", "arguments", "message"),
    [
        (Counting, CACHE, {"variable_broadcast": "cache"}, "writes to the collection 'cache'"),
        (Counting, CACHE, {"variable_carry": "cache"}, "writes to the collection 'cache'"),
        (Sowing, SOWING, {}, "add 'losses': 0 to variable_axes"),
        (Sowing, SOWING, {"length": 5}, r"\['bias'\] has 8 layers, but length has 5"),
        (Narrowing, {}, {}, r"changes the shape of x from \(2, 3\) to \(2, 1\)"),
        (Narrowing, {}, {"length": None}, "the depth is unknown. Give length="),
        (Narrowing, {}, {"length": 0}, "length must be an integer of at least 1"),
        (Triple, {}, {}, r"must return x or \(x, y\)"),
    ],
)
def test_what_cannot_work_is_refused(block, variables, arguments, message):
    model = network(ours(), block, **arguments)
    with pytest.raises((ValueError, TypeError), match=message):
        jax.eval_shape(lambda: model.apply(variables, X, mutable=True))


def test_an_infinite_mask_passes_through_timed_layers():
    class Masked(nn.Module):
        @nn.compact
        def __call__(self, carry):
            x, mask = carry
            return (x + self.param("gain", nn.zeros, 3) * nn.softmax(x + mask), mask), None

    def ours(gains, carry, t_final):
        options = {"variable_axes": {"params": 0}, "t_final": t_final, "solver": SERIAL}
        stack = lpjax.flax.scan(Masked, length=2, **options)()
        x, mask = stack.apply({"params": {"gain": gains}}, carry)[0]
        return jnp.sin(x).sum(), mask

    def plain(gains, carry, t_final):
        x, mask = carry
        for gain in gains:
            x += t_final / 2 * gain * nn.softmax(x + mask)
        return jnp.sin(x).sum(), mask

    # The layer whose gain is 0 changes nothing either, but has a gradient.
    gains, carry = np.outer([1.0, 0.0], [1, 2, 3]), (normal(3), np.array([0.5, 0, -np.inf]))
    found, expected = (jax.jit(jax.value_and_grad(f, (0, 1, 2), True)) for f in (ours, plain))
    for t_final in 2.0, 0.5:
        results = found(gains, carry, t_final), expected(gains, carry, t_final)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-12, 1e-14), *results)
