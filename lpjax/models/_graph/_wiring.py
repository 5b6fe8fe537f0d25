"""How a graph's nodes connect: checks, the nodes that a result needs, and shapes."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from lpjax.models import _parts
from lpjax.models._graph._nodes import Cost, Input, Node, report


def connect(items: Sequence[Any]) -> tuple[tuple[Input, ...], tuple[Node, ...]]:
    """Split a declaration into inputs and nodes, each of which names what it reads."""
    if not any(isinstance(item, Input) for item in items):
        items = [Input("input"), *items]
    seen: dict[str, Input | Node] = {}
    for item in items:
        if not isinstance(item, Input | Node):
            raise ValueError(
                f"a graph is made of Input(name) and Node(name, layer, inputs), got {item!r}"
            )
        if item.name in seen:
            raise ValueError(f"two nodes are named {item.name!r}")
        if isinstance(item, Node):
            with item._naming():
                reads = item.inputs or _default_input(seen)
                check_readable(reads, seen.values())
            item = dataclasses.replace(item, inputs=reads)
        seen[item.name] = item
    nodes = tuple(item for item in seen.values() if isinstance(item, Node))
    if not nodes:
        raise ValueError("a network needs at least one layer")
    return tuple(item for item in seen.values() if isinstance(item, Input)), nodes


def _default_input(earlier: dict[str, Input | Node]) -> tuple[str, ...]:
    last = tuple(earlier)[-1:]
    inputs = [name for name, item in earlier.items() if isinstance(item, Input)]
    if len(inputs) > 1 and last[0] in inputs:
        raise ValueError(
            f"it follows several inputs ({', '.join(inputs)}); name the one that it reads, "
            f"as in inputs={inputs[0]!r}"
        )
    return last


def is_cost(item: Input | Node) -> bool:
    return isinstance(item, Node) and isinstance(item.layer, Cost)


def check_readable(names: Sequence[str], earlier: Iterable[Input | Node]) -> None:
    known = {item.name: item for item in earlier}
    if not names:
        raise ValueError("it has nothing to read")
    for name in names:
        if name not in known:
            raise ValueError(f"{name!r} is not defined before it; there are {', '.join(known)}")
        if is_cost(known[name]):
            raise ValueError(f"{name!r} is a cost, whose value only `objective` gives")


def check_used(inputs: Sequence[Input], nodes: Sequence[Node], outputs: Sequence[str]) -> None:
    used = {name for node in nodes for name in node.inputs}.union(outputs)
    items: list[Input | Node] = [*inputs, *nodes]
    for item in items:
        if item.name not in used and not is_cost(item):
            raise ValueError(
                f"{item.name!r} is never used; feed it to a node, list it in outputs or remove it"
            )


def needed_for(targets: Iterable[str], nodes: Sequence[Node]) -> set[str]:
    """Return the names of `targets` and of everything upstream."""
    needed = set(targets)
    for node in reversed(nodes):
        if node.name in needed:
            needed.update(node.inputs)
    return needed


def gather(values: dict[str, Any], names: Sequence[str]) -> Any:
    return values[names[0]] if len(names) == 1 else tuple(values[name] for name in names)


def name_inputs(inputs: Sequence[Input], x: Any) -> dict[str, Any]:
    if len(inputs) == 1:
        return {inputs[0].name: x}
    if not isinstance(x, tuple | list) or len(x) != len(inputs):
        got = len(x) if isinstance(x, tuple | list) else "one array"
        names = ", ".join(item.name for item in inputs)
        raise ValueError(f"this graph takes a tuple of {len(inputs)} inputs ({names}), got {got}")
    return {item.name: value for item, value in zip(inputs, x, strict=True)}


def check_batch(values: dict[str, Any]) -> None:
    """Raise unless all inputs have as many examples, since a batch of 1 would broadcast."""
    sizes = {name: [jnp.shape(a)[:1] for a in jax.tree.leaves(x)] for name, x in values.items()}
    if len({size for own in sizes.values() for size in own}) > 1:
        shapes = {name: jax.tree.map(jnp.shape, x) for name, x in values.items()}
        raise ValueError(f"all inputs need one batch size on axis 0, got the shapes {shapes}")


def infer(inputs: Sequence[Input], nodes: Sequence[Node], input_shape: Any) -> dict[str, Any]:
    """Return an abstract batch for every input and every node that is not a cost."""
    batches = name_inputs(inputs, _parts.batch_of(input_shape))
    for item in inputs:
        if item.integer:
            batches[item.name] = _parts.batch_of(_parts.shape_of(batches[item.name]), jnp.int32)
    for node in nodes:
        x = gather(batches, node.inputs)
        floats = [item.name for item in inputs if item.name in node.inputs and not item.integer]
        with node._naming(), _suggesting_integers(floats):
            if is_cost(node):
                jax.eval_shape(lambda x, cost=node.layer: report(cost, x), x)
            else:
                batches[node.name] = _parts.infer(node.layer, x)
    return batches


@contextlib.contextmanager
def _suggesting_integers(floats: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if floats and "integer" in str(error):
            hint = f"If it holds labels or tokens, declare Input({floats[-1]!r}, integer=True)"
            raise ValueError(f"{error}. {hint}") from error
        raise
