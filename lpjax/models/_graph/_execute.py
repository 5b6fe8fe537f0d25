"""One pass through the nodes of a graph."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Protocol

import jax
from jax import Array, lax

from lpjax._checks import check_flags
from lpjax.models import _parts
from lpjax.models._graph._nodes import Input, Node, report
from lpjax.models._graph._placement import Placement
from lpjax.models._graph._sharing import fill_shared
from lpjax.models._graph._wiring import check_batch, gather, is_cost, name_inputs, needed_for
from lpjax.models._model import Model


class Wired(Protocol):
    @property
    def inputs(self) -> Sequence[Input]: ...
    @property
    def nodes(self) -> Sequence[Node]: ...
    @property
    def conserve_memory(self) -> bool: ...


def execute(
    graph: Wired,
    targets: Sequence[str],
    params: dict[str, Any],
    state: dict[str, Any],
    x: Any,
    key: Array | None,
    **options: Any,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Run the nodes that `targets` need. Return their values by name, and the next state."""
    check_flags(train=options["train"])
    inputs, nodes = graph.inputs, graph.nodes
    names = [node.name for node in nodes]
    _parts.check_entries("params", params, names)
    _parts.check_entries("state", state, names)
    placement = Placement(inputs, nodes)
    if placement.ignored:
        warnings.warn(
            "A node's device has no effect under jit or inside a Stack: all nodes run on one "
            "device, with the same results. Call the graph outside jit to spread it.",
            stacklevel=3,
        )
    owned = {node.name: placement.put(params.get(node.name, {}), node.name) for node in nodes}
    owned |= {node.name: lax.stop_gradient(owned[node.name]) for node in nodes if node.frozen}
    weights = fill_shared(nodes, owned, placement.move)

    needed = needed_for(targets, nodes)
    values = {name: placement.put(x, name) for name, x in name_inputs(inputs, x).items()}
    if missing := [name for name, value in values.items() if value is None and name in needed]:
        raise ValueError(f"the input {missing[0]!r} is None, but this result depends on it")
    check_batch(values)
    new = {}
    for index, node in enumerate(nodes):
        if node.name not in needed:
            continue
        arrived = {name: placement.send(values[name], name, node.name) for name in node.inputs}
        x = gather(arrived, node.inputs)
        with node._naming():
            if is_cost(node):
                values[node.name] = placement.move(report(node.layer, x), node.name, targets[0])
                continue
            own_state = placement.put(state.get(node.name, {}), node.name)
            own_key = placement.put(_parts.fold(key, index), node.name)
            run = _runner(node.layer, graph.conserve_memory, options)
            values[node.name], new[node.name] = run(weights[node.name], own_state, x, key=own_key)
    return values, state | _parts.without_empty(new)


def _runner(layer: Any, conserve_memory: bool, options: dict[str, Any]) -> Any:
    if conserve_memory and hasattr(layer, "_conserving_memory"):
        layer = layer._conserving_memory()
    run = functools.partial(_parts.run, layer, **options)
    # A model's `solve` must be called directly, and its solver decides what is stored.
    return jax.checkpoint(run) if conserve_memory and not isinstance(layer, Model) else run
