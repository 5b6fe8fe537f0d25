"""The graph in which each layer reads the one before."""

import re
from typing import Any

from lpjax.models import _parts
from lpjax.models._graph._graph import Graph
from lpjax.models._graph._nodes import Node


class Sequential(Graph):
    """Layers, models and functions of arrays, one after another.

    Each is named by its kind and position, as in "conv_0" and "max_pool_1". To choose the name,
    or to freeze, share or place a layer, wrap it in a `Node`.
    """

    def __init__(self, *layers: Any, conserve_memory: bool = False) -> None:
        nodes = (
            layer if isinstance(layer, Node) else Node(_name(layer, index), layer)
            for index, layer in enumerate(layers)
        )
        super().__init__(*nodes, conserve_memory=conserve_memory)

    @property
    def layers(self) -> tuple[Any, ...]:
        """The layers, in order."""
        return tuple(node.layer for node in self.nodes)

    @property
    def names(self) -> tuple[str, ...]:
        """Their names, which are the keys of the weights and the state."""
        return tuple(node.name for node in self.nodes)

    def __repr__(self) -> str:
        shown = [
            repr(
                node.layer if node == Node(_name(node.layer, i), node.layer, node.inputs) else node
            )
            for i, node in enumerate(self.nodes)
        ]
        return f"Sequential({', '.join(shown + ['conserve_memory=True'] * self.conserve_memory)})"


def _name(layer: Any, index: int) -> str:
    return f"{re.sub(r'(?<=[a-z])(?=[A-Z])', '_', _parts.kind(layer)).lower()}_{index}"
