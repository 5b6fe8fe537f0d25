"""The contents of linen's scopes, in the form that a solve needs."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from flax.core import Scope, meta

from lpjax.flax._blocks import Variables


def move_axis(tree: Any, source: int, destination: int) -> Any:
    # A scalar stays, for the check of the depth to name it.
    return jax.tree.map(lambda x: jnp.moveaxis(x, source, destination) if jnp.ndim(x) else x, tree)


@dataclasses.dataclass(frozen=True)
class Groups:
    """Translates between Flax's `groups[filter][scope][collection]` and one flat dict."""

    axes: list[int | None]  # each filter's axis of layers; None if it has none
    scopes: int
    metadata_params: Any
    places: dict[str, tuple[int, int, str]] = dataclasses.field(default_factory=dict, init=False)

    def flatten(self, groups: Any) -> Variables:
        flat = {}
        for group, scopes in enumerate(groups):
            for scope, collections in enumerate(scopes):
                for collection, tree in collections.items():
                    name = f"variables[{collection!r}]" + (f" of module {scope}" if scope else "")
                    self.places[name] = group, scope, collection
                    flat[name] = tree
        return flat

    def nest(self, flat: Variables) -> Any:
        groups: Any = tuple(tuple({} for _ in range(self.scopes)) for _ in self.axes)
        for name, (group, scope, collection) in self.places.items():
            if name in flat:
                groups[group][scope][collection] = flat[name]
        return groups

    def separate(self, groups: Any) -> tuple[Variables, Variables]:
        """The variables that have layers, with those on axis 0, and the shared ones."""
        layers, shared = {}, {}
        for name, tree in self.flatten(groups).items():
            if (axis := self._axis(name)) is None:
                shared[name] = tree
            else:
                layers[name] = move_axis(
                    meta.remove_axis(tree, axis, self.metadata_params), axis, 0
                )
        return layers, shared

    def restore(self, layers: Variables) -> Any:
        """Undo `separate`."""
        flat = {}
        for name, tree in layers.items():
            if (axis := self._axis(name)) is not None:
                tree = meta.add_axis(move_axis(tree, 0, axis), axis, self.metadata_params)
            flat[name] = tree
        return self.nest(flat)

    def within(self, group: int, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.places and self.places[name][0] == group]

    def check_writable(self, names: Iterable[str]) -> None:
        for name in names:
            if self._axis(name) is None:
                collection = self.places[name][2]
                raise ValueError(
                    f"The block writes to the collection {collection!r}, which has no axis of "
                    "layers. Layers that run at once can only write variables of their own: add "
                    f"{collection!r}: 0 to variable_axes, or pass the value on as part of x."
                )

    def _axis(self, name: str) -> int | None:
        return self.axes[self.places[name][0]]


class Counters:
    """How many keys each module has drawn. Every trace of a block must start from the same."""

    def __init__(self, scopes: list[Scope]) -> None:
        self.live = {i: scope.rng_counters for i, scope in enumerate(scopes)}
        self.keep()

    def keep(self) -> None:
        self.kept = _copy(self.live)

    def rewind(self) -> None:
        _overwrite(self.live, self.kept)


def _copy(counts: dict[Any, Any]) -> dict[Any, Any]:
    return {name: _copy(x) if isinstance(x, dict) else x for name, x in counts.items()}


def _overwrite(counts: dict[Any, Any], kept: dict[Any, Any]) -> None:
    # In place, since the scopes of submodules hold the inner dicts.
    for name, x in counts.items():
        if isinstance(x, dict):
            _overwrite(x, kept.get(name, {}))
        else:
            counts[name] = kept.get(name, 0)
