"""Asking about a call whose arguments may be `jax.ShapeDtypeStruct`s."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from lpjax.solvers._planning.machines import planning_for
from lpjax.solvers._trees import PyTree, pick, put

T = TypeVar("T")


def inspected(look: Callable[..., T], *arguments: PyTree, target: str | None) -> T:
    """`look(*arguments)`, traced for the target and never run. Its result must hold no arrays."""
    tree: Any
    leaves, tree = jax.tree.flatten(arguments)
    is_shape, found = [isinstance(x, jax.ShapeDtypeStruct) for x in leaves], []

    def traced(stand_ins: list[Any]) -> None:
        found.append(look(*tree.unflatten(put(leaves, is_shape, stand_ins))))

    with contextlib.nullcontext() if target is None else planning_for(target):
        jax.eval_shape(traced, pick(leaves, is_shape))
    return found[0]


def first_shape(**trees: PyTree) -> str | None:
    """The name of the first leaf that has no values."""
    for name, tree in trees.items():
        for path, x in jax.tree.leaves_with_path(tree):
            if isinstance(x, jax.ShapeDtypeStruct):
                return name + jax.tree_util.keystr(path)
    return None
