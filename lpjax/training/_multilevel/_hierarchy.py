"""The networks of a multilevel method, checked before any of them is trained."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import optax

from lpjax._checks import check_count
from lpjax.training._feed import Table
from lpjax.training._modules import as_model
from lpjax.training._multilevel._sweeps import Sweep, sweeps
from lpjax.training._network import example_of
from lpjax.training._optimize import checked_optimizer
from lpjax.training._stacks import Stacks, is_layered, layered, leaf_name, stacks_around, stacks_of
from lpjax.training._state import Start

OptimizerFor: TypeAlias = (
    optax.GradientTransformation | Callable[[int], optax.GradientTransformation]
)


class Network(NamedTuple):
    """A model, with the shapes of its weights and of its statistics, and its solves."""

    depth: int
    model: Any
    params: Any
    statistics: Any
    sweeps: list[Sweep]
    stacks: Stacks


def hierarchy(
    make_model: Callable[[int], Any], depths: Sequence[int], examples: Table
) -> list[Network]:
    """Return the network of each depth, once it is known that weights can pass between them."""
    if not callable(make_model):
        raise ValueError(
            "make_model must be a function from a depth to a model, such as "
            f"lambda depth: ResNet(..., depth, t_final), got {type(make_model).__name__}"
        )
    if not isinstance(depths, Sequence) or not depths:
        raise ValueError(f"depths must be a sequence such as (8, 16, 32), got {depths!r}")
    for depth in depths:
        check_count("each depth", depth)
    if any(shallow >= deep for shallow, deep in itertools.pairwise(depths)):
        raise ValueError(f"depths must rise from the shallowest to the deepest, got {depths!r}")

    networks = []
    for depth in depths:
        model = as_model(make_model(depth))
        example = example_of(model, examples.inputs, examples.labels)
        shapes = Start(model, optax.identity(), example).shapes()
        trees = shapes.params, shapes.statistics
        found = sweeps(model, *trees, example), stacks_of(model, *trees, example)
        networks.append(Network(depth, model, *trees, *found))
    for shallow, deep in itertools.pairwise(networks):
        _check_alike(shallow, deep)
        _check_deepens(shallow, deep)
    if not all(itertools.starmap(_steps_shorten, itertools.pairwise(networks))):
        warnings.warn(
            "The models' steps do not shorten as their depth grows, so refining the weights "
            "changes what the network computes. Give each stack residual layers and the same "
            "t_final at every depth.",
            stacklevel=3,
        )
    return networks


def optimizer_for(optimizer: OptimizerFor, updates: int) -> optax.GradientTransformation:
    """The optimiser of a network that will be updated so often."""
    return checked_optimizer(optimizer(updates) if callable(optimizer) else optimizer)


def _check_alike(shallow: Network, deep: Network) -> None:
    rule = (
        f"the models of depths {shallow.depth} and {deep.depth} may differ only in that the "
        "second has more slices on axis 0 of its stacks"
    )
    first, second = ({"params": n.params, "state": n.statistics} for n in (shallow, deep))
    if len({jax.tree.structure(first), jax.tree.structure(second)}) > 1:
        raise ValueError(f"{rule}, but they do not have the same leaves")
    leaves = jax.tree.leaves_with_path(first), jax.tree.leaves(second), stacks_around(first)
    for (path, a), b, stacks, is_solved in zip(
        *leaves, layered(first, shallow.stacks), strict=True
    ):
        name = leaf_name(path)
        # Here the shapes show whether a stack inside shared weights is the one that deepens.
        is_stack = is_solved or is_layered(tuple(stack for stack in stacks if stack.has_axis))
        deepens = is_stack and a.shape[1:] == b.shape[1:] and a.shape[:1] < b.shape[:1]
        if a.shape != b.shape and not deepens:
            raise ValueError(f"{rule}, but {name} has the shapes {a.shape} and {b.shape}")


def _check_deepens(shallow: Network, deep: Network) -> None:
    """Shared weights keep their shapes at every depth, but then a solve gets longer."""
    first, second = (
        [x.shape for x in jax.tree.leaves(n.params)] + [sweep.layers for sweep in n.sweeps]
        for n in (shallow, deep)
    )
    if first == second:
        raise ValueError(
            f"make_model ignores its depth: the models for {shallow.depth} and {deep.depth} have "
            "the same number of layers"
        )


def _steps_shorten(shallow: Network, deep: Network) -> bool:
    return all(
        a.layers == b.layers or a.dt is None or b.dt is None or b.dt < a.dt * (1 - 1e-9)
        for a, b in zip(shallow.sweeps, deep.sweeps, strict=False)
    )
