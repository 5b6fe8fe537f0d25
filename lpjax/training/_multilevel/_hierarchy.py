"""The networks of a multilevel method, checked before any of them is trained."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import optax

from lpjax._checks import check_count
from lpjax.models import Model
from lpjax.training._multilevel._transfer import is_layered
from lpjax.training._state import Start


class Network(NamedTuple):
    """A model, with the shapes of its weights and of its statistics."""

    depth: int
    model: Model
    params: Any
    statistics: Any


def hierarchy(
    make_model: Callable[[int], Model], depths: Sequence[int], input_shape: tuple[int, ...]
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
        shapes = Start(model, optax.identity(), input_shape).shapes()
        networks.append(Network(depth, model, shapes.params, shapes.statistics))
    for shallow, deep in itertools.pairwise(networks):
        _check_alike(shallow, deep)
    return networks


def _check_alike(shallow: Network, deep: Network) -> None:
    rule = (
        f"the models of depths {shallow.depth} and {deep.depth} may differ only in that the "
        "second has more slices on axis 0 of the leaves below 'layers'"
    )
    first, second = ({"params": n.params, "state": n.statistics} for n in (shallow, deep))
    if len({jax.tree.structure(first), jax.tree.structure(second)}) > 1:
        raise ValueError(f"{rule}, but they do not have the same leaves")
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        deepens = is_layered(path) and a.shape[1:] == b.shape[1:] and a.shape[:1] < b.shape[:1]
        if a.shape != b.shape and not deepens:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            raise ValueError(f"{rule}, but {name} has the shapes {a.shape} and {b.shape}")
