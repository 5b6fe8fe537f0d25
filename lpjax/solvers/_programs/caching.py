"""Compiling a program once, however often an eager call traces it anew."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from lpjax.solvers._programs import jaxprs

# These are new objects in every trace, and matter only to differentiation.
_DERIVATIVE_RULES = jaxprs.names("bwd fwd_jaxpr_thunk jvp_jaxpr_fun out_trees policy")


class ByContent:
    """A dataclass that `fingerprint` looks into, although JAX compares it by identity."""


def fingerprint(value: Any) -> Hashable:
    """Equal for programs that compute the same values. Their derivatives may differ."""
    if isinstance(value, core.Jaxpr):
        return _of_program(value), fingerprint(getattr(value, "consts", ()))
    if isinstance(value, core.ClosedJaxpr):
        return _of_program(value.jaxpr), fingerprint(value.consts)
    if isinstance(value, ByContent):
        fields: Any = dataclasses.fields(value)  # type: ignore[arg-type]
        return fingerprint([getattr(value, field.name) for field in fields])
    if isinstance(value, dict):
        return fingerprint(list(value.values()))
    if isinstance(value, list | tuple):
        return tuple(map(fingerprint, value))
    if isinstance(value, float | complex | np.generic | np.ndarray):
        return np.shape(value), np.result_type(value), np.asarray(value).tobytes()
    return value if isinstance(value, Hashable) else _Held(value, id(value))


def _of_program(jaxpr: core.Jaxpr) -> Hashable:
    numbers: dict[core.Var, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return atom.aval, fingerprint(np.asarray(atom.val))
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def describe(equation: core.JaxprEqn) -> Hashable:
        params = {k: v for k, v in equation.params.items() if k not in _DERIVATIVE_RULES}
        atoms = tuple(map(name, (*equation.invars, *equation.outvars)))
        return equation.primitive, tuple(params), fingerprint(params), atoms

    inputs = tuple(map(name, (*jaxpr.constvars, *jaxpr.invars)))
    return inputs, tuple(map(describe, jaxpr.eqns)), tuple(map(name, jaxpr.outvars))


@dataclasses.dataclass(frozen=True)
class _Held:
    """Keeps a value alive, and stands for it by a key."""

    value: Any = dataclasses.field(compare=False)
    key: Hashable


@functools.lru_cache(maxsize=256)
def _compiled(function: _Held) -> Callable[..., Any]:
    return jax.jit(function.value)


def call_compiled(function: Callable[..., Any], description: Any, *arguments: Any) -> Any:
    """`jit(function)`, shared by all functions of one description."""
    return _compiled(_Held(function, fingerprint(description)))(*arguments)


def call_whole(function: Callable[..., Any], *arguments: Any) -> Any:
    """`jit(function)(*arguments)`, which an eager caller compiles only once."""
    jaxpr, closure, shapes = jaxprs.trace(function, *arguments)
    leaves = [*closure, *jax.tree.leaves(arguments)]
    run = functools.partial(jaxprs.evaluate, jaxpr)
    has_rules = any(_DERIVATIVE_RULES.intersection(x.params) for x in jaxprs.equations(jaxpr))
    is_traced = any(isinstance(x, jax.core.Tracer) for x in (*leaves, jax.lax.iota(np.int32, 1)))
    if has_rules and is_traced:  # A fingerprint cannot tell whether two rules are the same.
        results = jax.jit(run)(*leaves)
    else:
        results = call_compiled(run, jaxpr, *leaves)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
