"""Integrators: each turns a vector field into a `step(p, u, dt)` for `lpjax.solve`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Field = Callable[..., Any]
StepFunction = Callable[[Any, Any, ArrayLike], Any]
# The field at a state, a given fraction of the way through the step.
_Slope = Callable[[Any, float], Any]


def euler(field: Field, *, time_dependent: bool = False) -> StepFunction:
    """Return the forward Euler step, of order 1, for u' = `field(p, u)`.

    The state is any pytree of floating-point arrays, and keeps its dtypes. With `time_dependent`
    the field is `field(p, u, t)`, and the step's parameters are a pair `(p, t)` whose `t` is the
    time at which the step starts. Steps made from the same arguments are equal and hash alike.

    MGRIT's "mean" coarse rule averages those times too, which can cost cycles but not accuracy.
    """
    return _Integrator(_euler, field, time_dependent)


def midpoint(field: Field, *, time_dependent: bool = False) -> StepFunction:
    """Return the explicit midpoint step, of order 2. The arguments are those of `euler`."""
    return _Integrator(_midpoint, field, time_dependent)


def rk4(field: Field, *, time_dependent: bool = False) -> StepFunction:
    """Return the classical Runge-Kutta step, of order 4. The arguments are those of `euler`."""
    return _Integrator(_rk4, field, time_dependent)


def verlet(field: Field, *, time_dependent: bool = False) -> StepFunction:
    """Return the velocity Verlet step, of order 2, for q'' = `field(p, q)`.

    The state is a pair `(q, v)` of positions and velocities, and the field gives the acceleration
    from the positions alone. Where it is a potential's force the step is symplectic, so the
    energy does not drift. `time_dependent` is as for `euler`.
    """
    return _Integrator(_verlet, field, time_dependent)


@dataclass(frozen=True)
class _Integrator:
    scheme: Callable[[_Slope, Any, Any], Any]
    field: Field
    time_dependent: bool

    def __post_init__(self) -> None:
        if not callable(self.field):
            raise ValueError(
                f"field must be a function field(p, u), such as a layer's apply, got {self.field!r}"
            )

    def __call__(self, params: Any, u: Any, dt: ArrayLike) -> Any:
        if self.time_dependent and not (_is_pair(params) and _is_scalar(params[1])):
            raise ValueError(
                "a time-dependent step needs its parameters as a pair (p, t), where t is the time "
                "at which it starts; give solve params=(weights, start_times)"
            )

        def slope(u: Any, fraction: float) -> Any:
            if self.time_dependent:
                return self.field(params[0], u, params[1] + fraction * dt)
            return self.field(params, u)

        return self.scheme(slope, u, dt)


def _euler(slope: _Slope, u: Any, dt: Any) -> Any:
    return _move(u, dt, slope(u, 0))


def _midpoint(slope: _Slope, u: Any, dt: Any) -> Any:
    return _move(u, dt, slope(_move(u, dt / 2, slope(u, 0)), 0.5))


def _rk4(slope: _Slope, u: Any, dt: Any) -> Any:
    k1 = slope(u, 0)
    k2 = slope(_move(u, dt / 2, k1), 0.5)
    k3 = slope(_move(u, dt / 2, k2), 0.5)
    k4 = slope(_move(u, dt, k3), 1)
    return _move(u, dt / 6, jax.tree.map(lambda a, b, c, d: a + 2 * (b + c) + d, k1, k2, k3, k4))


def _verlet(slope: _Slope, u: Any, dt: Any) -> Any:
    if not _is_pair(u):
        raise ValueError(
            f"verlet needs a pair (q, v) of positions and velocities, got {jax.tree.structure(u)}"
        )
    q, v = u
    v = _move(v, dt / 2, slope(q, 0))
    q = _move(q, dt, v)
    v = _move(v, dt / 2, slope(q, 1))
    return jax.tree.unflatten(jax.tree.structure(u), jax.tree.leaves((q, v)))


def _move(u: Any, dt: ArrayLike, rate: Any) -> Any:
    """Return u + dt * rate in the dtypes of `u`."""
    shapes, rate_shapes = jax.tree.map(jnp.shape, u), jax.tree.map(jnp.shape, rate)
    if shapes != rate_shapes:
        raise ValueError(
            f"a state of shape {shapes} needs a rate of change of that shape, got {rate_shapes}"
        )

    def move(x: Array, slope: Array) -> Array:
        dtype = jnp.result_type(x)
        if not jnp.issubdtype(dtype, jnp.inexact):
            raise ValueError(f"an integrator needs a floating-point state, got {dtype}")
        if jnp.iscomplexobj(slope) and not jnp.iscomplexobj(x):
            raise ValueError(f"the field is complex, so the state must be too, got {dtype}")
        return x + jnp.asarray(dt, dtype) * jnp.asarray(slope, dtype)

    return jax.tree.map(move, u, rate)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _is_scalar(value: Any) -> bool:
    return jax.tree_util.all_leaves([value]) and jnp.ndim(value) == 0
