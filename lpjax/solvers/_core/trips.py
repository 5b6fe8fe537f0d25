"""Loops whose trips depend on the values. An accelerator's host waits for each of their tests."""

import collections
import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax.solvers._core.loop import Loop

T = TypeVar("T")
Trips = collections.Counter[str]

_trips: contextvars.ContextVar[Trips | None] = contextvars.ContextVar("trips", default=None)


def while_loop(
    loop: Loop, job: str, unfinished: Callable[[T], Array], advance: Callable[[T], T], start: T
) -> T:
    """`lax.while_loop`, under a name that compiled programs and profiles show."""
    name, trips = f"lpjax_{'adjoint' if loop.is_adjoint else 'forward'}_{job}", _trips.get()

    def counted(carry: T) -> T:
        if trips is not None:
            trips[name] = 0
            jax.debug.callback(lambda: trips.update([name]))
        return advance(carry)

    with jax.named_scope(name):
        return lax.while_loop(unfinished, counted, start)


def unless(loop: Loop, converged: Array, recover: Callable[[Array, T], T], value: T) -> T:
    """A loop of zero or one trips: under `vmap`, a `cond` would run the recovery every time."""

    def once(carry: tuple[Array, T]) -> tuple[Array, T]:
        return jnp.ones_like(carry[0]), recover(*carry)

    return while_loop(loop, "fallback", lambda carry: ~carry[0], once, (converged, value))[1]


@contextlib.contextmanager
def counting_trips() -> Iterator[Trips]:
    """The trips of each such loop, in the programs that are compiled and run in here."""
    token = _trips.set(trips := Trips())
    try:
        yield trips
        jax.effects_barrier()
    finally:
        _trips.reset(token)
