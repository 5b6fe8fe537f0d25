"""Settings that differ from one weight array to the next."""

from collections.abc import Mapping
from typing import Any

import jax

from lpjax.layers.internal import children, key_of, unboxed

REQUIRED = object()


def per_array(name: str, setting: Any, params: Any, default: Any = REQUIRED) -> list[Any]:
    """One value for each leaf of `params`.

    `setting` is a value, which holds for everything below it, or a container like that of
    `params` with settings in it. A dict may leave keys out if there is a `default`.
    """
    if not jax.tree.leaves(params):
        return []
    if not isinstance(setting, Mapping | list | tuple):
        return [unboxed(setting)] * len(jax.tree.leaves(params))
    parts = {key_of(entry): child for entry, child in children(params)}
    given = _as_dict(setting)
    if unknown := [key for key in given if key not in parts]:
        raise ValueError(f"{name} has the key {unknown[0]!r}, but the weights have {list(parts)}")
    values = []
    for key, part in parts.items():
        if key not in given and default is REQUIRED and jax.tree.leaves(part):
            raise ValueError(f"{name} has no value for {key!r}")
        values += per_array(f"{name}[{key!r}]", given.get(key, default), part, default)
    return values


def _as_dict(setting: Any) -> dict[Any, Any]:
    if hasattr(setting, "_asdict"):
        return setting._asdict()
    return dict(setting if isinstance(setting, Mapping) else enumerate(setting))
