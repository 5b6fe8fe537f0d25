"""Copies of weights and state for another network, precision or device."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def copy_parameters(source: Any, like: Any) -> Any:
    """Return the values of `source`, with the containers, dtypes and devices of `like`.

    Both are weights, or states, or pairs `(params, state)`. Leaves are matched by name and must
    have equal shapes. `like` may be abstract, as from `jax.eval_shape`. The result shares no
    memory with `source`, so either can be donated.
    """
    given = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(source)}
    wanted = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(like)}
    lacking = [name for name in wanted if name not in given]
    spare = [name for name in given if name not in wanted]
    if lacking or spare:
        faults = {"source lacks": lacking, "the target has no place for": spare}
        raise ValueError("; ".join(f"{what} {_some(n)}" for what, n in faults.items() if n))
    return jax.tree.map_with_path(lambda p, leaf: _copy(_name(p), given[_name(p)], leaf), like)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path) or "the array"


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _copy(name: str, value: Any, like: Any) -> Any:
    value, like = (x if hasattr(x, "dtype") else jnp.asarray(x) for x in (value, like))
    if value.shape != like.shape:
        raise ValueError(f"{name} has shape {value.shape} in source, but must have {like.shape}")
    for kind in (jnp.floating, jnp.integer, jnp.bool_):
        if jnp.issubdtype(value.dtype, kind) != jnp.issubdtype(like.dtype, kind):
            raise ValueError(f"{name} is {value.dtype} in source, which cannot be {like.dtype}")
    if isinstance(value, jax.core.Tracer) or isinstance(like, jax.core.Tracer):
        return jnp.asarray(value).astype(like.dtype)

    # Going by way of the host frees the copy from the devices of `source`.
    host = np.asarray(value)
    with np.errstate(over="ignore"):
        cast = host.astype(like.dtype)
    if np.any(np.isfinite(host) & ~np.isfinite(cast)):
        raise ValueError(f"{name} has values too large for {like.dtype}")
    if isinstance(like, np.ndarray | np.generic):
        return cast
    # An array that was never placed must stay free to follow the others in a computation.
    return jax.device_put(cast, like.sharding if getattr(like, "committed", True) else None)
