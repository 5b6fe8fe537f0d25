"""What the RNNs of linen and nnx have in common: the order, the padding and the last carry."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax.linen.recurrent import flip_sequences
from jax import Array

# (cell, carry, x) -> (carry, y)
CellStep = Callable[[Any, Any, Array], tuple[Any, Any]]


def run_rnn(
    rnn: Any,
    inputs: Array,
    first_carry: Callable[[tuple[int, ...]], Any],
    scan: Callable[[CellStep, Any, Array], tuple[Any, Any]],
    seq_lengths: Array | None,
    **overrides: bool | None,
) -> Any:
    """The result of calling a Flax `RNN`, whose own switches serve where `overrides` has None.

    Args:
        first_carry: takes the shape of one step's input.
        scan: `scan(step, carry, xs)` runs the RNN's cell along axis 0.
    """
    asked = {name: getattr(rnn, name) if x is None else x for name, x in overrides.items()}
    batch_axes = inputs.ndim - rnn.cell.num_feature_axes - 1
    if batch_axes < 0:
        raise ValueError(
            f"inputs has shape {inputs.shape}, but needs an axis of time beside the cell's "
            f"{rnn.cell.num_feature_axes} of features."
        )
    time_axis = 0 if asked["time_major"] else batch_axes
    lengths = None if seq_lengths is None else jnp.asarray(seq_lengths)
    stops_early = lengths is not None and asked["return_carry"]
    places: list[int] = []

    def flip(x: Array) -> Array:
        return flip_sequences(x, lengths, batch_axes, asked["time_major"])

    def step(cell: Any, carry: Any, x: Array) -> tuple[Any, Any]:
        carry, y = cell(carry, x)
        # A carry that stood still in the padding would never forget, which chunks rely on. So all
        # are stored, but a leaf that is an output too only once.
        outputs, leaves = jax.tree.leaves(y), jax.tree.leaves(carry) if stops_early else []
        others = [x for x in leaves if not any(x is output for output in outputs)]
        places[:] = map([*map(id, outputs + others)].index, map(id, leaves))
        return carry, (y, others)

    xs = jnp.moveaxis(flip(inputs) if asked["reverse"] else inputs, time_axis, 0)
    carry, (ys, others) = scan(step, first_carry(xs.shape[1:]), xs)
    if lengths is not None and stops_early:
        stored = jax.tree.leaves(ys) + others
        last = lengths - 1, *jnp.indices(xs.shape[1 : 1 + batch_axes], sparse=True)
        carry = jax.tree.unflatten(jax.tree.structure(carry), [stored[i][last] for i in places])
    ys = jax.tree.map(lambda y: jnp.moveaxis(y, 0, time_axis), ys)
    if asked["reverse"] and asked["keep_order"]:
        ys = jax.tree.map(flip, ys)
    return (carry, ys) if asked["return_carry"] else ys
