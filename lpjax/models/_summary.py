"""A table of a network's layers."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from lpjax._tabulate import html_table, text_table
from lpjax.models import _parts
from lpjax.models._graph import _wiring
from lpjax.models._graph._graph import Graph
from lpjax.models._graph._nodes import Cost
from lpjax.models._resnet import ResNet
from lpjax.models._stack import Stack

_HEADINGS, _SIDES = ("name", "kind", "output", "parameters", "options"), "<<<><"
_ALWAYS_SHOWN = ("size", "coeff")


class Row(NamedTuple):
    """One layer. Its parameters include those of the rows nested in it, which follow it."""

    path: tuple[str, ...]
    kind: str
    output_shape: Any
    parameters: int
    options: str


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """The rows of `summary`, and how many numbers the weights and the state hold."""

    input_shape: Any
    rows: tuple[Row, ...]
    parameters: int
    frozen: int
    state: int

    def __repr__(self) -> str:
        heading, *body = text_table(_HEADINGS, self._cells(" "), _SIDES).splitlines()
        return "\n".join([self._title(), heading, "-" * len(heading), *body, self._totals()])

    def _repr_html_(self) -> str:
        cells = self._cells("\N{EN SPACE}")
        return html_table(self._title(), _HEADINGS, cells, _SIDES, footer=self._totals())

    def _cells(self, space: str) -> Iterator[tuple[str, ...]]:
        for path, kind, shape, parameters, options in self.rows:
            name = 2 * space * (len(path) - 1) + path[-1]
            yield name, kind, str(shape), f"{parameters:,}", options

    def _title(self) -> str:
        count = sum(len(row.path) == 1 for row in self.rows)
        return f"{count} layer{'s' * (count != 1)} on examples of shape {self.input_shape}"

    def _totals(self) -> str:
        return f"{self.parameters:,} parameters ({self.frozen:,} frozen), {self.state:,} in state"


def summary(model: Any, input_shape: Any) -> Summary:
    """Describe a model or a layer for examples of `input_shape`. No weights are allocated.

    The result prints as a table, in a notebook too. Shared weights count once, at their owner,
    and the rows of a stack's block count all its copies.
    """
    _parts.check_part(model, nested=False)
    batch = _parts.batch_of(input_shape)
    shape = _parts.shape_of(batch)
    params, state = jax.eval_shape(
        lambda: (
            _parts.init(model, jax.random.key(0), shape, jnp.float32),
            _parts.init_state(model, shape, jnp.float32),
        )
    )
    if isinstance(model, Graph | ResNet):
        rows = _inside((), model, batch, [params])
    else:
        rows = _rows(("model",), model, batch, [params])
    pairs = zip(*map(jax.tree.leaves, (params, _parts.trainable(model, params))), strict=True)
    frozen = _count([leaf for leaf, free in pairs if not free])
    return Summary(shape, tuple(rows), _count(params), frozen, _count(state))


def _rows(
    path: tuple[str, ...], part: Any, batch: Any, copies: list[Any], *notes: str
) -> Iterator[Row]:
    """Yield the row of `part` and those inside it. `copies` holds all its sets of weights."""
    if isinstance(part, Cost):
        shape = ()
    else:
        shape = _parts.shape_of(batch if _parts.is_step(part) else _parts.infer(part, batch))
    options = ", ".join([*_options(part), *notes])
    yield Row(path, _parts.kind(part), shape, _count(copies), options)
    yield from _inside(path, part, batch, copies)


def _inside(path: tuple[str, ...], part: Any, batch: Any, copies: list[Any]) -> Iterator[Row]:
    def under(*names: str) -> list[Any]:
        return [params[name] for params in copies for name in names if name in params]

    if isinstance(part, Graph):
        batches = _wiring.infer(part.inputs, part.nodes, _parts.shape_of(batch))
        before = part.inputs[-1].name
        for node in part.nodes:
            notes = [f"reads {' and '.join(node.inputs)}"] * (node.inputs != (before,))
            notes += [f"share={node.share}"] * (node.share is not None) + ["frozen"] * node.frozen
            notes += [f"on {node.device}"] * (node.device is not None)
            x, before = _wiring.gather(batches, node.inputs), node.name
            yield from _rows((*path, node.name), node.layer, x, under(node.name), *notes)
    elif isinstance(part, Stack):
        blocks = under("layers", "shared")
        if isinstance(part.block, Graph):
            yield from _inside(path, part.block, batch, blocks)
        else:
            yield from _rows((*path, "block"), part.block, batch, blocks)
    elif isinstance(part, ResNet):
        state, depth = _parts.infer(part.opening, batch), f"depth={part.depth}"
        yield from _rows((*path, "opening"), part.opening, batch, under("opening"))
        yield from _rows((*path, "layers"), part.step, state, under("layers"), depth)
        yield from _rows((*path, "head"), part.head, state, under("head"))


def _options(part: Any) -> Iterator[str]:
    """Yield the settings that differ from their defaults, and those that always matter."""
    if isinstance(part, functools.partial):
        yield from (f"{name}={_show(value)}" for name, value in part.keywords.items())
    elif dataclasses.is_dataclass(part) and not isinstance(part, Graph):
        for field in dataclasses.fields(part):
            value = getattr(part, field.name)
            if hasattr(value, "init") or (isinstance(part, Stack) and field.name == "block"):
                continue  # A layer in a layer is too long for a cell.
            usual = type(value) is type(field.default) and value == field.default
            if field.name in _ALWAYS_SHOWN or not usual or _is_neuron(field.name, value):
                yield f"{field.name}={_show(value)}"


def _is_neuron(name: str, value: Any) -> bool:
    return name == "activation" and value != "identity"


def _show(value: Any) -> str:
    text = _parts.kind(value) if callable(value) else " ".join(str(value).split())
    if isinstance(value, tuple) and any(isinstance(v, tuple) or callable(v) for v in value):
        text = f"({', '.join(map(_show, value))})"
    return text if len(text) <= 40 else text[:37] + "..."


def _count(tree: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))
