"""Settings that differ from one weight array to the next."""

from collections.abc import Mapping
from typing import Any

import jax

REQUIRED = object()


def per_array(name: str, setting: Any, params: Any, default: Any = REQUIRED) -> list[Any]:
    """One value for each leaf of `params`.

    `setting` is a value, which holds for everything below it, or a container like that of
    `params` with settings in it. A dict may leave keys out if there is a `default`.
    """
    if not jax.tree.leaves(params):
        return []
    if not isinstance(setting, Mapping | list | tuple):
        return [setting] * len(jax.tree.leaves(params))
    children = jax.tree.leaves_with_path(params, is_leaf=lambda node: node is not params)
    parts = {_key(path[0]): child for path, child in children if path}
    given = _as_dict(setting)
    if unknown := [key for key in given if key not in parts]:
        raise ValueError(f"{name} has the key {unknown[0]!r}, but the weights have {list(parts)}")
    values = []
    for key, part in parts.items():
        if key not in given and default is REQUIRED and jax.tree.leaves(part):
            raise ValueError(f"{name} has no value for {key!r}")
        values += per_array(f"{name}[{key!r}]", given.get(key, default), part, default)
    return values


def leaf_keys(params: Any) -> list[tuple[Any, ...]]:
    """The keys that lead to each leaf of `params`."""
    return [tuple(map(_key, path)) for path, _ in jax.tree.leaves_with_path(params)]


def own_name(keys: tuple[Any, ...]) -> str | None:
    """The name that a layer gave the leaf, which may be one of a tuple."""
    return next((key for key in reversed(keys) if isinstance(key, str)), None)


def _as_dict(setting: Any) -> dict[Any, Any]:
    if hasattr(setting, "_asdict"):
        return setting._asdict()
    return dict(setting if isinstance(setting, Mapping) else enumerate(setting))


def _key(entry: Any) -> Any:
    return next(getattr(entry, field) for field in ("key", "idx", "name") if hasattr(entry, field))
