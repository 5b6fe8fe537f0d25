"""Checks on solver options, with messages that name the option."""

import inspect
import numbers
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from jax.sharding import Mesh

T = TypeVar("T")
StepFunction = Callable[[Any, Any, Any], Any]  # (weights, state, dt) -> state


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def tolerance(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 <= float(value) < float("inf"):
        raise ValueError(f"{name} must be finite and not negative, not {value}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def per_level(name: str, value: Any, check: Callable[[Any], T]) -> T | tuple[T, ...]:
    """One checked value, or a tuple of them, which unlike a list can be hashed."""
    if not isinstance(value, tuple | list):
        return check(value)
    if not value:
        raise ValueError(f"{name} is empty; give one value, or one for each level.")
    return tuple(map(check, value))


def at_level(value: T | tuple[T, ...], level: int) -> T:
    """The entry of a per-level option. The last one serves all deeper levels."""
    return value[min(level, len(value) - 1)] if isinstance(value, tuple) else value


def check_switch(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, bool):
        raise TypeError(f"{name} must be True, False or None, not {value!r}.")


def check_mesh(mesh: Any, axis: Any) -> None:
    if mesh is None:
        return
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}.")
    if axis not in mesh.axis_names:
        raise ValueError(
            f"axis={axis!r} is not an axis of the mesh, whose axes are {mesh.axis_names}. Set "
            "axis= to the one that should hold the layers. To split only the batch, give the mesh "
            f"an axis {axis!r} of size 1."
        )


def check_signature(step: Any, name: str = "step") -> None:
    if not callable(step):
        raise TypeError(f"step must be a function step(p, u, dt), not {type(step).__name__}.")
    try:
        inspect.signature(step, follow_wrapped=False).bind("p", "u", "dt")
    except ValueError:
        pass  # Some built-in callables have no signature to check.
    except TypeError as error:
        raise TypeError(
            f"{name} must be a function step(p, u, dt) of a layer's weights, the state and the "
            f"step size, in that order: {error}. For the body of a scan, use scan or explain_scan."
        ) from None
