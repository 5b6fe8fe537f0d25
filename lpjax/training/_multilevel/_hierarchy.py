"""The networks of a multilevel method, checked before any of them is trained."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import optax

from lpjax._checks import check_count
from lpjax.data import Examples
from lpjax.models import Model
from lpjax.training._multilevel._sweeps import Sweep, sweeps
from lpjax.training._network import check_no_costs
from lpjax.training._placement import leaf_name
from lpjax.training._stacks import is_layered, stacks_around
from lpjax.training._state import Start

OptimizerFor: TypeAlias = (
    optax.GradientTransformation | Callable[[int], optax.GradientTransformation]
)


class Network(NamedTuple):
    """A model, with the shapes of its weights and of its statistics, and its solves."""

    depth: int
    model: Model
    params: Any
    statistics: Any
    sweeps: list[Sweep]


def hierarchy(
    make_model: Callable[[int], Model], depths: Sequence[int], examples: Examples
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
        model = make_model(depth)
        check_no_costs(model)
        shapes = Start(model, optax.identity(), examples.inputs.shape[1:]).shapes()
        trees = shapes.params, shapes.statistics
        networks.append(Network(depth, model, *trees, sweeps(model, *trees, examples)))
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
    return optimizer(updates) if callable(optimizer) else optimizer


def _check_alike(shallow: Network, deep: Network) -> None:
    rule = (
        f"the models of depths {shallow.depth} and {deep.depth} may differ only in that the "
        "second has more slices on axis 0 of the leaves below 'layers'"
    )
    first, second = ({"params": n.params, "state": n.statistics} for n in (shallow, deep))
    if len({jax.tree.structure(first), jax.tree.structure(second)}) > 1:
        raise ValueError(f"{rule}, but they do not have the same leaves")
    leaves = jax.tree.leaves_with_path(first), jax.tree.leaves(second), stacks_around(first)
    for (path, a), b, stacks in zip(*leaves, strict=True):
        name = leaf_name(path)
        # Here the shapes show whether a stack inside shared weights is the one that deepens.
        layered = is_layered(tuple(stack for stack in stacks if stack.has_axis))
        deepens = layered and a.shape[1:] == b.shape[1:] and a.shape[:1] < b.shape[:1]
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
