"""Batch normalisation as a layer, with running statistics."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from lpjax._checks import check_flags, check_positive
from lpjax.layers._arguments import as_constant, widen
from lpjax.layers._normalisation._batch_norm import (
    PostOps,
    as_post_ops,
    check_example,
    has_sum,
    normalise,
    unit_scale_shift,
)
from lpjax.layers._protocols import Params, Shape
from lpjax.layers._weights import shapes_of


@dataclass(frozen=True)
class BatchNorm:
    """`batch_norm` by the batch's statistics in training, and by running ones in evaluation.

    The state holds the running "mean" and "variance", in at least float32, and the "count" of
    batches since `reset_state`. A batch of M values per channel contributes its mean, and its
    biased variance times M / (M - 1 + epsilon). The first batch replaces what was there.

    Attributes:
        momentum: The share of the old statistics that a batch leaves, from 0 to 1. None, or a
            negative number, gives the plain average of the batches.
        epsilon: As for `batch_norm`.
        use_scale_shift: Whether there are weights, {"scale_shift": (2, channels)}.
        use_global_stats: Whether training too uses the state's statistics, and leaves them alone.
        fuse_relu: As for `batch_norm`.
        post_ops: As for `batch_norm`. With a "sum" among them, the input is the tuple (x, z).
        axis_name: The mapped axis, or axes, over which a training batch is split.
    """

    momentum: float | None = None
    epsilon: float = 1e-5
    _: KW_ONLY
    use_scale_shift: bool = True
    use_global_stats: bool = False
    fuse_relu: bool = False
    post_ops: PostOps = ()
    axis_name: Hashable = None

    def __post_init__(self) -> None:
        if self.momentum is not None and as_constant("momentum", self.momentum) > 1:
            raise ValueError(
                f"momentum must be at most 1, or None for a plain average, got {self.momentum!r}"
            )
        check_positive("epsilon", self.epsilon)
        check_flags(
            use_scale_shift=self.use_scale_shift,
            use_global_stats=self.use_global_stats,
            fuse_relu=self.fuse_relu,
        )
        object.__setattr__(self, "post_ops", as_post_ops(self.post_ops))

    def init(self, key: Array, input_shape: Any, dtype: DTypeLike = jnp.float32) -> Params:
        channels = self.output_shape(input_shape)[-1]
        return {"scale_shift": unit_scale_shift(channels, dtype)} if self.use_scale_shift else {}

    def init_state(self, input_shape: Any, dtype: DTypeLike = jnp.float32) -> Params:
        channels = self.output_shape(input_shape)[-1]
        return {
            "mean": widen(jnp.zeros(channels, dtype)),
            "variance": widen(jnp.ones(channels, dtype)),
            "count": jnp.zeros((), jnp.int32),
        }

    def reset_state(self, state: Params) -> Params:
        """Keep the statistics for evaluation, but let the next training batch start them anew."""
        return {**state, "count": jnp.zeros_like(state["count"])}

    def output_shape(self, input_shape: Any) -> Shape:
        shapes = shapes_of(input_shape)
        self._check_inputs(len(shapes))
        if shapes[0] != shapes[-1]:
            raise ValueError(f"x and z must have one shape, got {shapes[0]} and {shapes[-1]}")
        check_example(shapes[0])
        return shapes[0]

    def run(
        self,
        params: Params,
        state: Params,
        x: Any,
        *,
        train: bool = False,
        key: Array | None = None,
    ) -> tuple[Array, Params]:
        inputs = x if isinstance(x, tuple) else (x,)
        self._check_inputs(len(inputs))
        check_flags(train=train)
        learns = train and not self.use_global_stats
        y, mean, variance = normalise(
            inputs[0],
            params["scale_shift"] if self.use_scale_shift else None,
            None if learns else state["mean"],
            None if learns else state["variance"],
            self.epsilon,
            self.fuse_relu,
            self.post_ops,
            inputs[1] if len(inputs) == 2 else None,
            self.axis_name,
        )
        if not learns:
            return y, state
        if state["mean"].shape != mean.shape:
            raise ValueError(
                f"the state is for shape {state['mean'].shape}, but x has {len(mean)} channels"
            )
        devices = 1 if self.axis_name is None else lax.axis_size(self.axis_name)
        values = devices * y.size // y.shape[-1]
        variance = variance * (values / (values - 1 + float(self.epsilon)))
        return y, {
            "mean": self._blend(state["mean"], mean, state["count"]),
            "variance": self._blend(state["variance"], variance, state["count"]),
            "count": state["count"] + 1,
        }

    def _blend(self, old: Array, new: Array, count: Array) -> Array:
        new = new.astype(old.dtype)
        if self.momentum is None or self.momentum < 0:
            step = (new - old) / (count + 1).astype(old.dtype)
        else:
            step = (new - old) * (1 - float(self.momentum))
        return jnp.where(count == 0, new, old + step)

    def _check_inputs(self, count: int) -> None:
        if count != 1 + has_sum(self.post_ops):
            raise ValueError(
                'BatchNorm takes the two inputs (x, z) if post_ops has a "sum", and else one; '
                f"got {count} with post_ops={self.post_ops}"
            )
