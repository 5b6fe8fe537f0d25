"""The stand-in for `flax.linen.RNN`."""

from typing import Any

import flax.linen as nn
import jax
from flax import nnx
from flax.linen.transforms import lift_transform
from jax import Array

from lpjax.flax._linen_lift import LiftedCell
from lpjax.flax._nnx_rnn import NnxRNN
from lpjax.flax._recurrence import CellStep, run_rnn
from lpjax.models.internal import AUTO
from lpjax.solvers import Solver


# Flax names a module's variables after its class, so this one must be called RNN.
class RNN(nn.RNN):
    """Like `flax.linen.RNN`, with its arguments and variables, but run by `lpjax.scan`.

    Given an nnx cell, it takes the arguments of `flax.nnx.RNN` instead, and returns one of those.
    Both work inside Flax's `Bidirectional`. As in Flax, the cell runs on through the padding, and
    `seq_lengths` with `return_carry` stores every step's carry.

    Attributes:
        solver, adjoint: the solvers of the forward and the backward pass.
    """

    solver: Solver = AUTO
    adjoint: Solver | None = None

    def __new__(cls, cell: Any = None, *args: Any, **kwargs: Any) -> Any:
        if cls is RNN and isinstance(cell, nnx.Module):
            return NnxRNN(cell, *args, **kwargs)
        return super().__new__(cls)

    def __call__(
        self,
        inputs: Array,
        *,
        initial_carry: Any = None,
        init_key: Array | None = None,
        seq_lengths: Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
    ) -> Any:
        """The outputs of all steps, or with `return_carry` the last carry and those."""

        def first_carry(shape: tuple[int, ...]) -> Any:
            if initial_carry is not None:
                return initial_carry
            key = jax.random.key(0) if init_key is None else init_key
            return self.cell.initialize_carry(key, shape)

        def scan(step: CellStep, carry: Any, xs: Array) -> tuple[Any, Any]:
            return lift_transform(LiftedCell.of, step, self)(self.cell, carry, xs)

        return run_rnn(
            self,
            inputs,
            first_carry,
            scan,
            seq_lengths,
            return_carry=return_carry,
            time_major=time_major,
            reverse=reverse,
            keep_order=keep_order,
        )
