"""Flax's loops, run by lpjax: `scan` for linen, `Stack` for nnx, and `RNN` for both."""

from lpjax.flax._convert import stack_blocks, stack_variables, unstack_blocks, unstack_variables
from lpjax.flax._layer import LinenLayer
from lpjax.flax._linen_rnn import RNN
from lpjax.flax._linen_scan import scan
from lpjax.flax._nnx_stack import Stack

__all__ = [
    "RNN",
    "LinenLayer",
    "Stack",
    "scan",
    "stack_blocks",
    "stack_variables",
    "unstack_blocks",
    "unstack_variables",
]
