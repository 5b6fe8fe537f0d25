import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lpjax import data, layers, models, training
from lpjax.flax import LinenLayer
from tests.flax.common import SERIAL, ConvBlock, assert_close, filled, normal

KEY = jax.random.key(0)


def test_in_a_stack_it_matches_a_loop_of_flaxs_apply():
    block, x = nn.remat(ConvBlock, static_argnums=(2,))(), normal(2, 3, 3, 2)
    model = models.Stack(LinenLayer(block), 2, residual=False)
    shapes = jax.eval_shape(lambda: (model.init(KEY, x.shape[1:]), model.init_state(x.shape[1:])))

    @jax.jit
    def both(params, state):
        u, statistics = x, []
        for n in range(2):
            variables = {"params": params["layers"], **state["layers"]}
            variables = jax.tree.map(lambda x, n=n: x[n], variables)
            rngs = {"dropout": jax.random.fold_in(KEY, n)}
            (u, _), new = block.apply(variables, u, True, rngs=rngs, mutable="batch_stats")
            statistics.append(new)
        expected = u, {"layers": jax.tree.map(lambda *xs: jnp.stack(xs), *statistics)}
        return model.run(params, state, x, train=True, key=KEY, solver=SERIAL), expected

    assert_close(*both(*filled(shapes)))


def test_switches_are_set_as_fields_and_as_arguments():
    class Switched(nn.Module):
        training: bool = False
        deterministic: bool | None = True

        def __call__(self, x, y, *, deterministic=None):
            return x + y, self.training, nn.merge_param("", self.deterministic, deterministic)

    layer = LinenLayer(Switched())
    assert isinstance(layer, layers.StatefulLayer)
    assert layer.run({}, {}, (1, 2), train=True) == ((3, True, False), {})
    assert layer.run({}, {}, (1, 2)) == ((3, False, True), {})


class Holder(nn.Module):
    parts: dict

    def __call__(self, x):
        for part in self.parts["b"]:
            x = part(x)
        return self.parts["a"](x, use_running_average=True)


@pytest.mark.parametrize("train", [False, True])
def test_switches_reach_the_modules_inside(train):
    def network(norm, dropout):
        tied = nn.Dense(3)
        return Holder({"b": (tied, nn.Sequential([*norm, dropout]), tied), "a": nn.BatchNorm()})

    layer = LinenLayer(network([nn.BatchNorm(), nn.BatchNorm(train)], nn.Dropout(0.5, (), train)))
    plain = network([nn.BatchNorm(not train) for _ in range(2)], nn.Dropout(0.5, (), not train))
    x = normal(4, 3)
    shapes = jax.eval_shape(lambda: (layer.init(KEY, (3,)), layer.init_state((3,))))

    @jax.jit
    def both(params, state):
        variables = {"params": params, **state}
        expected = plain.apply(variables, x, rngs={"dropout": KEY}, mutable="batch_stats")
        return layer.run(params, state, x, train=train, key=KEY), expected

    assert_close(*both(*filled(shapes)))


def test_a_jitted_module_inside_follows_the_switch():
    class Marked(nn.Module):
        training: bool | None = None

        def __call__(self, x, training=None):
            return x + nn.merge_param("training", self.training, training)

    layer, x = LinenLayer(nn.Sequential([nn.jit(Marked)()])), np.zeros((1, 1))
    assert [layer.run({}, {}, x, train=on)[0].item() for on in (False, True, False)] == [0, 1, 0]


def test_evaluation_refuses_to_be_random():
    class Stubborn(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dropout(0.5, deterministic=False)(x)

    with pytest.raises(ValueError, match="Stubborn draws random numbers in evaluation"):
        LinenLayer(Stubborn()).run({}, {}, np.ones((1, 2)), key=KEY)


def test_running_statistics_do_not_stall_in_half_precision():
    layer, x = LinenLayer(nn.BatchNorm(momentum=0.99)), np.array([[4.0], [6.0]], jnp.bfloat16)

    @jax.jit
    def run():
        params, state = layer.init(KEY, (1,), x.dtype), layer.init_state((1,), x.dtype)
        state = jax.lax.fori_loop(
            0, 500, lambda _, s: layer.run(params, s, x, train=True)[1], state
        )
        return layer.run(params, state, x)

    y, state = run()
    assert y.dtype == x.dtype
    np.testing.assert_allclose(np.float64(state["batch_stats"]["mean"]), 5 - 5 * 0.99**500, 1e-5)


def test_shapes_and_types():
    embed = LinenLayer(nn.Embed(5, 3), input_dtype=jnp.int32)
    weights = jax.eval_shape(lambda: embed.init(KEY, (4,), jnp.bfloat16))["embedding"]
    assert (weights.shape, weights.dtype) == ((5, 3), jnp.bfloat16)
    assert (embed.output_shape((4,)), embed.init_state((4,))) == ((4, 3), {})
    assert LinenLayer(nn.MultiHeadAttention(1)).output_shape(((4, 2), (5, 2))) == (4, 2)


def test_it_trains_in_a_sequential():
    inputs = normal(32, 2).astype("f4") + 3
    examples = data.Examples(inputs, (inputs[:, 0] > 3).astype("i4"))
    head = nn.Sequential([nn.Dense(2, kernel_init=nn.initializers.zeros)])
    model = models.Sequential(LinenLayer(nn.BatchNorm(momentum=0.5)), LinenLayer(head))
    dataset = data.Dataset(examples, examples, 2)
    trained = training.train(model, dataset, optax.sgd(1.0), steps=30, progress=False)
    assert trained[1][-1].validation_accuracy > 0.9
    np.testing.assert_allclose(jax.tree.leaves(trained.state)[0], inputs.mean(0), rtol=1e-5)


def test_what_cannot_work_is_refused():
    class Sowing(nn.Module):
        def __call__(self, x):
            self.sow("losses", "size", x.sum())
            return x

    class Masked(nn.Module):
        def __call__(self, x, mask):
            return x

    with pytest.raises(TypeError, match=r"must be an instance of a flax\.linen\.Module"):
        LinenLayer(nn.Dense)
    with pytest.raises(TypeError, match="missing a required argument: 'mask'"):
        LinenLayer(Masked()).output_shape((2,))
    layer = LinenLayer(Sowing())
    with pytest.raises(ValueError, match="adds to the collection 'losses' on every run"):
        layer.run({}, layer.init_state((2,)), np.ones((1, 2)), train=True)


def test_the_name_that_marks_a_stack_is_refused():
    class Named(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(4, name="layers")(x)

    with pytest.raises(ValueError, match=r"params/layers/kernel, but .* marks a depth"):
        LinenLayer(Named()).init(KEY, (4,))


@pytest.mark.parametrize("default", [(False,), (True,), None])
def test_a_switch_that_a_call_leaves_out_is_passed_and_one_that_it_gives_is_kept(default):
    def call(self, x, train):
        return 10 * x + (2 if train else 1)

    call.__defaults__ = default
    digit = type("Digit", (nn.Module,), {"__call__": call})

    class Frozen(nn.Module):
        @nn.compact
        def __call__(self, x):
            return digit()(digit()(x), False)

    layer, x = LinenLayer(nn.Sequential([digit(), Frozen()])), np.zeros((1, 1))
    assert [layer.run({}, {}, x, train=on)[0].item() for on in (False, True)] == [111, 221]


def test_a_switch_that_is_a_field_and_an_argument_is_not_traced():
    norm = nn.remat(nn.BatchNorm)(momentum=0.5)
    layer, x = LinenLayer(norm), normal(4, 3)

    @jax.jit
    def run():
        params, state = layer.init(KEY, (3,), x.dtype), layer.init_state((3,), x.dtype)
        trained, state = layer.run(params, state, x, train=True)
        return trained, layer.run(params, state, x)[0]

    mean, variance = x.mean(0), x.var(0)
    trained, evaluated = run()
    np.testing.assert_allclose(trained, (x - mean) / np.sqrt(variance + 1e-5))
    np.testing.assert_allclose(evaluated, (x - mean / 2) / np.sqrt((1 + variance) / 2 + 1e-5))
