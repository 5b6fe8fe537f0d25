"""The check that blocks differ in nothing but the values of their arrays."""

import functools
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

_NUMBERS = (int, float, complex, np.number, np.bool_)
_BOOKKEEPING = frozenset(vars(nnx.Module()))


def check_alike(blocks: Mapping[str, Any]) -> None:
    """Raise, naming the block and the leaf, unless all `blocks` can share one program."""
    if not blocks:
        raise ValueError("There are no blocks; a stack needs at least one.")
    (first, expected), *others = (
        (name, dict(_describe(block, "", not isinstance(block, nnx.Pytree), {})))
        for name, block in blocks.items()
    )
    for name, found in others:
        for leaf in expected | found:
            if leaf not in found or leaf not in expected:
                has, lacks = (name, first) if leaf in found else (first, name)
                problem = f"{has} has {leaf.lstrip('.')}, but {lacks} does not"
            elif not _same(found[leaf], expected[leaf]):
                problem = f"{name}{leaf} is {found[leaf]}, but {first}{leaf} is {expected[leaf]}"
            else:
                continue
            raise ValueError(
                f"{problem}. The blocks of one stack may differ only in the values of their arrays."
            )


def _describe(node: Any, name: str, data: bool, seen: dict[int, str]) -> Iterator[tuple[str, Any]]:
    """Every part of `node` by its path. Within `data`, numbers count as arrays."""
    if isinstance(node, nnx.Pytree | nnx.Variable) and seen.setdefault(id(node), name) != name:
        yield name, f"another name for {seen[id(node)].lstrip('.') or 'the block'}"
    elif isinstance(node, nnx.Variable):
        yield f"{name}.__class__", type(node)
        yield from _describe(node.get_raw_value(), name, True, seen)
        yield from _describe(node.get_metadata(), name, False, seen)
    elif isinstance(node, nnx.Pytree):
        yield f"{name}.__class__", type(node)
        for attribute, child in vars(node).items():
            if attribute not in _BOOKKEEPING:
                yield from _describe(child, f"{name}.{attribute}", False, seen)
    elif isinstance(node, Mapping | list | tuple):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _describe(child, f"{name}[{key!r}]", data, seen)
    elif isinstance(node, jax.Array | np.ndarray) or (data and isinstance(node, _NUMBERS)):
        yield name, f"{jnp.result_type(node)}{list(jnp.shape(node))}"
    elif data and not jax.tree_util.all_leaves([node]):
        leaves, structure = jax.tree.flatten(node)
        yield name, structure
        yield from _describe(leaves, name, data, seen)
    else:
        yield name, node


def _same(a: Any, b: Any, budget: int = 16) -> bool:
    """Equality, except that two functions made by the same line from equal values are the same."""
    if a is b:
        return True
    if isinstance(a, jax.core.Tracer) or isinstance(b, jax.core.Tracer) or not budget:
        return False
    if isinstance(a, jax.Array | np.ndarray) or isinstance(b, jax.Array | np.ndarray):
        return np.array_equal(a, b)
    if type(a) is not type(b) or not isinstance(a, tuple | functools.partial | types.FunctionType):
        return bool(a == b)
    a, b = _ingredients(a), _ingredients(b)
    return len(a) == len(b) and all(_same(x, y, budget - 1) for x, y in zip(a, b, strict=True))


def _ingredients(value: Any) -> tuple[Any, ...]:
    if isinstance(value, functools.partial):
        return value.func, value.args, *value.keywords.items()
    if isinstance(value, types.FunctionType):
        captured = tuple(cell.cell_contents for cell in value.__closure__ or ())
        return value.__code__, value.__defaults__, captured, *(value.__kwdefaults__ or {}).items()
    return tuple(value)
