"""The multi-stage ResNet against a plain loop of JAX's own operations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import lpjax
from lpjax.models import multi_stage
from tests.models.networks import KEY, assert_same, layer_of, random_like
from tests.solvers.problems import score

IMAGES = np.random.default_rng(0).normal(size=(3, 8, 8, 1))
BLOCKS = {"preactivation": "nrcnrc", "basic": "cnrcn"}


def chain(letters, params, x, stride=1):
    """Convolve, normalise and rectify in the order of `letters`."""
    for i, letter in enumerate(letters):
        if letter == "c":
            w, b, axes = (
                params[f"conv_{i}"]["w"],
                params[f"conv_{i}"]["b"],
                ("NHWC", "HWIO", "NHWC"),
            )
            x = lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", dimension_numbers=axes) + b
        elif letter == "n":
            scale, shift = params[f"batch_norm_{i}"]["scale_shift"]
            x = scale * (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-5) + shift
        else:
            x = jax.nn.relu(x)
    return x


def plain(params, block, depths, pool):
    u = IMAGES
    for stage, (entry, depth) in enumerate(zip(("opening", "down_1"), depths, strict=True)):
        u = chain("cnr", params[entry], u, stride=2)
        for n in range(depth):
            u = u + chain(BLOCKS[block], layer_of(params[f"stage_{stage}"], n), u) / depth
    head = params["head"]["dense_4"]
    return pool(chain("nr", params["head"], u)) @ head["w"] + head["b"]


def train(model, params, solver):
    state = model.init_state((8, 8, 1), jnp.float64)
    return model.run(params, state, IMAGES, train=True, solver=solver)[0]


def test_the_gradient_matches_a_plain_loop():
    model = multi_stage(4, (2, 3), (2, 1), stride=2)
    params = random_like(lambda: model.init(KEY, (8, 8, 1)))
    forms = (
        lambda p: score(train(model, p, lpjax.Serial())),
        lambda p: score(plain(p, "preactivation", (2, 1), lambda u: u.mean((1, 2)))),
    )
    assert_same(*(jax.jit(jax.value_and_grad(form))(params) for form in forms))


def test_basic_blocks_with_buffers_and_a_pooling_window_match_a_plain_loop():
    model = multi_stage(4, (2, 3), 2, block="basic", buffer=(0, 1), stride=2, pool=1)
    params = random_like(lambda: model.init(KEY, (8, 8, 1)))
    found = jax.jit(lambda p: train(model, p, lpjax.Serial()))(params)
    expected = jax.jit(lambda p: plain(p, "basic", (2, 2), lambda u: u.reshape(3, -1)))(params)
    assert_same(found, expected)


def test_equal_arguments_give_equal_networks():
    assert len({multi_stage(10), multi_stage(10, [16, 32, 64]), multi_stage(10, keep=0.5)}) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"widths": 8}, "widths needs"),
        ({"widths": (8, 0)}, "each of widths"),
        ({"depth": (4, 4)}, "2 entries, but there are 3 widths"),
        ({"block": "wide"}, "unknown block 'wide'"),
        ({"pool": 0}, "pool must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        multi_stage(10, **options)
