"""Which device each node runs on, and the way of values between them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax._custom_vjp import custom_vjp
from lpjax.layers import quantize_transfer
from lpjax.layers.internal import is_float
from lpjax.models._graph._nodes import Input, Node


class Placement:
    """The devices of one pass through a graph. With no `device` on any node it does nothing."""

    def __init__(self, inputs: Sequence[Input], nodes: Sequence[Node]) -> None:
        placed = any(node.device is not None for node in nodes)
        default = jax.local_devices()[0] if placed else None
        self._devices = {item.name: default for item in inputs}
        for node in nodes:
            self._devices[node.name] = node.device or self._devices[node.inputs[0]]
        self._precisions = {node.name: node.quantize for node in nodes}
        self._sent: dict[tuple[str, Any], Any] = {}
        # A compiled program cannot give its operations devices of their own.
        self.ignored = placed and isinstance(lax.iota(jnp.int32, 1), jax.core.Tracer)
        self._moves = placed and not self.ignored

    def put(self, tree: Any, name: str) -> Any:
        """Return `tree` on the device of the node `name`."""
        return jax.device_put(tree, self._devices[name]) if self._moves else tree

    def move(self, tree: Any, source: str, target: str) -> Any:
        """Carry `tree` from one node's device to another's, and its gradient back."""
        ends = self._devices[source], self._devices[target]
        if not self._moves or ends[0] == ends[1]:
            return tree
        return jax.tree.map(
            lambda x: _move(x, *ends) if is_float(x) else jax.device_put(x, ends[1]), tree
        )

    def send(self, output: Any, source: str, target: str) -> Any:
        """Deliver a node's output, once for each device, so that gradients add up there first."""
        device = self._devices[target]
        if device == self._devices[source]:
            return output
        if (source, device) not in self._sent:
            precisions = self._precisions.get(source, ("none", "none"))
            if precisions != ("none", "none"):
                output = jax.tree.map(
                    lambda x: quantize_transfer(x, *precisions) if is_float(x) else x, output
                )
            self._sent[source, device] = self.move(output, source, target)
        return self._sent[source, device]


# The gradient of a plain `device_put` stays on the target, where it cannot be added to others.
@functools.partial(custom_vjp, nondiff_argnums=(1, 2))
def _move(x: Array, source: Any, target: Any) -> Array:
    return jax.device_put(x, target)


_move.defvjp(
    lambda x, source, target: (_move(x, source, target), None),
    lambda source, target, _, g: (_move(g, target, source),),
    push=lambda source, target, _, t: _move(t, source, target),
)
