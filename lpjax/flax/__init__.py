"""Flax blocks as layer-parallel stacks: `scan` for linen, and `Stack` for nnx."""

from lpjax.flax._convert import stack_blocks, stack_variables, unstack_blocks, unstack_variables
from lpjax.flax._layer import LinenLayer
from lpjax.flax._linen_scan import scan
from lpjax.flax._nnx_stack import Stack

__all__ = [
    "LinenLayer",
    "Stack",
    "scan",
    "stack_blocks",
    "stack_variables",
    "unstack_blocks",
    "unstack_variables",
]
