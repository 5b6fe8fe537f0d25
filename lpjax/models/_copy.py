"""Copies of weights and state for another network, precision or device."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_KINDS = jnp.floating, jnp.integer, jnp.bool_


def copy_parameters(source: Any, like: Any) -> Any:
    """Return the values of `source`, with the containers, dtypes and devices of `like`.

    Both are weights, or states, or pairs `(params, state)`. Leaves are matched by name and must
    have equal shapes. `like` may be abstract, as from `jax.eval_shape`. The result shares no
    memory with `source`, so either can be donated.

    A value that its new dtype cannot hold is an error. Under `jit` the values are unknown, so there
    floats may become infinite, and integers cannot be narrowed.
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
    if any(jnp.issubdtype(x.dtype, jax.dtypes.prng_key) for x in (value, like)):
        fits = value.dtype == like.dtype
    else:
        fits = all(jnp.issubdtype(value.dtype, k) == jnp.issubdtype(like.dtype, k) for k in _KINDS)
    if not fits:
        raise ValueError(f"{name} is {value.dtype} in source, which cannot be {like.dtype}")
    on_host = isinstance(like, np.ndarray | np.generic)
    # Without x64, JAX would narrow a 64-bit result again, unchecked.
    canonical: Any = jax.dtypes.canonicalize_dtype(like.dtype, allow_extended_dtype=True)
    dtype = like.dtype if on_host else canonical

    if isinstance(value, jax.core.Tracer):
        if jnp.issubdtype(dtype, jnp.integer) and not np.can_cast(value.dtype, dtype):
            raise ValueError(
                f"{name} is {value.dtype} in source, and under jit its values cannot be checked "
                f"to fit {dtype}; copy it outside jit"
            )
        return value.astype(dtype)
    cast = _through_host(name, value, dtype)
    if isinstance(like, jax.core.Tracer):
        return jnp.asarray(cast)
    if on_host:
        return cast
    # An array that was never placed must stay free to follow the others in a computation.
    return jax.device_put(cast, like.sharding if getattr(like, "committed", True) else None)


def _through_host(name: str, value: Any, dtype: Any) -> Any:
    """Going by way of the host frees the copy from the devices of `source`."""
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            bits = jnp.asarray(np.array(jax.random.key_data(value)))
            return jax.random.wrap_key_data(bits, dtype=dtype)
    host = np.asarray(value)
    with np.errstate(over="ignore"):
        cast = host.astype(dtype)
    is_integer = jnp.issubdtype(dtype, jnp.integer)
    if np.any(cast != host if is_integer else np.isfinite(host) & ~np.isfinite(cast)):
        fault = "outside the range of" if is_integer else "too large for"
        raise ValueError(f"{name} has values {fault} {dtype}")
    return cast
