import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from lpjax.flax import scan, stack_blocks, stack_variables, unstack_blocks, unstack_variables
from tests.flax.common import ConvBlock, assert_close, filled, normal


class Looped(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(11):  # ConvBlock_10 sorts before ConvBlock_2
            x, _ = ConvBlock()(x, False)
        return nn.Dense(1)(x)


class Scanned(nn.Module):
    @nn.compact
    def __call__(self, x):
        axes = {"params": 0, "batch_stats": 0}
        x, _ = scan(ConvBlock, axes, in_axes=nn.broadcast, length=11)(name="blocks")(x, False)
        return nn.Dense(1)(x)


def test_the_checkpoint_of_a_loop_runs_in_a_scan_and_converts_back():
    x = normal(1, 3, 3, 2)
    variables = filled(jax.eval_shape(Looped().init, jax.random.key(0), x))

    @jax.jit
    def convert(variables):
        stacked = stack_variables(variables, "ConvBlock", "blocks")
        back = unstack_variables(stacked, "ConvBlock", "blocks")
        return (Scanned().apply(stacked, x), back), (Looped().apply(variables, x), variables)

    assert_close(*convert(variables))


def test_linens_boxes_gain_and_lose_the_axis():
    blocks = [{"w": nn.Partitioned(jnp.full(2, n), ("model",))} for n in range(3)]
    names = {nn.PARTITION_NAME: "depth"}
    stacked = stack_blocks(blocks, metadata_params=names)
    expected = nn.Partitioned(np.array([[0, 0], [1, 1], [2, 2]]), ("depth", "model"))
    assert_close(jax.tree.map(np.float64, stacked), {"w": jax.tree.map(np.float64, expected)})
    assert_close(unstack_blocks(stacked, metadata_params=names), blocks)


class Block(nnx.Module):
    def __init__(self, value=1.0, size=2, slope=0.1, **attributes):
        self.w = nnx.Param(value * jnp.ones(size), out_sharding=("model",), eager_sharding=False)
        self.leak = lambda x: slope * x
        self.activation = functools.partial(jax.nn.gelu, approximate=False)
        for name, attribute in attributes.items():
            setattr(self, name, attribute)


def test_a_list_of_nnx_blocks_converts_to_the_form_of_vmap_and_back():
    names, values = {nnx.PARTITION_NAME: "depth"}, jnp.arange(3.0)
    blocks, mapped = [*map(Block, values)], nnx.vmap(Block, transform_metadata=names)(values)
    stacked = stack_blocks(blocks, metadata_params=names)
    assert stacked.w.out_sharding == ("depth", "model")
    assert_close(nnx.state(stacked), nnx.state(mapped))
    back = unstack_blocks(mapped, metadata_params=names)
    assert_close([*map(nnx.state, back)], [*map(nnx.state, blocks)])
    assert (mapped.w.out_sharding, blocks[0].w.out_sharding) == (("depth", "model"), ("model",))


def test_a_shared_stream_stays_shared():
    rngs = nnx.Rngs(0)
    first, second = unstack_blocks(stack_blocks([Block(rngs=rngs), Block(rngs=rngs)]))
    first.rngs()
    assert (second.rngs.default.count[...], rngs.default.count[...]) == (1, 0)


def tree(size=2, dtype="f4"):
    return {"Dense_0": {"bias": np.zeros(size, dtype)}}


def aliased(name):
    block = Block(v=nnx.Param(jnp.ones(2)))
    block.x = getattr(block, name)
    return block


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [tree(), tree(3)], r"blocks\[1\]\['Dense_0'\]\['bias'\] is float32\[3\], but"),
        (lambda: [tree(), tree(dtype="f2")], r"is float16\[2\], but blocks\[0\].* is float32"),
        (lambda: [tree(), {}], r"blocks\[0\] has \['Dense_0'\]\['bias'\], but blocks\[1\] does"),
        (lambda: [Block(), Block(size=3)], r"blocks\[1\].w is float64\[3\]"),
        (lambda: [Block(), Block(slope=0.2)], r"blocks\[1\].leak is <function"),
        (lambda: [Block(d=nnx.Dropout(r)) for r in (0.1, 0.2)], r"blocks\[1\].d.rate is 0.2"),
        (lambda: [aliased("v"), aliased("w")], r"blocks\[1\].x is another name for w"),
        (lambda: [Block()] * 2, "share w, and stacking would untie them"),
    ],
)
def test_blocks_that_differ_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        stack_blocks(make())


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"Block_0": tree(), "Block_2": tree()}, "Block_1 is missing"),
        ({"Block_0": tree(), "Block_1": tree(3)}, r"Block_1\['Dense_0'\]\['bias'\] is"),
        ({"Block_0": tree(), "blocks": tree()}, "already have an entry blocks"),
        ({"Layer_0": tree()}, "no entry Block_0"),
    ],
)
def test_variables_that_cannot_be_stacked_are_refused(entries, message):
    with pytest.raises(ValueError, match=message):
        stack_variables({"params": entries}, "Block", "blocks")
