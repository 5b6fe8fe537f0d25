"""The residual network for images whose stacks grow wider as the images shrink."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from lpjax._checks import check_choice, check_count
from lpjax.layers import AvgPool, BatchNorm, Conv, Dense, Dropout, relu
from lpjax.models._graph._nodes import Node
from lpjax.models._graph._sequential import Sequential
from lpjax.models._stack import Stack


def multi_stage(
    classes: int,
    widths: Sequence[int] = (16, 32, 64),
    depth: int | Sequence[int] = 8,
    t_final: float | None = 1.0,
    *,
    block: str = "preactivation",
    buffer: tuple[int, int] = (0, 0),
    stride: int = 1,
    pool: int | None = None,
    keep: float = 1.0,
    momentum: float | None = 0.9,
) -> Sequential:
    """Build a ResNet with batch normalisation, with one `Stack` for each of `widths`.

    Its nodes are "opening", "stage_0", "down_1", "stage_1", ... and "head". The opening and each
    down-sampling, which halves the image, are conv-norm-relu. All other kernels are 3 by 3.

    The head is batch norm, relu, average pooling, dropout and a dense layer.

    Args:
        classes: the number of logits.
        widths: the channels of each stage.
        depth: the layers in each stage; one number for all, or one for each.
        t_final: that of each `Stack`.
        block: "single" is norm-relu-conv, "preactivation" is that twice, and "basic" is
            conv-norm-relu-conv-norm.
        buffer: how many of each stage's first and last layers run serially, as in `Stack`.
        stride: that of the opening, whose kernel has the side `max(3, 2 * stride - 1)`.
        pool: the side of the windows that the head averages over; by default the whole image.
        keep: the probability that the classifier sees a feature in training.
        momentum: that of each `layers.BatchNorm`.
    """
    check_count("classes", classes)
    check_count("stride", stride)
    check_choice("block", block, ("single", "preactivation", "basic"))
    if not isinstance(widths, Sequence) or not widths:
        raise ValueError(f"widths needs the channels of each stage, as in (16, 32); got {widths!r}")
    for width in widths:
        check_count("each of widths", width)
    depths = depth if isinstance(depth, Sequence) else [depth] * len(widths)
    if len(depths) != len(widths):
        raise ValueError(f"depth has {len(depths)} entries, but there are {len(widths)} widths")
    if pool is not None:
        check_count("pool", pool)

    norm = BatchNorm(momentum)
    nodes = []
    for stage, (width, layers) in enumerate(zip(widths, depths, strict=True)):
        conv = Conv(width, 3)
        if stage == 0:
            name, entry = "opening", Conv(width, max(3, 2 * stride - 1), stride)
        else:
            name, entry = f"down_{stage}", Conv(width, 3, 2)
        parts = {
            "single": (norm, relu, conv),
            "preactivation": (norm, relu, conv) * 2,
            "basic": (conv, norm, relu, conv, norm),
        }[block]
        nodes += [
            Node(name, Sequential(entry, norm, relu)),
            Node(f"stage_{stage}", Stack(Sequential(*parts), layers, t_final, buffer=buffer)),
        ]
    pooling = global_average if pool is None else AvgPool(pool, pool)
    head = Sequential(norm, relu, pooling, Dropout(keep=keep), Dense(classes))
    return Sequential(*nodes, Node("head", head))


def global_average(images: Array) -> Array:
    return jnp.mean(images, (1, 2))
