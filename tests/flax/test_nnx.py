import functools

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

import lpjax
from lpjax.flax import Stack, stack_blocks, unstack_blocks
from tests.flax.common import F64, SERIAL, assert_close, mgrit, normal

DEPTH = 6
X = normal(2, 3)


class Initial:
    """An initialiser that draws with NumPy, which needs no compiling."""

    def __init__(self, seed):
        self.seed = seed

    def __call__(self, key, shape, dtype):
        self.seed += 100
        return jnp.asarray(normal(*shape, seed=self.seed) / 3)


class ConvBlock(nnx.Module):
    def __init__(self, rngs, seed=0):
        self.conv = nnx.Conv(2, 2, (3, 3), kernel_init=Initial(seed), rngs=rngs, **F64)
        self.norm = nnx.BatchNorm(2, momentum=0.9, rngs=rngs, **F64)
        self.norm.mean, self.norm.var = nnx.BatchStat(jnp.zeros(2)), nnx.BatchStat(jnp.ones(2))
        self.dropout = nnx.Dropout(0.3, rngs=rngs)

    def __call__(self, x):
        return x + 0.3 * self.dropout(jnp.tanh(self.norm(self.conv(x))))


class AttentionBlock(nnx.Module):
    def __init__(self, rngs, seed):
        self.attention = nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs, **ZEROS)
        for _, weight in nnx.to_flat_state(nnx.state(self.attention, nnx.Param)):
            seed += 100
            weight.set_value(jnp.asarray(normal(*weight.shape, seed=seed) / 3))

    def __call__(self, x, bias, *, mask):
        return x + 0.3 * jnp.tanh(self.attention(x + bias, mask=mask))


ZEROS = {"kernel_init": nnx.initializers.zeros, **F64}


class Small(nnx.Module):
    """Its `body(self, x, ...)` is the test's."""

    def __init__(self, seed, body, **attributes):
        self.w, self.body = nnx.Param(jnp.asarray(normal(3, seed=seed))), body
        for name, value in attributes.items():
            setattr(self, name, value)

    def __call__(self, x, *args, **kwargs):
        return self.body(self, x + jnp.sin(self.w * x), *args, **kwargs)


def small(body=lambda self, x: x, **attributes):
    return nnx.List(Small(seed, body, **attributes) for seed in range(3))


def listed(block):
    rngs = nnx.Rngs(0)
    return nnx.List(block(rngs, seed) for seed in range(DEPTH))


def loop(blocks, x, *args, **kwargs):
    for block in blocks:
        x = block(x, *args, **kwargs)
    return x


def flax_scan(stacked, x, *args, **kwargs):
    body = nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
    return body(lambda x, block: block(x, *args, **kwargs))(x, stacked)


def by(solver, **options):
    return lambda blocks, *xs, **kwargs: Stack(blocks, solver=solver, **options)(*xs, **kwargs)


def outcome(run, blocks, *inputs, **kwargs):
    """The output, the gradients, and the blocks' variables afterwards."""

    def loss(blocks, inputs):
        y = run(blocks, *inputs, **kwargs)
        return jnp.sin(y).sum(), y

    blocks = nnx.clone(blocks)
    return nnx.jit(nnx.grad(loss, argnums=(0, 1), has_aux=True))(blocks, inputs), nnx.state(blocks)


@functools.cache
def conv_blocks():
    return stack_blocks(listed(ConvBlock))


@functools.cache
def train_conv(run):
    return outcome(run, conv_blocks(), normal(2, 3, 3, 2))


@pytest.mark.parametrize("solver", [SERIAL, mgrit()], ids=["serial", "mgrit"])
def test_training_stacked_conv_blocks_gives_the_results_and_state_of_nnx_scan(solver):
    found = train_conv(by(solver))
    assert_close(found, train_conv(flax_scan))
    assert found[1]["dropout"]["rngs"]["count"][...].tolist() == [1] * DEPTH


def test_a_list_in_a_model_follows_train_and_eval():
    blocks = nnx.List(unstack_blocks(conv_blocks())[:2])
    stack, x = Stack(nnx.clone(blocks), solver=SERIAL), normal(2, 3, 3, 2)

    @nnx.jit
    def train_then_evaluate(stack, blocks):
        results = []
        for mode in ("train", "eval"):
            getattr(stack, mode)(), getattr(blocks, mode)()
            results.append((stack(x), loop(blocks, x)))
        return results

    for found, expected in train_then_evaluate(stack, blocks):
        assert_close(found, expected)
    assert_close(nnx.state(stack.blocks), nnx.state(blocks))


def test_masked_attention_has_the_gradients_of_nnx_scan():
    blocks, inputs = stack_blocks(listed(AttentionBlock)), (normal(1, 3, 4), normal(4, seed=1))
    mask = jnp.tri(3, dtype=bool)[None, None]
    assert_close(*(outcome(run, blocks, *inputs, mask=mask) for run in (by(mgrit()), flax_scan)))


def noise(x, rngs):
    return 2 * x + sum(jax.random.key_data(rngs.dropout())[0] % 16 for _ in range(2))


def test_a_stream_that_all_blocks_hold_advances_as_in_a_loop():
    blocks = small(lambda self, x: noise(x, self.rngs), rngs=nnx.Rngs(dropout=1))
    found = outcome(by(SERIAL), blocks, X)
    assert_close(found, outcome(loop, blocks, X))
    assert found[1][0]["rngs"]["dropout"]["count"][...] == 6


def test_a_stream_in_the_arguments_advances_as_in_a_loop():
    blocks = small(lambda self, x, rngs: noise(x, rngs))

    def twice(run, rngs):
        y = run(stack_blocks(blocks) if run is not loop else blocks, X, rngs=rngs)
        return run(blocks, y, rngs), nnx.state(rngs)

    assert_close(*jax.jit(lambda: [twice(run, nnx.Rngs(1)) for run in (by(SERIAL), loop)])())


def test_blocks_from_vmap_with_split_streams_match_nnx_scan():
    def made(run):
        @nnx.split_rngs(splits=3)
        @nnx.vmap
        def make(rngs):
            return Small(0, lambda self, x: noise(x, self.rngs), rngs=rngs)

        blocks = make(nnx.Rngs(dropout=1))
        return nnx.split_rngs(splits=3)(run)(blocks, X), nnx.state(blocks)

    assert_close(*jax.jit(lambda: (made(by(SERIAL)), made(flax_scan)))())


def test_remat_and_dropout_leave_tied_weights_usable_and_need_no_saved_states():
    body = nnx.remat(lambda self, x: noise(x * self.tied, self.rngs))
    blocks = small(body, tied=nnx.Param(jnp.asarray(0.7)), rngs=nnx.Rngs(1))

    def solve(*args, save_states, **kwargs):
        assert not save_states
        return lpjax.solve(*args, **kwargs)

    assert_close(outcome(by(SERIAL), blocks, X, solve=solve), outcome(loop, blocks, X))


def test_outputs_and_captured_values_come_by_layer():
    def body(self, x):
        self.sow(nnx.Intermediate, "h", 2 * x)
        return x, x.sum()

    @jax.jit
    def run(blocks):
        xs = [X]
        for block in blocks:
            xs.append(xs[-1] + jnp.sin(block.w * xs[-1]))
        return nnx.capture(Stack(blocks, solver=SERIAL), nnx.Intermediate)(X), jnp.stack(xs[1:])

    (result, sown), xs = run(small(body))
    assert_close(result, (xs[-1], xs.sum((1, 2))))
    assert_close([sown["blocks"][n]["h"][0] for n in range(3)], [*(2 * xs)])


def test_t_final_has_a_gradient_where_it_equals_the_depth():
    blocks = small()

    def plain(t_final):
        u = X
        for block in blocks:
            u = u + t_final / len(blocks) * (block(u) - u)
        return u.sum()

    def ours(t_final):
        return Stack(blocks, solver=SERIAL, t_final=t_final)(X).sum()

    assert_close(*jax.jit(lambda t: (jax.grad(ours)(t), jax.grad(plain)(t)))(float(len(blocks))))


def test_t_final_scales_the_increments():
    blocks, expected = small(), X
    for block in blocks:
        expected = expected + 0.5 * (block(expected) - expected)
    assert_close(jax.jit(lambda stack: stack(X))(Stack(blocks, t_final=1.5)), expected)


def count(self, x):
    self.calls[...] += x.sum()
    return x


def sow(self, x):
    self.h = nnx.Intermediate(x)
    return x


def flip(self, x):
    self.flag = not self.flag
    return x


def draw_sometimes(self, x):
    return nnx.cond(x.sum() > 0, noise, lambda x, rngs: x, x, self.rngs)


def partly_shared():
    blocks = small(count, calls=nnx.Cache(jnp.zeros(())))
    blocks[0].calls = nnx.Cache(jnp.zeros(()))
    return blocks


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: small(count, calls=nnx.Cache(jnp.zeros(()))), "write to block.calls, which they"),
        (partly_shared, "write to block.calls, which they share"),
        (lambda: small(sow), "makes the variable block.h while it runs"),
        (lambda: small(flip, flag=True), "changes a static attribute"),
        (lambda: small(draw_sometimes, rngs=nnx.Rngs(0)), "must not depend on its input"),
        (lambda: small(lambda self, x: x[:1]), "changes the shape of x"),
        (lambda: [*small(None, rate=1), *small(None, rate=2)], r"blocks\[3\].rate is 2, but"),
        (lambda: nnx.Linear(3, 4, rngs=nnx.Rngs(0), **ZEROS), "has 3 layers, but block.bias"),
        (lambda: nnx.Sequential(*small()), r"Pass its \.layers"),
        (lambda: [], "needs at least one"),
        (lambda: [jnp.tanh], "must be an nnx.Module"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jax.eval_shape(lambda: Stack(make(), solver=SERIAL)(X))
